"""Matrices to headers, symbols and fields. `decoder` mirrors this file."""

import numpy as np

from fl_app.codecs.jit import entry_point, kernel
from fl_app.codecs.residual.bits import Ints, Table, put, put_count, zigzag
from fl_app.codecs.residual.estimates import (
    are_neighbours_alike,
    estimate_decay,
    first_scale,
    fit_lanes,
    lane_scales_pay,
    level_lanes,
    line_scale,
)
from fl_app.codecs.residual.fields import pack_fields
from fl_app.codecs.residual.intrinsics import as_bits, bit_length
from fl_app.codecs.residual.lines import (
    FACTOR_BITS,
    FEW_ROWS,
    lay_out,
    pack_factor,
    place_matrix,
    predict,
    read_lines,
    ring_start,
)
from fl_app.codecs.residual.symbols import are_sparse, pack_gaps, pack_pairs
from fl_app.codecs.residual.terms import choose_terms
from fl_app.codecs.residual.values import FIRST_LOG_SCALE, IMPLIED_ONE, NOWHERE, put_line
from fl_app.codecs.residual.workspace import SAMPLED_LANES, Workspace

# With fewer lines or lanes than this, scales and terms for them cost more than they save.
FEWEST = 8
# With this many lanes to a line, as in LoRA, lane scales may cost more than they save.
THIN = 16


@entry_point
def encode_matrices(
    values: Ints,
    reference: Ints,
    matrices: Table,
    row_stride: int,
    fewest_searched_lanes: int,
    work: Workspace,
) -> tuple[bool, int]:
    """Code matrices of these shapes into `work`.

    Returns whether the symbols are packed with gaps, and how many bytes they take.
    """
    work.header_bits = work.symbol_count = work.field_count = 0
    start = 0
    for index in range(len(matrices)):
        rows, columns, stride, end = place_matrix(matrices[index], start, row_stride)
        rows = _put_rows(values, reference, start, rows, columns, stride, work)
        if rows:
            work.dropped = _zero_bits(values, rows, columns, work)
            is_flat = rows < min(FEW_ROWS, columns)
            if is_flat and rows >= max(fewest_searched_lanes, FEWEST):
                is_flat = not are_neighbours_alike(values, reference, rows, columns, work)
            lay_out(rows, columns, is_flat, work)
            read_lines(values, work.values[:], is_flat, work)
            read_lines(reference, work.reference[:], is_flat, work)
            _put_header(is_flat, _analyse(fewest_searched_lanes, work), work)
            _put_lines(work)
        start = end
    pack_fields(work)
    has_gaps = are_sparse(work)
    return has_gaps, pack_gaps(work) if has_gaps else pack_pairs(work)


@kernel
def _put_rows(
    values: Ints, reference: Ints, start: int, rows: int, columns: int, stride: int, work: Workspace
) -> int:
    """Write which rows changed, as alternating runs. List those rows, and return their number."""
    changed, run, in_changed = 0, 0, False
    for first in range(start, start + rows * stride, stride):
        differs = values[first] != reference[first]
        if not differs:
            new, old = values[first : first + columns], reference[first:]
            for i in range(columns):
                differs |= new[i] != old[i]
        if differs != in_changed:
            put_count(work, run)
            run, in_changed = 0, differs
        run += 1
        work.row_starts[changed] = first
        changed += differs
    put_count(work, run)
    return changed


@kernel
def _zero_bits(values: Ints, rows: int, columns: int, work: Workspace) -> int:
    """How many low bits are zero in all values of the changed rows."""
    used = np.int32(IMPLIED_ONE)
    for first in work.row_starts[:rows]:
        row = values[first : first + columns]
        for i in range(columns):
            used = np.int32(used | row[i])
        if used & 1:
            break
    return int(bit_length(used & -used) - 1)


@kernel
def _analyse(fewest_searched_lanes: int, work: Workspace) -> bool:
    """Choose the decay, the terms and the lanes' scales. Returns whether there are such scales."""
    work.decay, work.has_terms = estimate_decay(work), False
    level_lanes(work)
    slots, lanes, sample = 0, work.lanes, min(work.lanes, SAMPLED_LANES)
    for line in range(work.lines):
        work.line_scales[line] = first_scale(work.line_starts[line], work)
        if work.line_scales[line] >= FIRST_LOG_SCALE:
            work.slot_starts[slots], work.term_counts[slots] = work.line_starts[line], 0
            slots += 1
    if slots < FEWEST:
        return False
    fit_lanes(slots, sample, work)
    if lanes >= max(fewest_searched_lanes, FEWEST):
        work.has_terms = choose_terms(slots, sample, work)
    if lanes >= THIN * slots and not lane_scales_pay(slots, sample, work):
        level_lanes(work)
        return False
    if work.has_terms or lanes > sample:
        fit_lanes(slots, lanes, work)
    return True


@kernel
def _put_header(is_flat: bool, has_scales: bool, work: Workspace) -> None:
    put_count(work, work.dropped)
    put(work, is_flat | (work.decay != 0) << 1 | work.has_terms << 2 | has_scales << 3, 4)
    if work.decay != 0:
        put(work, as_bits(work.decay) & 0xFFFFFFFF, 32)
    if has_scales:
        for i in range(work.lanes):
            put_count(work, zigzag(np.int64(work.lane_scales[i])))


@kernel
def _put_lines(work: Workspace) -> None:
    slot, previous = 0, 0
    for line in range(work.lines):
        start, scale = work.line_starts[line], np.int64(work.line_scales[line])
        put(work, np.int64(scale != 0), 1)
        if scale == 0:
            continue
        has_slot = scale >= FIRST_LOG_SCALE
        terms = np.int64(work.term_counts[slot] if has_slot else 0)
        predictions, changes = predict(start, slot, terms, work), NOWHERE
        if work.decay != 0:
            put_count(work, 0 if has_slot else scale)
        if has_slot:
            scale = line_scale(start, predictions, work)
            put_count(work, zigzag(scale - previous))
            if work.has_terms:
                _put_terms(slot, terms, work)
                changes = ring_start(slot, work)
            slot, previous = slot + 1, scale
        put_line(start, predictions, changes, scale, work)


@kernel
def _put_terms(slot: int, terms: int, work: Workspace) -> None:
    put(work, terms, 3)
    for term in range(terms):
        put_count(work, work.lags[slot, term] - 1)
        put(work, pack_factor(work.factors[slot, term]), FACTOR_BITS)
