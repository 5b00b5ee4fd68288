"""What encoder and decoder do alike: laying a matrix out as lines, and predicting a line.

A *line* is a column of the changed rows, or in a flat matrix one of those rows. Its values are
its *lanes*. The changed lines that are not just decayed are numbered by their *slot*.
"""

import numpy as np
from numpy import float32

from fl_app.codecs.jit import inlined, kernel
from fl_app.codecs.residual.bits import Ints, Table
from fl_app.codecs.residual.intrinsics import as_bits, as_float, transpose_square
from fl_app.codecs.residual.vectors import (
    WIDTH,
    Vector,
    as_floats,
    as_ints,
    filled,
    load,
    store,
    where,
)
from fl_app.codecs.residual.workspace import WINDOW, Workspace

# Only a matrix with fewer changed rows than this may be flat.
FEW_ROWS = 32
# A term's factor is a sign, 4 bits of exponent from 2**-12, and 7 of mantissa.
FACTOR_BITS = 12
LEAST_FACTOR = (127 - 12) << 7
MAGNITUDE = 0x7FFFFFFF
# The bits of 2**-60 and 2**60.
LEAST_USABLE, LARGEST_USABLE = (127 - 60) << 23, (127 + 60) << 23


@inlined
def place_matrix(shape: Table, start: int, row_stride: int) -> tuple[int, int, int, int]:
    """A matrix's rows, columns and stride, and the start of the next one.

    With a `row_stride` matrices lie side by side in one tensor, and without it end to end.
    """
    rows, columns = shape[0], shape[1]
    if row_stride:
        return rows, columns, row_stride, start + columns
    if columns == 1:
        return 1, rows, rows, start + rows
    return rows, columns, columns, start + rows * columns


@kernel
def lay_out(rows: int, columns: int, is_flat: bool, work: Workspace) -> None:
    work.lines, work.lanes = (rows, columns) if is_flat else (columns, rows)
    # An odd number of vectors, or lines would compete for the same cache sets.
    spacing = ((work.lanes + WIDTH - 1) // WIDTH | 1) * WIDTH
    for line in range(work.lines + 1):
        work.line_starts[line] = line * spacing


@kernel
def copy(source: Ints, start: int, target: Ints, place: int, count: int) -> None:
    if count < WIDTH:
        for i in range(count):
            target[place + i] = source[start + i]
        return
    for i in range(0, count - WIDTH, WIDTH):
        store(target, place + i, load(source, start + i))
    store(target, place + count - WIDTH, load(source, start + count - WIDTH))


@kernel
def read_lines(tensor: Ints, lines: Ints, is_flat: bool, work: Workspace) -> None:
    """Copy the changed rows of `tensor` to `lines`, and fill their last vectors with zeros."""
    rows, starts = work.row_starts, work.line_starts
    for line in range(work.lines):
        store(lines, starts[line] + (work.lanes - 1) // WIDTH * WIDTH, filled(0))
        if is_flat:
            copy(tensor, rows[line], lines, starts[line], work.lanes)
        elif min(work.lines, work.lanes) < WIDTH:
            for lane in range(work.lanes):
                lines[starts[line] + lane] = tensor[rows[lane] + line]
    if not is_flat and min(work.lines, work.lanes) >= WIDTH:
        for first_lane in range(0, work.lanes, WIDTH):
            lane = min(first_lane, work.lanes - WIDTH)  # The last squares overlap earlier ones.
            for first_line in range(0, work.lines, WIDTH):
                line = min(first_line, work.lines - WIDTH)
                transpose_square(tensor, rows[lane:], line, lines, starts[line:], lane)


@kernel
def write_lines(tensor: Ints, is_flat: bool, work: Workspace) -> None:
    """The inverse of `read_lines`, for the values."""
    rows, starts, lines = work.row_starts, work.line_starts, work.values
    if is_flat:
        for line in range(work.lines):
            copy(lines, starts[line], tensor, rows[line], work.lanes)
    elif min(work.lines, work.lanes) < WIDTH:
        for line in range(work.lines):
            for lane in range(work.lanes):
                tensor[rows[lane] + line] = lines[starts[line] + lane]
    else:
        for first_lane in range(0, work.lanes, WIDTH):
            lane = min(first_lane, work.lanes - WIDTH)
            for first_line in range(0, work.lines, WIDTH):
                line = min(first_line, work.lines - WIDTH)
                transpose_square(lines, starts[line:], lane, tensor, rows[lane:], line)


@inlined
def usable(numbers: Vector) -> Vector:
    """Zero in place of NaN and extremes: CPUs disagree on NaN bits and on subnormals."""
    size = as_ints(numbers) & MAGNITUDE
    return where((size >= LEAST_USABLE) & (size <= LARGEST_USABLE), numbers, 0)


@inlined
def change_of(values: Vector, reference: Vector, decay: float32) -> Vector:
    """How far the values moved, apart from weight decay."""
    start = as_floats(reference)
    return usable(as_floats(values) - start - decay * start)


@inlined
def ring_start(slot: int, work: Workspace) -> int:
    """Where a slot's changes are in `work.changes`."""
    return int(work.line_starts[np.uint64(slot) % np.uint64(WINDOW + 1)])


@inlined
def _term(slot: int, number: int, work: Workspace) -> tuple[int, float32]:
    """A term's changes and factor. One that the slot lacks adds zero."""
    if number >= work.term_counts[slot]:
        return 0, float32(0)
    return ring_start(slot - work.lags[slot, number], work), work.factors[slot, number]


@kernel
def predict(start: int, slot: int, terms: int, work: Workspace) -> int:
    """Where in `work.reference` the predictions are for the line at `start`."""
    decay, changes = work.decay, work.changes
    if terms == 0 and decay == 0:
        return start
    predictions = work.line_starts[work.lines]
    (at_0, by_0), (at_1, by_1) = _term(slot, 0, work), _term(slot, 1, work)
    (at_2, by_2), (at_3, by_3) = _term(slot, 2, work), _term(slot, 3, work)
    (at_4, by_4), (at_5, by_5) = _term(slot, 4, work), _term(slot, 5, work)
    for i in range(0, work.lanes, WIDTH):
        held = load(work.reference, start + i)
        step = decay * as_floats(held)
        if terms:
            step = step + by_0 * load(changes, at_0 + i) + by_1 * load(changes, at_1 + i)
        if terms > 2:
            step = step + by_2 * load(changes, at_2 + i) + by_3 * load(changes, at_3 + i)
        if terms > 4:
            step = step + by_4 * load(changes, at_4 + i) + by_5 * load(changes, at_5 + i)
        is_moved = as_ints(usable(step)) != 0
        store(
            work.reference, predictions + i, where(is_moved, as_ints(as_floats(held) + step), held)
        )
    return int(predictions)


@inlined
def pack_factor(factor: float32) -> int:
    bits = as_bits(factor)
    rounded = (((bits & MAGNITUDE) + 0x8000) >> 16) - LEAST_FACTOR
    return int((bits < 0) << 11 | min(max(rounded, 0), 0x7FF))


@inlined
def unpack_factor(code: int) -> float32:
    factor: float32 = as_float((code >> 11) << 31 | ((code & 0x7FF) + LEAST_FACTOR) << 16)
    return factor
