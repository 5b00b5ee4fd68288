"""Many whole numbers that are seldom zero, through the lossless codec's kernels.

Those are five times as fast as the range coder on such numbers, and predict them from their
neighbours. Each number is the distance from `ORIGIN`, among floats that are all whole.
"""

import numpy as np

from fl_app.codecs.blocks import float32_windows
from fl_app.codecs.layout import Array
from fl_app.codecs.lossless import SHORT_LINE
from fl_app.codecs.reader import Reader, require, with_length

LARGEST_LEVEL = 2**22 - 1
ORIGIN = np.float32(1.5 * 2**23)


def encode_levels(levels: Array) -> bytes:
    """`levels` holds whole float32 numbers up to `LARGEST_LEVEL`, and is overwritten."""
    from fl_app.codecs.residual.block import encode_block  # Numba is slow to import.

    levels += ORIGIN
    tensor, origin = {"": levels}, {"": np.full(levels.shape, ORIGIN)}
    blocks = (
        encode_block(window.read(tensor), window.read(origin), window.matrices, SHORT_LINE)
        for window in float32_windows(levels.shape)
    )
    return b"".join(with_length(b"".join(pieces)) for pieces in blocks)


def decode_levels(data: Reader, shape: tuple[int, ...]) -> Array:
    from fl_app.codecs.residual.block import decode_block

    levels = np.empty(shape, np.float32)
    tensor, origin = {"": levels}, {"": np.full(shape, ORIGIN)}
    for window in float32_windows(shape):
        decode_block(
            Reader(data.sized()), window.read(tensor), window.read(origin), window.matrices
        )
    levels -= ORIGIN
    least, largest = float(levels.min()), float(levels.max())
    require(-LARGEST_LEVEL <= least <= largest <= LARGEST_LEVEL, "a level is too large")
    return levels
