"""Decoding the modelled blocks of format 1, value by value. They are no longer written.

Their headers are nearly those of today's blocks, but share one stream with the fields.
"""

from functools import cache, reduce

import numpy as np

from fl_app.codecs import entropy
from fl_app.codecs.jit import entry_point, kernel
from fl_app.codecs.layout import Array
from fl_app.codecs.reader import Reader, require
from fl_app.codecs.residual.bits import PADDING, Bytes, Ints, Table, take, take_count, unzigzag
from fl_app.codecs.residual.decoder import INVALID, take_header, take_line_header, take_rows
from fl_app.codecs.residual.intrinsics import bit_length
from fl_app.codecs.residual.lines import (
    MAGNITUDE,
    change_of,
    copy,
    lay_out,
    predict,
    read_lines,
    ring_start,
    write_lines,
)
from fl_app.codecs.residual.spans import bits_of, bits_to_fill, row_stride
from fl_app.codecs.residual.values import FIRST_LOG_SCALE, IMPLIED_ONE, MANTISSA
from fl_app.codecs.residual.vectors import WIDTH, load, store
from fl_app.codecs.residual.workspace import Workspace, workspace

ESCAPE, UNCHANGED = 6, 7
GROUP = 6
SYMBOL_COSTS = (0, 3, 7, 12, 17, 21, 21, 0)


def decode_block(data: Reader, target: Array, reference: Array, matrices: Array) -> None:
    count, coded_ranks = data.length(), data.sized()
    stream = np.frombuffer(data.rest.toreadonly(), np.uint8)
    require(count <= target.size and len(stream) >= PADDING, "a block's sizes are impossible")
    ranks = entropy.decompress(coded_ranks, -(-count // GROUP), np.dtype(np.uint32))
    symbols, work = _ranked_groups()[ranks % 8**GROUP].ravel()[:count], workspace()
    held, stride = bits_of(reference, is_reference=True), row_stride(target)
    with bits_to_fill(target) as values:
        is_valid = _decode_matrices(values, held, matrices, stride, stream, symbols, work)
        length = -(-work["header_bits"] // 8) + PADDING
        require(is_valid and length == len(stream), "a block does not match its tensors")


@cache
def _ranked_groups() -> Array:
    """The six symbols that each rank stands for."""

    def summed(values: Array) -> Array:
        return np.ravel(reduce(np.add.outer, [values.astype(np.int16)] * GROUP))

    unchanged, cost = summed(np.arange(8) == UNCHANGED), summed(np.array(SYMBOL_COSTS))
    groups = np.argsort(256 * unchanged + np.where(unchanged % 2, cost, -cost), kind="stable")
    return np.asarray(groups[:, None] >> 3 * np.arange(GROUP) & 7, np.uint8)


@entry_point
def _decode_matrices(
    values: Ints,
    reference: Ints,
    matrices: Table,
    tensor_stride: int,
    stream: Bytes,
    symbols: Bytes,
    work: Workspace,
) -> bool:
    work.header_bits = work.symbol_count = start = 0
    for index in range(len(matrices)):
        rows, columns = matrices[index]
        stride = tensor_stride or columns
        lanes = take_rows(stream, values, reference, start, rows, columns, stride, work)
        if lanes == INVALID:
            return False
        if lanes:
            work.dropped = take_count(stream, work)
            lay_out(lanes, columns, False, work)
            read_lines(reference, work.reference[:], False, work)
            take_header(stream, work)
            if work.dropped > MANTISSA or not _take_lines(stream, symbols, work):
                return False
            write_lines(values, False, work)
        start += columns if tensor_stride else rows * columns
    return bool(work.symbol_count == len(symbols))


@kernel
def _take_lines(stream: Bytes, symbols: Bytes, work: Workspace) -> bool:
    slot = previous = 0
    for start in work.line_starts[: work.lines]:
        scale = take_line_header(stream, slot, previous, work)
        copy(work.reference[:], start, work.values[:], start, work.lanes)
        if scale == 0:
            continue
        if scale == INVALID or work.symbol_count + work.lanes > len(symbols):
            return False
        predictions = predict(start, slot, work.term_counts[slot], work)
        _take_line(stream, symbols[work.symbol_count :], start, predictions, scale, work)
        work.symbol_count += work.lanes
        if scale >= FIRST_LOG_SCALE:
            for i in range(0, work.lanes, WIDTH):
                value, held = load(work.values, start + i), load(work.reference, start + i)
                store(work.changes, ring_start(slot, work) + i, change_of(value, held, work.decay))
            slot, previous = slot + 1, scale
    return True


@kernel
def _take_line(
    stream: Bytes, symbols: Bytes, start: int, predictions: int, scale: int, work: Workspace
) -> None:
    """All of the line's fields come first, and then each value's escape and tail."""
    for i in range(work.lanes):
        if symbols[i] != UNCHANGED:
            _, _, width = _expect(work.reference[predictions + i], scale, i, work)
            work.fields[i] = take(stream, work, width)
    for i in range(work.lanes):
        if symbols[i] != UNCHANGED:
            floor, centre, width = _expect(work.reference[predictions + i], scale, i, work)
            quotient = symbols[i] + (take_count(stream, work) if symbols[i] == ESCAPE else 0)
            signed = np.int32(centre + unzigzag((quotient << width | work.fields[i]) & 0xFFFFFFFF))
            ordinal = (signed ^ signed >> 31) << work.dropped & MAGNITUDE
            magnitude = _take_magnitude(stream, ordinal, floor, work)
            work.values[start + i] = signed & ~MAGNITUDE | magnitude


@kernel
def _expect(prediction: int, scale: int, lane: int, work: Workspace) -> tuple[int, int, int]:
    """The floor, the prediction's signed ordinal, and the width of the field."""
    is_fixed, dropped = scale < FIRST_LOG_SCALE, work.dropped
    floor = 24 if is_fixed else min(max(((scale + work.lane_scales[lane]) >> 2) + 1, 24), 254)
    height = (prediction >> MANTISSA & 255) - floor
    above = max(height, 0)
    significand = prediction & (IMPLIED_ONE - 1) | IMPLIED_ONE
    ordinal = (significand >> min(above - height, 31)) + (above << MANTISSA)
    centre = (ordinal + (1 << dropped >> 1)) >> dropped ^ prediction >> 31
    return floor, centre, scale - 1 if is_fixed else max(MANTISSA - dropped - above, 0)


@kernel
def _take_magnitude(stream: Bytes, ordinal: int, floor: int, work: Workspace) -> int:
    if ordinal >= IMPLIED_ONE:
        return ordinal + ((floor - 1) << MANTISSA)
    if ordinal == 0:
        return int(take(stream, work, 31)) if take(stream, work, 1) else 0
    depth = MANTISSA + 1 - bit_length(ordinal)
    mantissa = (ordinal << depth | take(stream, work, depth) << work.dropped) & (IMPLIED_ONE - 1)
    return int((floor - depth) << MANTISSA | mantissa)
