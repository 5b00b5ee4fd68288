"""Symbols and raw bits to matrices. Every number read is checked before it is used as an index."""

import numpy as np
from numpy import float32

from fl_app.codecs.jit import entry_point, kernel
from fl_app.codecs.residual.bits import Bytes, Ints, Table, get_count, peek, unzigzag
from fl_app.codecs.residual.intrinsics import as_float
from fl_app.codecs.residual.lines import (
    FACTOR_BITS,
    copy,
    find_changes,
    lay_out,
    line_of,
    list_rows,
    predict,
    transpose,
    unpack_factor,
)
from fl_app.codecs.residual.values import FIRST_LOG_SCALE, LAST_SCALE, MANTISSA, get_line
from fl_app.codecs.residual.workspace import MOST_TERMS, Workspace

INVALID = -1


@entry_point
def decode_matrices(
    values: Ints,
    reference: Ints,
    matrices: Table,
    row_stride: int,
    symbol_count: int,
    stream: Bytes,
    work: Workspace,
) -> tuple[int, int]:
    """Fill matrices of these shapes; return the symbols and bits used, or INVALID."""
    count, position, end = np.int64(0), np.int64(0), np.int64(0)
    for index in range(len(matrices)):
        rows, lines = matrices[index]
        stride = row_stride or lines
        start, end = end, end + (lines if row_stride else rows * lines)
        lanes, position = _get_rows(
            stream, position, values, reference, start, rows, lines, stride, work
        )
        if lanes == INVALID:
            return INVALID, position
        if lanes:
            lay_out(lines, lanes, work)
            starts, places = work.lane_starts[:lanes], work.line_starts[:lines]
            transpose(reference, starts, work.reference, places)
            dropped, decay, has_terms, position = _get_header(stream, position, lanes, work)
            if dropped > MANTISSA:
                return INVALID, position
            count, position = _get_lines(
                stream, position, symbol_count, count, lines, lanes, dropped, decay, has_terms, work
            )
            if count == INVALID:
                return INVALID, position
            transpose(work.values, places, values, starts)
    return int(count), int(position)


@kernel
def _get_rows(
    stream: Bytes,
    position: int,
    values: Ints,
    reference: Ints,
    start: int,
    rows: int,
    columns: int,
    stride: int,
    work: Workspace,
) -> tuple[int, int]:
    """Copy the unchanged rows and list the others."""
    lanes, row, in_changed = 0, 0, False
    while row < rows:
        run, position = get_count(stream, position)
        if run > rows - row or position > 8 * len(stream):
            return INVALID, position
        first = start + row * stride
        if in_changed:
            list_rows(first, stride, work.lane_starts[lanes : lanes + run])
            lanes += run
        elif stride == columns:
            copy(reference[first:], values[first : first + run * columns])
        else:
            for place in range(first, first + run * stride, stride):
                copy(reference[place:], values[place : place + columns])
        row, in_changed = row + run, not in_changed
    return lanes, position


@kernel
def _get_header(
    stream: Bytes, position: int, lanes: int, work: Workspace
) -> tuple[int, float32, bool, int]:
    dropped, position = get_count(stream, position)
    flags, decay = peek(stream, position, 3), float32(0)
    position += 3
    if flags & 1:
        decay = as_float(peek(stream, position, 32))
        position += 32
    for i in range(lanes):
        work.lane_scales[i] = 0
    if flags & 4:
        for i in range(lanes):
            scale, position = get_count(stream, position)
            work.lane_scales[i] = unzigzag(scale)
    return dropped, decay, flags & 2 != 0, position


@kernel
def _get_lines(
    stream: Bytes,
    position: int,
    symbol_count: int,
    count: int,
    lines: int,
    lanes: int,
    dropped: int,
    decay: float32,
    has_terms: bool,
    work: Workspace,
) -> tuple[int, int]:
    slot, previous = np.int64(0), np.int64(0)
    for line in range(lines):
        values = line_of(work.values, line, lanes, work)
        reference = line_of(work.reference, line, lanes, work)
        position += 1
        if not peek(stream, position - 1, 1):
            copy(reference, values)
            continue
        scale, terms = np.int64(0), np.int64(0)
        if decay != 0:
            scale, position = get_count(stream, position)
        logarithmic = scale == 0
        if logarithmic:
            step, position = get_count(stream, position)
            scale = previous = previous + unzigzag(step)
            if has_terms:
                terms, position = _get_terms(stream, position, slot, work)
        in_range = 0 < scale <= LAST_SCALE and logarithmic == (scale >= FIRST_LOG_SCALE)
        if not in_range or terms == INVALID or count + lanes > symbol_count:
            return INVALID, position
        predictions = predict(reference, decay, slot, terms, work)
        position = get_line(
            stream, position, count, values, reference, predictions, (scale, dropped), work
        )
        count += lanes
        if logarithmic and has_terms:
            find_changes(values, reference, decay, line_of(work.changes, slot, lanes, work))
            slot += 1
    return count, position


@kernel
def _get_terms(stream: Bytes, position: int, slot: int, work: Workspace) -> tuple[int, int]:
    terms = peek(stream, position, 3)
    position += 3
    for term in range(terms):
        skipped, position = get_count(stream, position)
        if term >= MOST_TERMS or skipped >= slot:
            return INVALID, position
        work.lags[slot, term] = skipped + 1
        work.factors[slot, term] = unpack_factor(peek(stream, position, FACTOR_BITS))
        position += FACTOR_BITS
    return terms, position
