"""Cropping, resizing, mirroring and scaling a clip in one pass: most of what loading costs."""

import numpy as np
from numpy.typing import NDArray

from fl_app.codecs.jit import entry_point, inlined

Floats = NDArray[np.float32]


@entry_point
def resample(
    frames: NDArray[np.uint8],
    top: int,
    left: int,
    height: int,
    width: int,
    is_mirrored: bool,
    offset: Floats,
    gain: Floats,
    clip: Floats,
    row: Floats,
    columns: NDArray[np.uint32],
    shares: Floats,
) -> None:
    """From (T, C, H, W) to (C, T, size, size), bilinearly. Too few frames are looped.

    The last three are scratch space: `row` for `width` + 1 numbers, the others for `size`.
    """
    channels, length, size, _ = clip.shape
    for x in range(size):
        columns[x], shares[x] = _tap(size - 1 - x if is_mirrored else x, width, size)
    row[width] = 0
    for channel in range(channels):
        shift, scale = offset[channel], gain[channel]
        for time in range(length):
            plane = frames[time % len(frames), channel]
            for y in range(size):
                line, share = _tap(y, height, size)
                upper = plane[top + line, left : left + width]
                lower = plane[top + min(line + 1, height - 1), left : left + width]
                for x in range(width):
                    above = np.float32(upper[x])
                    row[x] = (above + share * (np.float32(lower[x]) - above) - shift) * scale
                out = clip[channel, time, y]
                if width == size and not is_mirrored:
                    for x in range(size):
                        out[x] = row[x]
                else:
                    for x in range(size):
                        first = row[columns[x]]
                        out[x] = first + shares[x] * (row[columns[x] + np.uint32(1)] - first)


@inlined
def _tap(index: int, source: int, size: int) -> tuple[int, np.float32]:
    """The source pixel before an output pixel's centre, and the share of the one after."""
    centre = min(max((index + 0.5) * source / size - 0.5, 0.0), source - 1.0)
    return int(centre), np.float32(centre - int(centre))
