"""What all lossy codecs share. A subclass codes one tensor's update, scaled to about 1."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from fl_app.codecs.base import Codec, Job
from fl_app.codecs.changes import (
    changed,
    difference,
    has_new_faults,
    is_float,
    may_be_variance,
    peak_of,
)
from fl_app.codecs.container import Piece
from fl_app.codecs.fields import FieldReader, FieldWriter
from fl_app.codecs.layout import Array, Arrays, Layout, Tensor
from fl_app.codecs.lossless import Pcodec
from fl_app.codecs.lossy.slices import MOST_VALUES, Slices
from fl_app.codecs.lossy.update import Update
from fl_app.codecs.lossy.zeros import Listing, Zeros
from fl_app.codecs.reader import PayloadError, Reader, varint
from fl_app.codecs.threads import in_parallel
from fl_app.errors import InputError

type Shape = tuple[int, ...]

# A tensor's head is one of these, or CODED plus its exponent and whether it may be a variance.
EXACT, UNCHANGED, CODED = range(3)
# Larger exponents are worked on in float64, and the largest are left to the lossless codec.
FLOAT32_EXPONENT = 60
LARGEST_EXPONENT = 900
# A prefix may come before the head, to list zeros or to say that the tensor is itself a change.
PREFIX = CODED + 4 * LARGEST_EXPONENT + 2
# This comes before both where the tensor has decayed.
DECAYED = PREFIX + 2 * len(Listing)
# Starts a body whose large tensors are in slices. No block has a length of zero.
SLICED = b"\0"
# Tensors are joined up to this many values, to share what the range coder has learned.
BLOCK_VALUES = 2**19


class NotFiniteError(InputError):
    """An update with NaN or infinity, which has no scale."""


@dataclass(frozen=True)
class LossyCodec(Codec):
    """Codes floats as their change from the reference, or from zero where there is none."""

    is_lossy = True
    format_version = 2

    @abstractmethod
    def encode_update(self, update: Update, out: FieldWriter) -> None:
        """May overwrite `update.values`, which are finite and not all zero."""

    @abstractmethod
    def decode_update(self, shape: Shape, fields: FieldReader) -> Array:
        """A new float32 array."""

    def keeps_exact(self, weights: Array, start: Array | None) -> bool:
        return False

    def may_move_unchanged(self, change: Array) -> Array | bool:
        """Whether a change of zero can decode to something else: anywhere, or place by place."""
        return True

    def take_out_decay(self, change: Array, start: Array) -> float:
        """A codec may subtract a multiple of `start` from `change`, and return that multiple."""
        return 0.0

    def encode_body(
        self, layout: Layout, arrays: Arrays, reference: Arrays, job: Job
    ) -> Iterable[Piece]:
        if Slices.are_needed(layout):
            yield SLICED
            slices = Slices(layout)
            layout, arrays, reference = slices.layout, slices.split(arrays), slices.split(reference)
            job = replace(job, exact=slices.names(job.exact), changes=slices.names(job.changes))
        exact = dict(arrays)
        tasks = (
            partial(self._encode_block, block, arrays, reference, job) for block in _blocks(layout)
        )
        for data, coded in in_parallel(tasks, _threaded_bytes(layout)):
            yield varint(len(data)) + data
            for name in coded:
                del exact[name]
        if exact:
            yield from Pcodec().encode_body(layout.only(exact), exact, _only(reference, exact), job)

    def decode_body(self, layout: Layout, body: Reader, reference: Arrays) -> dict[str, Array]:
        if Slices.are_needed(layout) and body.rest[: len(SLICED)] == SLICED:
            body.take(len(SLICED))
            slices = Slices(layout)
            return slices.join(self._decode_tensors(slices.layout, body, slices.split(reference)))
        return layout.blank() | dict(self._decode_tensors(layout, body, reference))

    def _decode_tensors(
        self, layout: Layout, body: Reader, reference: Arrays
    ) -> Iterator[tuple[str, Array]]:
        exact = {name for name, _, _ in layout.tensors}
        tasks = (
            partial(self._decode_block, block, body.take(body.varint()), reference)
            for block in _blocks(layout)
        )
        for decoded in in_parallel(tasks, _threaded_bytes(layout)):
            exact.difference_update(decoded)
            yield from decoded.items()
        if exact:
            yield from (
                Pcodec().decode_body(layout.only(exact), body, _only(reference, exact)).items()
            )

    def _encode_block(
        self, block: list[Tensor], arrays: Arrays, reference: Arrays, job: Job
    ) -> tuple[bytes, list[str]]:
        out = FieldWriter()
        coded = [
            name
            for name, _, _ in block
            if self._encode_tensor(name, arrays[name], reference.get(name), job, out)
        ]
        return out.finish(), coded

    def _encode_tensor(
        self, name: str, weights: Array, held: Array | None, job: Job, out: FieldWriter
    ) -> bool:
        """False if the tensor is left to the lossless codec."""
        is_change = name in job.changes and held is not None
        start = None if is_change else held
        change = difference(weights, start)
        peak = peak_of(change)
        if not math.isfinite(peak) and name not in job.exact and has_new_faults(weights, start):
            raise NotFiniteError(f"the update has NaN or infinity in {name}")
        exponent = math.frexp(peak)[1]
        has_no_scale = not math.isfinite(peak) or abs(exponent) > LARGEST_EXPONENT
        if has_no_scale or name in job.exact or self.keeps_exact(weights, start):
            out.count(EXACT)
            return False
        if start is not None and peak and (decay := self.take_out_decay(change, start)):
            out.count(DECAYED)
            out.scalar(decay)
            exponent = math.frexp(peak := peak_of(change))[1]
        zeros = self._zeros_to_keep(weights, change, held, is_change) if peak else None
        if zeros or is_change:
            out.count(PREFIX + is_change + 2 * (zeros.listing if zeros else Listing.NO_ZEROS))
        if zeros:
            out.positions(zeros.positions)
        if not peak:
            out.count(UNCHANGED)
            return True
        zigzag = 2 * abs(exponent) - (exponent < 0)
        out.count(CODED + 2 * zigzag + may_be_variance(weights, start))
        values = _scaled(change, -exponent).astype(np.float32, copy=False)
        model = held if is_change and held is not None else weights
        self.encode_update(Update(name, values, 2.0**exponent, model, job), out)
        return True

    def _zeros_to_keep(
        self, weights: Array, change: Array, held: Array | None, is_change: bool
    ) -> Zeros | None:
        """The weights that are zero, and that this codec would not leave so by itself."""
        needed = weights == 0
        if not needed.any():
            return None
        if is_change:
            needed &= held == 0
        needed &= (change != 0) | self.may_move_unchanged(change)
        return Zeros.shortest(needed, weights, held)

    def _decode_block(
        self, block: list[Tensor], data: memoryview, reference: Arrays
    ) -> dict[str, Array]:
        fields, arrays = FieldReader(data), {}
        for name, dtype, shape in block:
            head, zeros = fields.count(DECAYED), None
            start = held = reference.get(name)
            if head == DECAYED:
                start, head = _decayed(held, fields.scalar()), fields.count(DECAYED - 1)
            if head >= PREFIX:
                listing, is_change = divmod(head - PREFIX, 2)
                start = None if is_change else start
                if listing:
                    zeros = Zeros(Listing(listing), fields.positions(math.prod(shape)))
                head = fields.count(PREFIX - 1)
            if head == UNCHANGED:
                arrays[name] = np.zeros(shape, dtype) if start is None else start.copy()
            elif head != EXACT:
                zigzag, is_variance = divmod(head - CODED, 2)
                with np.errstate(all="ignore"):
                    change = np.asarray(self.decode_update(shape, fields))
                    if dtype == np.float64:
                        change = change.astype(np.float64)
                    change = _scaled(change, (zigzag >> 1) ^ -(zigzag & 1))
                arrays[name] = changed(start, change, dtype, bool(is_variance))
                if zeros:
                    zeros.restore(arrays[name], held)
        fields.finish()
        return arrays


def _decayed(start: Array | None, decay: float) -> Array:
    if start is None:
        raise PayloadError("the payload is malformed: it decays a missing reference")
    with np.errstate(all="ignore"):
        return changed(start, difference(start, None) * np.float32(decay), start.dtype)


def _scaled(change: Array, exponent: int) -> Array:
    if abs(exponent) > FLOAT32_EXPONENT:
        change = change.astype(np.float64, copy=False)
    change *= 2.0**exponent
    return change


@lru_cache(maxsize=16)
def _blocks(layout: Layout) -> list[list[Tensor]]:
    return list(_joined(row for row in layout.tensors if is_float(row[1])))


def _joined(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    block: list[Tensor] = []
    values = 0
    for tensor in tensors:
        if 0 < (size := math.prod(tensor[2])) <= MOST_VALUES:
            block.append(tensor)
            values += size
        if values >= BLOCK_VALUES:
            yield block
            block, values = [], 0
    if block:
        yield block


def _threaded_bytes(layout: Layout) -> int:
    return layout.nbytes if len(_blocks(layout)) > 1 else 0


def _only(reference: Arrays, names: Iterable[str]) -> Arrays:
    return {name: reference[name] for name in names if name in reference}
