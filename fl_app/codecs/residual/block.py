"""One block of floats against its reference: kernels for the model, Huffman for the symbols."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fl_app.codecs import entropy
from fl_app.codecs.container import Piece
from fl_app.codecs.dtypes import supported_name
from fl_app.codecs.layout import Array
from fl_app.codecs.reader import Reader, require, varint
from fl_app.codecs.residual.decoder import decode_matrices
from fl_app.codecs.residual.encoder import encode_matrices
from fl_app.codecs.residual.vectors import WIDTH
from fl_app.codecs.residual.workspace import workspace


def encode_block(
    values: Array, reference: Array, matrices: Array, fewest_searched_lanes: int
) -> tuple[Piece, ...]:
    """Pieces of data. Some lie in this thread's workspace: copy them before it is used again."""
    work, wide = workspace(), widened(values)
    has_gaps, length = encode_matrices(
        span(wide), span(widened(reference)), matrices, row_stride(wide), fewest_searched_lanes, work
    )
    symbols = entropy.compress_bytes(work["packed_symbols"][:length])
    headers = work["headers"][: -(-int(work["header_bits"]) // 8)]
    end = work["field_count"]
    words = work["fields"][end - work["word_count"] : end + WIDTH].view(np.uint8)
    sizes = 2 * int(work["symbol_count"]) + has_gaps, len(symbols), len(headers)
    return b"".join(map(varint, sizes)), symbols, headers, words


def decode_block(data: Reader, target: Array, reference: Array, matrices: Array) -> None:
    count, has_gaps = divmod(data.varint(), 2)
    symbol_bytes, header_bytes = data.varint(), data.varint()
    require(count <= target.size, "a block has more symbols than values")
    packed = np.frombuffer(entropy.decompress_bytes(data.take(symbol_bytes), count), np.uint8)
    # The words that follow the headers serve as their padding.
    headers = np.frombuffer(data.rest.toreadonly(), np.uint8)
    data.take(header_bytes)
    require(len(data.rest) % 4 == 0 and len(data.rest) >= 4 * WIDTH, "a block's words are cut")
    words, work = np.frombuffer(data.rest.toreadonly(), np.int32), workspace()
    with filled_as_float32(target) as wide:
        is_valid = decode_matrices(
            *(span(wide, writeable=True), span(widened(reference)), matrices, row_stride(wide)),
            *(headers, (packed, count, bool(has_gaps)), words, work),
        )
        used = -(-work["header_bits"] // 8), work["word_count"] + WIDTH
        require(is_valid and used == (header_bytes, len(words)), "a block does not fit its tensors")


@contextmanager
def filled_as_float32(target: Array) -> Iterator[Array]:
    """An array of float32 to fill, whose values then go to `target`."""
    wide = target if target.dtype == np.float32 else np.empty(target.shape, np.float32)
    yield wide
    if supported_name(target.dtype) == "bfloat16":
        np.right_shift(wide.view(np.uint32), 16, out=target.view(np.uint16), casting="unsafe")
    elif wide is not target:
        with np.errstate(all="ignore"):
            target[...] = wide


def widened(values: Array) -> Array:
    if supported_name(values.dtype) == "bfloat16":
        return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        return values.astype(np.float32, copy=False)


def row_stride(values: Array) -> int:
    if values.ndim == 1 or values.shape[1] == 1:
        return 0
    return values.shape[1] if values.flags.c_contiguous else values.strides[0] // 4


def span(values: Array, writeable: bool = False) -> Array:
    """The memory from a block's first value to its last, so that windows need no copy."""
    flat = values.view(np.int32)
    if not values.flags.c_contiguous:
        length = row_stride(values) * (len(values) - 1) + values.shape[1]
        return as_strided(flat, (length,), (4,), writeable=writeable)
    flat = flat.reshape(-1)
    flat.flags.writeable = writeable  # Numba would compile again for each mix of these flags.
    return flat
