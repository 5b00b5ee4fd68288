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
    rows: Floats,
    columns: NDArray[np.uint32],
    shares: Floats,
) -> None:
    """From (T, 3, H, W) to (3, T, size, size), bilinearly. Too few frames are looped.

    The last three are scratch space: `rows` of (3, `width` + 1), and the others of `size`.
    """
    _, length, size, _ = clip.shape
    for x in range(size):
        columns[x], shares[x] = _tap(size - 1 - x if is_mirrored else x, width, size)
    red, green, blue = rows[0], rows[1], rows[2]
    red[width] = green[width] = blue[width] = 0
    for time in range(length):
        frame = frames[time % len(frames)]
        for y in range(size):
            line, down = _tap(y, height, size)
            for channel in range(3):
                upper = frame[channel, top + line, left : left + width]
                lower = frame[channel, top + min(line + 1, height - 1), left : left + width]
                row, shift, scale = rows[channel], offset[channel], gain[channel]
                for x in range(width):
                    row[x] = (
                        _mix(np.float32(upper[x]), np.float32(lower[x]), down) - shift
                    ) * scale
            # This loop does not vectorize, so the channels at least share its look-ups.
            out_red, out_green, out_blue = clip[0, time, y], clip[1, time, y], clip[2, time, y]
            for x in range(size):
                before, across = np.uint64(columns[x]), shares[x]
                after = before + np.uint64(1)
                out_red[x] = _mix(red[before], red[after], across)
                out_green[x] = _mix(green[before], green[after], across)
                out_blue[x] = _mix(blue[before], blue[after], across)


@inlined
def _mix(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + share * (second - first)


@inlined
def _tap(index: int, source: int, size: int) -> tuple[int, np.float32]:
    """The source pixel before an output pixel's centre, and the share of the one after."""
    centre = min(max((index + 0.5) * source / size - 0.5, 0.0), source - 1.0)
    return int(centre), np.float32(centre - int(centre))
