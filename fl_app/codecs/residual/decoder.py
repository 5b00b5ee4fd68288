"""Headers, symbols and fields to matrices. Each number is checked before it is an index."""

import numpy as np

from fl_app.codecs.jit import entry_point, kernel
from fl_app.codecs.residual.bits import Bytes, Ints, Table, take, take_count, unzigzag
from fl_app.codecs.residual.fields import start_buffers
from fl_app.codecs.residual.intrinsics import as_float
from fl_app.codecs.residual.lines import (
    FACTOR_BITS,
    FEW_ROWS,
    copy,
    lay_out,
    place_matrix,
    predict,
    read_lines,
    ring_start,
    unpack_factor,
    write_lines,
)
from fl_app.codecs.residual.symbols import unpack_gaps, unpack_pairs
from fl_app.codecs.residual.values import (
    FIRST_LOG_SCALE,
    LAST_SCALE,
    MANTISSA,
    NOWHERE,
    take_line,
)
from fl_app.codecs.residual.workspace import MOST_LINES, MOST_TERMS, WINDOW, Workspace

INVALID = -1


@entry_point
def decode_matrices(
    values: Ints,
    reference: Ints,
    matrices: Table,
    row_stride: int,
    headers: Bytes,
    symbols: tuple[Bytes, int, bool],
    words: Ints,
    work: Workspace,
) -> bool:
    """Fill matrices of these shapes. False if the data is malformed.

    `symbols` has their bytes, their number, and whether they are packed with gaps.
    """
    packed, count, has_gaps = symbols
    if not (unpack_gaps(packed, count, work) if has_gaps else unpack_pairs(packed, count, work)):
        return False
    work.header_bits = work.symbol_count = 0
    start_buffers(words, work)
    start = 0
    for index in range(len(matrices)):
        rows, columns, stride, end = place_matrix(matrices[index], start, row_stride)
        rows = take_rows(headers, values, reference, start, rows, columns, stride, work)
        if rows == INVALID:
            return False
        if rows:
            work.dropped = take_count(headers, work)
            is_flat = take(headers, work, 1) == 1
            is_too_long = rows >= FEW_ROWS if is_flat else columns > MOST_LINES
            if is_too_long or work.dropped > MANTISSA:
                return False
            lay_out(rows, columns, is_flat, work)
            read_lines(reference, work.reference[:], is_flat, work)
            take_header(headers, work)
            if not _take_lines(headers, words, count, work):
                return False
            write_lines(values, is_flat, work)
        start = end
    return bool(work.symbol_count == count)


@kernel
def take_rows(
    headers: Bytes,
    values: Ints,
    reference: Ints,
    start: int,
    rows: int,
    columns: int,
    stride: int,
    work: Workspace,
) -> int:
    """Copy the unchanged rows and list the others. Returns their number, or INVALID."""
    changed, row, in_changed = 0, 0, False
    while row < rows:
        run = take_count(headers, work)
        if run > rows - row or work.header_bits > 8 * len(headers):
            return INVALID
        for first in range(start + row * stride, start + (row + run) * stride, stride):
            if in_changed:
                work.row_starts[changed] = first
                changed += 1
            else:
                copy(reference, first, values, first, columns)
        row, in_changed = row + run, not in_changed
    return changed


@kernel
def take_header(headers: Bytes, work: Workspace) -> None:
    flags = take(headers, work, 3)
    work.decay = as_float(take(headers, work, 32) if flags & 1 else 0)
    work.has_terms = flags & 2 != 0
    for i in range(work.lanes):
        work.lane_scales[i] = unzigzag(take_count(headers, work)) if flags & 4 else 0


@kernel
def take_line_header(headers: Bytes, slot: int, previous: int, work: Workspace) -> int:
    """A line's scale, or INVALID. Its terms are left in `work`."""
    work.term_counts[slot] = 0
    if not take(headers, work, 1):
        return 0
    fixed = take_count(headers, work) if work.decay != 0 else 0
    if fixed:
        return fixed if fixed < FIRST_LOG_SCALE else INVALID
    scale = previous + unzigzag(take_count(headers, work))
    terms = take(headers, work, 3) if work.has_terms else 0
    if terms > MOST_TERMS or not FIRST_LOG_SCALE <= scale <= LAST_SCALE:
        return INVALID
    for term in range(terms):
        lag = take_count(headers, work) + 1
        if lag > min(slot, WINDOW):
            return INVALID
        work.lags[slot, term] = lag
        work.factors[slot, term] = unpack_factor(take(headers, work, FACTOR_BITS))
    work.term_counts[slot] = terms
    return int(scale)


@kernel
def _take_lines(headers: Bytes, words: Ints, symbol_count: int, work: Workspace) -> bool:
    slot, previous = 0, 0
    for start in work.line_starts[: work.lines]:
        scale = take_line_header(headers, slot, previous, work)
        if scale == 0:
            copy(work.reference[:], start, work.values[:], start, work.lanes)
            continue
        if scale == INVALID or work.symbol_count + work.lanes > symbol_count:
            return False
        predictions = predict(start, slot, np.int64(work.term_counts[slot]), work)
        changes = NOWHERE
        if scale >= FIRST_LOG_SCALE:
            changes = ring_start(slot, work) if work.has_terms else changes
            slot, previous = slot + 1, scale
        take_line(words, start, predictions, changes, scale, work)
    return True
