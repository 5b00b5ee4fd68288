"""Scratch arrays for the kernels, which allocate nothing. Each thread keeps one set."""

import mmap
import threading
from typing import Any

import numpy as np

# The largest matrix that is coded at once.
MOST_VALUES = 2**18
MOST_LINES = 2**10
# A block of a large tensor has up to this many such matrices.
MOST_STRIPS = 3
# A line is predicted from at most MOST_TERMS of the WINDOW lines before it.
MOST_TERMS = 6
WINDOW = 32
# Terms are chosen on this many lanes.
SAMPLED_LANES = 192

# Whole cache lines, but an odd number, which keeps the arrays off each other's cache sets.
_LANES = MOST_VALUES + 80
_MATRIX = _LANES + 16 * MOST_LINES
_SYMBOLS = MOST_STRIPS * MOST_VALUES + 320
# At worst each value is a matrix, and takes two whole vectors of fields.
_FIELDS = 16 * MOST_VALUES + 80
_LAYOUT = np.dtype(
    [
        # A block's data.
        ("headers", np.uint8, 64 * MOST_VALUES),
        ("symbols", np.uint8, _SYMBOLS),
        ("packed_symbols", np.uint8, _SYMBOLS),
        ("fields", np.int32, _FIELDS),
        ("widths", np.uint8, _FIELDS + 48),
        # A block of 16-bit floats, as float32.
        ("wide_values", np.int32, _SYMBOLS),
        ("wide_reference", np.int32, _SYMBOLS),
        # The changed rows of a matrix, line by line. A line's predictions follow the reference.
        ("values", np.int32, _MATRIX),
        ("reference", np.int32, _MATRIX + _LANES),
        ("row_starts", np.int64, _LANES),
        ("line_starts", np.int64, MOST_LINES + 8),
        # The changes of the latest lines, in a ring.
        ("changes", np.float32, _MATRIX),
        # By lane.
        ("lane_scales", np.int32, _LANES),
        ("lane_weights", np.float32, _LANES),
        ("lane_totals", np.float32, _LANES),
        ("lane_counts", np.float32, _LANES),
        ("errors", np.float32, _LANES),
        ("bases", np.int32, _LANES),
        ("centres", np.int32, _LANES),
        ("lane_widths", np.int32, _LANES),
        ("lane_symbols", np.int32, _LANES),
        # By line, and by slot.
        ("line_scales", np.int32, MOST_LINES),
        ("slot_starts", np.int64, MOST_LINES),
        ("term_counts", np.int32, MOST_LINES),
        ("lags", np.int32, (MOST_LINES, MOST_TERMS)),
        ("factors", np.float32, (MOST_LINES, MOST_TERMS)),
        # For choosing terms. The first WINDOW lines stay zero, and come before slot 0.
        ("samples", np.float32, (WINDOW + MOST_LINES) * SAMPLED_LANES),
        ("energies", np.float32, WINDOW + MOST_LINES),
        ("gram", np.float32, (WINDOW + MOST_LINES) * (2 * WINDOW + 1)),
        ("search", np.float32, (MOST_TERMS + 2) * WINDOW),
        # The decoder's eight buffers of bits.
        ("held_bits", np.int32, 8),
        ("held_counts", np.int32, 8),
        # How much of the block's data has been written or read.
        ("header_bits", np.int64),
        ("symbol_count", np.int64),
        ("field_count", np.int64),
        ("word_count", np.int64),
        # The matrix in hand.
        ("lines", np.int64),
        ("lanes", np.int64),
        ("dropped", np.int64),
        ("has_terms", np.bool_),
        ("decay", np.float32),
    ],
    align=True,
)

# One record of that layout, which kernels pass to each other as a single pointer.
type Workspace = Any

_of_thread = threading.local()


def workspace() -> Workspace:
    if not hasattr(_of_thread, "workspace"):
        # Mapped, so that only the pages in use take memory; privately, for the sake of forks.
        memory = mmap.mmap(-1, _LAYOUT.itemsize, access=mmap.ACCESS_COPY)
        _of_thread.workspace = np.frombuffer(memory, _LAYOUT)[0]
    return _of_thread.workspace
