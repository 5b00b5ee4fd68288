"""`pcodec`: bit-exact coding, block by block, with the method that suits each."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from fl_app.codecs import entropy
from fl_app.codecs.base import Codec, Job
from fl_app.codecs.blocks import Block, plan_blocks
from fl_app.codecs.container import Piece
from fl_app.codecs.dtypes import supported_name
from fl_app.codecs.layout import Array, Arrays, Layout
from fl_app.codecs.reader import LENGTH, PayloadError, Reader
from fl_app.codecs.threads import in_parallel

# Searching for a line's predictors takes about as long as coding SHORT_LINE values.
# Shorter lines get it only in models that have few of them.
SHORT_LINE = 128
FEW_SHORT_LINES = 2048
# Pcodec alone leaves a little more than this share of typical weights.
POOR, POOR_BFLOAT16 = 0.8, 0.62
# It is first tried on this many values, on which it takes up to this factor more for each.
TRIAL_VALUES, TRIAL_MARGIN = 2**12, 1.01


class Method(IntEnum):
    RAW = 0
    VALUES = 1
    DIFFERENCES = 2
    MODELLED_IN_FORMAT_1 = 3
    MODELLED = 4


@dataclass(frozen=True)
class Pcodec(Codec):
    """With `delta=false` the weights go to Pcodec as they are, and no reference is used."""

    name = "pcodec"
    format_version = 2
    delta: bool = True

    @property
    def uses_reference(self) -> bool:
        return self.delta

    def encode_body(
        self, layout: Layout, arrays: Arrays, reference: Arrays, job: Job
    ) -> Iterable[Piece]:
        blocks = _blocks(layout, reference)
        short_lines = sum(
            block.matrices[block.matrices[:, 0] < SHORT_LINE, 1].sum()
            for block in blocks
            if block.kind.is_modelled
        )
        fewest = 0 if short_lines <= FEW_SHORT_LINES else SHORT_LINE
        tasks = (partial(_encode_block, block, arrays, reference, fewest) for block in blocks)
        return in_parallel(tasks, layout.nbytes)

    def decode_body(self, layout: Layout, body: Reader, reference: Arrays) -> dict[str, Array]:
        arrays = layout.blank()
        tasks = (
            partial(_decode_block, block, Reader(body.sized()), block.allocate(arrays), reference)
            for block in _blocks(layout, reference)
        )
        for _ in in_parallel(tasks, layout.nbytes):
            pass
        return arrays


def _blocks(layout: Layout, reference: Arrays) -> list[Block]:
    if len(reference) == len(layout.tensors):
        return plan_blocks(layout, frozenset())
    return plan_blocks(layout, frozenset(layout.blank()).difference(reference))


def _encode_block(block: Block, arrays: Arrays, reference: Arrays, fewest_lanes: int) -> bytes:
    values = block.read(arrays)
    options: list[tuple[Method, tuple[Piece, ...]]] = []
    if block.kind.has_reference:
        held = block.read(reference)
        options.append(_against(held, values, block, fewest_lanes))
    if not options or _few_levels(values, held) or _may_do_better(values, _length(options[0][1])):
        options.append((Method.VALUES, (entropy.compress(_numbers(values)),)))
    method, pieces = min(options, key=lambda option: _length(option[1]))
    if _length(pieces) >= values.nbytes:
        method, pieces = Method.RAW, (values.tobytes(),)
    return b"".join([LENGTH.pack(_length(pieces) + 1), bytes([method]), *pieces])


def _against(
    held: Array, values: Array, block: Block, fewest_lanes: int
) -> tuple[Method, tuple[Piece, ...]]:
    if not block.kind.is_modelled:
        return Method.DIFFERENCES, (entropy.compress(_integers(values) - _integers(held)),)
    from fl_app.codecs.residual.block import encode_block  # Numba is slow to import.

    return Method.MODELLED, encode_block(values, held, block.matrices, fewest_lanes)


def _length(pieces: Iterable[Piece]) -> int:
    return sum(map(len, pieces))


def _may_do_better(values: Array, length: int) -> bool:
    """Whether Pcodec alone, which is several times as slow, may take fewer bytes than `length`."""
    share = length / values.nbytes
    if share < (POOR_BFLOAT16 if supported_name(values.dtype) == "bfloat16" else POOR):
        return False
    if values.size < 4 * TRIAL_VALUES:
        return True
    trial = _numbers(values.flat[values.size // 2 : values.size // 2 + TRIAL_VALUES])
    return len(entropy.compress(trial)) < TRIAL_MARGIN * share * trial.nbytes


def _decode_block(block: Block, data: Reader, target: Array, reference: Arrays) -> None:
    method = data.byte()
    if method == Method.RAW:
        target[...] = np.frombuffer(data.take(target.nbytes), target.dtype).reshape(target.shape)
        data.finish()
    elif method == Method.VALUES:
        _decompress_into(_numbers(target), data)
    elif method == Method.DIFFERENCES and block.kind.has_reference:
        integers = _integers(target)
        _decompress_into(integers, data)
        integers += _integers(block.read(reference))
    elif method == Method.MODELLED and block.kind.is_modelled:
        from fl_app.codecs.residual.block import decode_block

        decode_block(data, target, block.read(reference), block.matrices)
    elif method == Method.MODELLED_IN_FORMAT_1 and block.kind.is_modelled:
        from fl_app.codecs.residual import format_1

        format_1.decode_block(data, target, block.read(reference), block.matrices)
    else:
        raise PayloadError(f"the payload is malformed: method {method} does not fit its block")


def _decompress_into(target: Array, data: Reader) -> None:
    target[...] = entropy.decompress(data.rest, target.size, target.dtype).reshape(target.shape)


def _integers(values: Array) -> Array:
    return values.view(f"i{min(values.itemsize, 8)}")


def _numbers(values: Array) -> Array:
    """The values in a dtype that Pcodec takes."""
    return values if values.dtype.char in "efdbBhHiIlLqQ" else _integers(values)


def _few_levels(values: Array, held: Array) -> bool:
    """Whether new values repeat, as quantized weights do. Pcodec alone may then do better."""
    if values.itemsize < 4:
        return False
    every = slice(None, None, values.size // 96 | 1)
    new, old = _integers(values).flat[every], _integers(held).flat[every]
    changed = new[new != old]
    return len(set(changed.tolist())) < len(changed) - 2
