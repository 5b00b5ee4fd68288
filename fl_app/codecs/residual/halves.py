"""16-bit floats to the bits of float32 and back. Unlike a cast, this keeps every NaN as it is."""

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from fl_app.codecs.jit import entry_point, inlined
from fl_app.codecs.residual.bits import Ints
from fl_app.codecs.residual.intrinsics import as_bits, as_float

type Halves = NDArray[np.uint16]

# Of float16: the bits of the least normal magnitude and of infinity, and its last place.
LEAST_NORMAL, INFINITY, LAST_PLACE = 0x400, 0x7C00, float32(2.0**-24)
# What float32 has more than float16: mantissa bits, and exponent bias.
MORE_BITS, MORE_BIAS = 13, (127 - 15) << 23


@inlined
def _from_float16(half: int) -> int32:
    size = int32(half & 0x7FFF)
    bits = int32((size << MORE_BITS) + (MORE_BIAS if size < INFINITY else 2 * MORE_BIAS))
    subnormal = as_bits(float32(size) * LAST_PLACE)
    return int32((half & 0x8000) << 16 | (subnormal if size < LEAST_NORMAL else bits))


@inlined
def _to_float16(bits: int32) -> int32:
    size, least_normal = int32(bits & 0x7FFFFFFF), int32(MORE_BIAS + (LEAST_NORMAL << MORE_BITS))
    half = int32((size - (MORE_BIAS if size < 0x7F800000 else 2 * MORE_BIAS)) >> MORE_BITS)
    subnormal = int32(as_float(min(size, least_normal)) / LAST_PLACE)
    return int32(bits >> 16 & 0x8000 | (subnormal if size < least_normal else half))


@entry_point
def widen(halves: Halves, columns: int, stride: int, is_bfloat16: bool, wide: Ints) -> None:
    """Fill `wide` from rows of `columns` values that lie `stride` apart."""
    for row in range(len(wide) // columns):
        source, target = halves[row * stride :], wide[row * columns :]
        if is_bfloat16:
            for i in range(columns):
                target[i] = source[i] << 16
        else:
            for i in range(columns):
                target[i] = _from_float16(np.int64(source[i]))


@entry_point
def narrow(wide: Ints, columns: int, stride: int, is_bfloat16: bool, halves: Halves) -> None:
    """The inverse of `widen`."""
    for row in range(len(wide) // columns):
        source, target = wide[row * columns :], halves[row * stride :]
        if is_bfloat16:
            for i in range(columns):
                target[i] = source[i] >> 16
        else:
            for i in range(columns):
                target[i] = _to_float16(source[i])
