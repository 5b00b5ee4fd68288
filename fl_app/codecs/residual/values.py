"""One line of float32 values against their predictions: a small symbol and raw bits each.

Values travel as their bit patterns. docs/format.md defines the terms used here.
"""

import numpy as np
from numpy import int32

from fl_app.codecs.jit import inlined
from fl_app.codecs.residual.bits import (
    Bytes,
    Ints,
    get_count,
    get_fields,
    peek,
    put,
    put_count,
    put_fields,
)
from fl_app.codecs.residual.intrinsics import (
    bit_length,
    shift_left,
    shift_right,
    shift_signed,
    sign_bits,
)
from fl_app.codecs.residual.symbols import ESCAPE, UNCHANGED
from fl_app.codecs.residual.workspace import Workspace

MANTISSA = 23
MAGNITUDE = 0x7FFFFFFF
IMPLIED_ONE = 1 << MANTISSA
# Within 2**LINEAR_STEPS steps of zero, ordinals are evenly spaced like the values.
LINEAR_STEPS = 1
# A line's scale: 0 if nothing changed, 1 + a fixed width, or a logarithm in quarter octaves.
FIRST_LOG_SCALE = 25
LAST_SCALE = 1023
# Marks the symbols of values that have more bits after the line's fields.
FLAG = 0x80


@inlined
def _rules(scale: int, dropped: int) -> tuple[int32, ...]:
    """A line's constants, such that both kinds of scale take the same path without a branch."""
    if scale < FIRST_LOG_SCALE:
        return int32(0), int32(MANTISSA + 1), int32(0), int32(scale - 1), int32(dropped)
    widest = MANTISSA + 1 - LINEAR_STEPS - dropped
    return int32(scale + 4 * LINEAR_STEPS), int32(254), int32(widest), int32(0), int32(dropped)


@inlined
def _ordinal(bits: int32, floor: int32) -> tuple[int32, int32]:
    """A magnitude's place among the floats, counted linearly below `floor`; and its height."""
    height = int32(shift_right(bits & MAGNITUDE, MANTISSA) - floor)
    above = max(height, int32(0))
    significand = bits & (IMPLIED_ONE - 1) | IMPLIED_ONE
    linear = shift_right(significand, min(int32(above - height), int32(31)))
    return int32(linear + shift_left(above, MANTISSA)), height


@inlined
def _expect(prediction: int32, lane_scale: int32, rules: tuple[int32, ...]) -> tuple[int32, ...]:
    """The floor, the prediction's signed ordinal, and the width of the raw field."""
    scale, highest_floor, widest, narrowest, dropped = rules
    floor = min(max(shift_signed(scale + lane_scale, 2), int32(MANTISSA + 1)), highest_floor)
    ordinal, height = _ordinal(prediction, floor)
    rounded = shift_right(ordinal + (1 << dropped >> 1), dropped)
    width = max(int32(widest - max(height, int32(0))), narrowest)
    return floor, int32(rounded ^ shift_signed(prediction, 31)), width


@inlined
def _list_flagged(symbols: Bytes, count: int, indices: Ints) -> int:
    """By the word, since a branch for each value would often be mispredicted."""
    found = 0
    for start in range(0, count, 64):
        flags = sign_bits(symbols, start)
        if count - start < 64:
            flags &= (1 << (count - start)) - 1
        while flags:
            indices[np.uint64(found)] = start + bit_length(flags & -flags) - 1
            found, flags = found + 1, flags & (flags - 1)
    return found


@inlined
def put_line(
    stream: Bytes,
    position: int,
    first_symbol: int,
    values: Ints,
    reference: Ints,
    predictions: Ints,
    rules: tuple[int, int],
    work: Workspace,
) -> int:
    """`rules` is the line's scale, and how many low bits are zero in every value."""
    count, symbols, constants = len(values), work.symbols[first_symbol:], _rules(*rules)
    dropped = constants[-1]
    fields, widths, quotients, heights = work.fields, work.widths, work.first, work.second
    for i in range(count):
        value, changed = values[i], int32(-int32(values[i] != reference[i]))
        floor, centre, width = _expect(predictions[i], work.lane_scales[i], constants)
        ordinal, height = _ordinal(value, floor)
        error = int32((shift_right(ordinal, dropped) ^ shift_signed(value, 31)) - centre)
        folded = int32(shift_left(error, 1) ^ shift_signed(error, 31))
        quotient = shift_right(folded, width)
        fields[i] = (folded ^ shift_left(quotient, width)) & changed
        widths[i], quotients[i], heights[i] = width & changed, quotient, height
        symbol = int32(min(np.uint32(quotient), np.uint32(ESCAPE)))
        flag = shift_signed((ESCAPE - 1 - symbol) | height, 31) & FLAG
        work.marks[i] = (symbol | flag) & changed | UNCHANGED & ~changed
    for i in range(count):
        symbols[i] = work.marks[i]
    position = put_fields(stream, position, fields[:count], widths[:count])
    for flagged in range(_list_flagged(symbols, count, work.marks)):
        i = work.marks[flagged]
        if symbols[i] == ESCAPE | FLAG:
            position = put_count(stream, position, (quotients[i] & 0xFFFFFFFF) - ESCAPE)
        if heights[i] < 0:
            position = _put_tail(stream, position, values[i] & MAGNITUDE, -heights[i], dropped)
    return position


