"""The headers of matrices and lines: a stream of bits, least significant first.

Reads never leave the buffer, whatever the position: the caller checks it at the end.
"""

import numpy as np
from numpy.typing import NDArray

from fl_app.codecs.jit import inlined
from fl_app.codecs.residual.intrinsics import bit_length, load_word, store_word
from fl_app.codecs.residual.workspace import Workspace

type Bytes = NDArray[np.uint8]
type Ints = NDArray[np.int32]
type Table = NDArray[np.int64]

# At least this many bytes follow a stream, so that whole words can be loaded.
PADDING = 8


@inlined
def put(work: Workspace, value: int, width: int) -> None:
    """Up to 56 bits."""
    byte, used = work.header_bits >> 3, work.header_bits & 7
    store_word(work.headers, byte, work.headers[byte] & ((1 << used) - 1) | value << used)
    work.header_bits += width


@inlined
def put_count(work: Workspace, count: int) -> None:
    """Exponential-Golomb: n zeros, a one, then the n low bits of count + 1."""
    width = bit_length(count + 1) - 1
    put(work, (2 * (count + 1 - (1 << width)) + 1) << width, 2 * width + 1)


@inlined
def take(stream: Bytes, work: Workspace, width: int) -> int:
    word: int = load_word(stream, min(work.header_bits >> 3, len(stream) - PADDING))
    word >>= work.header_bits & 7
    work.header_bits += width
    return word & ((1 << width) - 1)


@inlined
def take_count(stream: Bytes, work: Workspace) -> int:
    prefix = take(stream, work, 32) | 1 << 32
    width = bit_length(prefix & -prefix) - 1
    work.header_bits += width + 1 - 32
    return int((1 << width) - 1 + take(stream, work, width))


@inlined
def zigzag(number: int) -> int:
    return number << 1 ^ number >> 63


@inlined
def unzigzag(count: int) -> int:
    return count >> 1 ^ -(count & 1)
