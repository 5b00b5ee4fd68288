"""One block of floats against its reference: kernels for the model, Pcodec for the symbols."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fl_app.codecs import entropy
from fl_app.codecs.dtypes import supported_name
from fl_app.codecs.layout import Array
from fl_app.codecs.reader import LENGTH, PayloadError, Reader, with_length
from fl_app.codecs.residual.bits import PADDING
from fl_app.codecs.residual.decoder import decode_matrices
from fl_app.codecs.residual.encoder import encode_matrices
from fl_app.codecs.residual.symbols import GROUP, rank_groups, rank_tables, unrank_groups
from fl_app.codecs.residual.workspace import workspace


def encode_block(
    values: Array, reference: Array, matrices: Array, fewest_searched_lanes: int
) -> tuple[bytes, Array]:
    """Two pieces of data. The second lies in this thread's workspace: copy it before reuse."""
    work, wide = workspace(), _widened(values)
    count, bits = encode_matrices(
        _span(wide),
        _span(_widened(reference)),
        matrices,
        _row_stride(wide),
        fewest_searched_lanes,
        work["stream"],
        work,
    )
    work["symbols"][count : count + 2 * GROUP] = 0
    ranks = np.empty(-(-count // GROUP), np.uint32)
    rank_groups(work["symbols"], rank_tables()[0], ranks)
    stream = work["stream"][: -(-bits // 8) + PADDING]
    stream[-PADDING:] = 0
    return LENGTH.pack(count) + with_length(entropy.compress(ranks, entropy.SYMBOLS)), stream


def decode_block(data: Reader, target: Array, reference: Array, matrices: Array) -> None:
    count, coded_ranks = data.length(), data.sized()
    stream = np.frombuffer(data.rest.toreadonly(), np.uint8)
    if count > target.size or len(stream) < PADDING:
        raise PayloadError("the payload is malformed: a block's sizes are impossible")
    work = workspace()
    ranks = entropy.decompress(coded_ranks, -(-count // GROUP), np.dtype(np.uint32))
    unrank_groups(ranks, rank_tables()[1], work["symbols"])
    wide = target if target.dtype == np.float32 else np.empty(target.shape, np.float32)
    used, bits = decode_matrices(
        _span(wide, writeable=True),
        _span(_widened(reference)),
        matrices,
        _row_stride(wide),
        count,
        stream,
        work,
    )
    if used != count or -(-bits // 8) + PADDING != len(stream):
        raise PayloadError("the payload is malformed: a block does not match its tensors")
    if supported_name(target.dtype) == "bfloat16":
        np.right_shift(wide.view(np.uint32), 16, out=target.view(np.uint16), casting="unsafe")
    elif wide is not target:
        with np.errstate(all="ignore"):
            target[...] = wide


def _widened(values: Array) -> Array:
    if supported_name(values.dtype) == "bfloat16":
        return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        return values.astype(np.float32, copy=False)


def _row_stride(values: Array) -> int:
    if values.ndim == 1 or values.shape[1] == 1:
        return 0
    return values.shape[1] if values.flags.c_contiguous else values.strides[0] // 4


def _span(values: Array, writeable: bool = False) -> Array:
    """The memory from a block's first value to its last, so that windows need no copy."""
    span = values.view(np.int32)
    if not values.flags.c_contiguous:
        length = _row_stride(values) * (len(values) - 1) + values.shape[1]
        return as_strided(span, (length,), (4,), writeable=writeable)
    span = span.reshape(-1)
    span.flags.writeable = writeable  # Numba would compile again for each mix of these flags.
    return span