@inlined
def get_line(
    stream: Bytes,
    position: int,
    first_symbol: int,
    values: Ints,
    reference: Ints,
    predictions: Ints,
    rules: tuple[int, int],
    work: Workspace,
) -> int:
    count, symbols, constants = len(values), work.symbols[first_symbol:], _rules(*rules)
    dropped = constants[-1]
    fields, widths, floors, centres = work.fields, work.widths, work.first, work.second
    for i in range(count):
        floor, centre, width = _expect(predictions[i], work.lane_scales[i], constants)
        floors[i], centres[i] = floor, centre
        widths[i] = width & -int32(int32(symbols[i]) != int32(UNCHANGED))
    position = get_fields(stream, position, fields[:count], widths[:count])
    for i in range(count):
        symbol = int32(symbols[i])
        sign, ordinal = _unfold(symbol, fields[i], widths[i], centres[i], dropped)
        value = int32(sign | ordinal + shift_left(floors[i] - 1, MANTISSA))
        changed = shift_signed(symbol - UNCHANGED, 31)
        values[i] = value & changed | reference[i] & ~changed
        flag = shift_signed((ESCAPE - 1 - symbol) | (ordinal - IMPLIED_ONE), 31) & FLAG
        work.marks[i] = symbol | flag & changed
    for i in range(count):
        symbols[i] = work.marks[i]
    for flagged in range(_list_flagged(symbols, count, work.marks)):
        i = work.marks[flagged]
        quotient = np.int64(symbols[i] - FLAG)
        if quotient == ESCAPE:
            beyond, position = get_count(stream, position)
            quotient += beyond
        sign, ordinal = _unfold(int32(quotient), fields[i], widths[i], centres[i], dropped)
        magnitude = ordinal + ((floors[i] - 1) << MANTISSA)
        if ordinal < IMPLIED_ONE:
            magnitude, position = _get_tail(stream, position, ordinal, floors[i], dropped)
        values[i] = sign | magnitude
    return position


@inlined
def _unfold(quotient: int, field: int, width: int, centre: int, dropped: int) -> tuple[int32, ...]:
    """The sign bit and the magnitude's ordinal."""
    folded = int32(shift_left(quotient, width) | field & (shift_left(1, width) - 1))
    signed = int32(centre + (shift_right(folded, 1) ^ -(folded & 1)))
    ordinal = int32(shift_left(signed ^ shift_signed(signed, 31), dropped) & MAGNITUDE)
    return int32(signed & ~MAGNITUDE), ordinal


@inlined
def _put_tail(stream: Bytes, position: int, magnitude: int, depth: int, dropped: int) -> int:
    """The low bits that a linear ordinal lacks; or, if it is zero, the whole magnitude."""
    if depth <= MANTISSA - dropped:
        return int(put(stream, position, magnitude >> dropped & ((1 << depth) - 1), depth))
    return int(put(stream, position, 2 * magnitude + (magnitude > 0), 32 if magnitude else 1))


@inlined
def _get_tail(
    stream: Bytes, position: int, ordinal: int, floor: int, dropped: int
) -> tuple[int, int]:
    if ordinal:
        depth = MANTISSA + 1 - bit_length(ordinal)
        mantissa = (ordinal << depth | peek(stream, position, depth) << dropped) & (IMPLIED_ONE - 1)
        return (floor - depth) << MANTISSA | mantissa, position + depth
    if peek(stream, position, 1):
        return peek(stream, position + 1, 31), position + 32
    return 0, position + 1
