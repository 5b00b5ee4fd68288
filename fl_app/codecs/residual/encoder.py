"""Matrices to symbols and raw bits. `decoder` mirrors this file."""

import numpy as np
from numpy import float32, int32

from fl_app.codecs.jit import entry_point, kernel
from fl_app.codecs.residual.bits import Bytes, Ints, Table, put, put_count, zigzag
from fl_app.codecs.residual.estimates import (
    estimate_decay,
    first_scale,
    fit_lanes,
    lane_scales_pay,
    level_lanes,
    line_scale,
)
from fl_app.codecs.residual.intrinsics import as_bits, bit_length
from fl_app.codecs.residual.lines import (
    FACTOR_BITS,
    find_changes,
    lay_out,
    line_of,
    list_rows,
    pack_factor,
    predict,
    transpose,
)
from fl_app.codecs.residual.terms import choose_terms
from fl_app.codecs.residual.values import FIRST_LOG_SCALE, IMPLIED_ONE, put_line
from fl_app.codecs.residual.workspace import Workspace

# With fewer lines or lanes than this, scales and terms for them cost more than they save.
FEWEST = 8
# With this many lanes to a line, as in LoRA, lane scales may cost more than they save.
THIN = 16
# Lane scales are fitted on about this many lines.
SAMPLED_LINES = 64


@entry_point
def encode_matrices(
    values: Ints,
    reference: Ints,
    matrices: Table,
    row_stride: int,
    fewest_searched_lanes: int,
    stream: Bytes,
    work: Workspace,
) -> tuple[int, int]:
    """Code matrices of these shapes; return the counts of symbols and of bits.

    With a `row_stride` they lie side by side in one tensor, and without it end to end.
    """
    count, position, end = np.int64(0), np.int64(0), np.int64(0)
    for index in range(len(matrices)):
        rows, lines = matrices[index]
        stride = row_stride or lines
        start, end = end, end + (lines if row_stride else rows * lines)
        lanes, dropped, position = _put_rows(
            stream, position, values, reference, start, rows, lines, stride, work
        )
        if lanes:
            lay_out(lines, lanes, work)
            starts, places = work.lane_starts[:lanes], work.line_starts[:lines]
            transpose(values, starts, work.values, places)
            transpose(reference, starts, work.reference, places)
            decay, has_terms, has_scales = _analyse(lines, lanes, fewest_searched_lanes, work)
            position = _put_header(
                stream, position, lanes, dropped, decay, has_terms, has_scales, work
            )
            count, position = _put_lines(
                stream, position, count, lines, lanes, dropped, decay, has_terms, work
            )
    return int(count), int(position)


@kernel
def _put_rows(
    stream: Bytes,
    position: int,
    values: Ints,
    reference: Ints,
    start: int,
    rows: int,
    columns: int,
    stride: int,
    work: Workspace,
) -> tuple[int, int, int]:
    """Write which rows changed, as alternating runs. Count them and the always-zero low bits."""
    lanes, run, in_changed, used_bits = 0, 0, False, int32(IMPLIED_ONE)
    # A single column is one row here, or its runs would cost a bit a value.
    group = rows if columns == 1 else 1
    for row in range(0, rows, group):
        first = start + row * stride
        new, old = values[first : first + group * columns], reference[first:]
        differs = int32(0)
        for i in range(len(new)):
            differs = int32(differs | new[i] ^ old[i])
            used_bits = int32(used_bits | new[i])
        if (differs != 0) != in_changed:
            position = put_count(stream, position, run)
            run, in_changed = 0, not in_changed
        run += group
        if differs:
            list_rows(first, stride, work.lane_starts[lanes : lanes + group])
            lanes += group
    return lanes, bit_length(used_bits & -used_bits) - 1, put_count(stream, position, run)


@kernel
def _analyse(
    lines: int, lanes: int, fewest_searched_lanes: int, work: Workspace
) -> tuple[float32, bool, bool]:
    decay = estimate_decay(lines, lanes, work)
    level_lanes(lanes, work)
    slots, searched = np.int64(0), lanes >= max(fewest_searched_lanes, FEWEST)
    for line in range(lines):
        values = line_of(work.values, line, lanes, work)
        reference = line_of(work.reference, line, lanes, work)
        work.line_scales[line] = first_scale(values, reference, decay, work)
        if work.line_scales[line] >= FIRST_LOG_SCALE:
            if searched:
                find_changes(values, reference, decay, line_of(work.changes, slots, lanes, work))
            work.term_counts[slots] = 0
            slots += 1
    if slots < FEWEST:
        return decay, False, False
    # Odd, so that it does not always land on the same kernel tap.
    stride = slots // SAMPLED_LINES | 1
    fit_lanes(lines, lanes, decay, stride, work)
    has_terms = searched and choose_terms(slots, lanes, work)
    if has_terms:
        fit_lanes(lines, lanes, decay, stride, work)
    has_scales = lanes < THIN * slots or lane_scales_pay(slots, lanes, work)
    if not has_scales:
        level_lanes(lanes, work)
    return decay, has_terms, bool(has_scales)


@kernel
def _put_header(
    stream: Bytes,
    position: int,
    lanes: int,
    dropped: int,
    decay: float32,
    has_terms: bool,
    has_scales: bool,
    work: Workspace,
) -> int:
    position = put_count(stream, position, dropped)
    position = put(stream, position, (decay != 0) | has_terms << 1 | has_scales << 2, 3)
    if decay != 0:
        position = put(stream, position, as_bits(decay) & 0xFFFFFFFF, 32)
    if has_scales:
        for i in range(lanes):
            position = put_count(stream, position, zigzag(np.int64(work.lane_scales[i])))
    return position


@kernel
def _put_lines(
    stream: Bytes,
    position: int,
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
        scale = np.int64(work.line_scales[line])
        position = put(stream, position, scale != 0, 1)
        if scale == 0:
            continue
        values = line_of(work.values, line, lanes, work)
        reference = line_of(work.reference, line, lanes, work)
        logarithmic = scale >= FIRST_LOG_SCALE
        terms = work.term_counts[slot] if logarithmic else 0
        predictions = predict(reference, decay, slot, terms, work)
        if decay != 0:
            position = put_count(stream, position, 0 if logarithmic else scale)
        if logarithmic:
            scale = line_scale(values, reference, predictions, work)
            position = put_count(stream, position, zigzag(scale - previous))
            if has_terms:
                position = put(stream, position, terms, 3)
            for term in range(terms):
                position = put_count(stream, position, work.lags[slot, term] - 1)
                position = put(stream, position, pack_factor(work.factors[slot, term]), FACTOR_BITS)
            slot, previous = slot + 1, scale
        position = put_line(
            stream, position, count, values, reference, predictions, (scale, dropped), work
        )
        count += lanes
    return count, position
