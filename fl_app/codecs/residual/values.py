"""One line of float32 values against their predictions: a small symbol and raw bits each.

Values travel as their bit patterns. docs/format.md defines the terms used here.
"""

from fl_app.codecs.jit import inlined, kernel
from fl_app.codecs.residual.bits import Ints
from fl_app.codecs.residual.fields import put_fields, take_fields
from fl_app.codecs.residual.lines import MAGNITUDE, change_of
from fl_app.codecs.residual.symbols import UNCHANGED, WHOLE, ZERO
from fl_app.codecs.residual.vectors import (
    WIDTH,
    Vector,
    as_floats,
    as_ints,
    larger,
    load,
    mask_bits,
    places,
    shift_right,
    smaller,
    store,
    to_floats,
    to_ints,
    where,
)
from fl_app.codecs.residual.workspace import Workspace

MANTISSA = 23
IMPLIED_ONE = 1 << MANTISSA
# Added to a float's bits, this makes the floor's power of two the number IMPLIED_ONE.
TO_ORDINAL = (126 + MANTISSA) << MANTISSA
# A line's scale: 0 if nothing changed, 1 + a fixed width, or a logarithm in quarter octaves.
FIRST_LOG_SCALE = 25
LAST_SCALE = 1023
# The values of a line that has no changes to keep.
NOWHERE = -1

type Rules = tuple[int, int, int, int, int]


@inlined
def _rules(scale: int, dropped: int) -> Rules:
    """A line's constants, such that both kinds of scale take the same path without a branch."""
    if scale < FIRST_LOG_SCALE:
        return 0, MANTISSA, 0, scale - 1, dropped
    return scale, 253, MANTISSA - dropped, 0, dropped


@inlined
def _ordinal(raised: Vector) -> Vector:
    """A magnitude's place among the floats, from its bits less the base. Linear below the floor."""
    linear = to_ints(as_floats(larger(smaller(raised, IMPLIED_ONE) + TO_ORDINAL, 0)))
    return larger(raised, linear)


@inlined
def _expect(prediction: Vector, lane_scales: Vector, rules: Rules) -> tuple[Vector, Vector, Vector]:
    """The base, the prediction's signed ordinal, and the width of the raw field."""
    scale, highest_base, widest, narrowest, dropped = rules
    base = smaller(larger((lane_scales + scale) >> 2, MANTISSA), highest_base) << MANTISSA
    ordinal = _ordinal((prediction & MAGNITUDE) - base)
    centre = (ordinal + (1 << dropped >> 1)) >> dropped ^ prediction >> 31
    width = larger(smaller(widest + 1 - (ordinal >> MANTISSA), widest), narrowest)
    return base, centre, width


@kernel
def put_line(start: int, predictions: int, changes: int, scale: int, work: Workspace) -> None:
    """Code the line at `start`, and keep its changes at `changes` for the terms of later lines."""
    dropped, decay, rules = work.dropped, work.decay, _rules(scale, work.dropped)
    first_symbol, count = work.symbol_count, work.field_count
    for i in range(0, work.lanes, WIDTH):
        value, held = load(work.values, start + i), load(work.reference, start + i)
        prediction = load(work.reference, predictions + i)
        base, centre, width = _expect(prediction, load(work.lane_scales, i), rules)
        raised = (value & MAGNITUDE) - base
        ordinal = _ordinal(raised) >> dropped
        error = (ordinal ^ value >> 31) - centre
        folded = error << 1 ^ error >> 31
        symbol, is_changed = shift_right(folded, width), value != held
        is_far, is_low = (symbol < 0) | (symbol >= WHOLE), raised < IMPLIED_ONE
        if mask_bits(is_changed & (is_far | is_low)):
            is_whole = is_far | (ordinal == 0)
            is_zero = (value & MAGNITUDE) == 0
            symbol = where(is_zero, ZERO, where(is_whole, WHOLE, symbol))
            count = put_fields(work, count, folded, where(is_whole, 0, width) & is_changed)
            depth = larger(1 - (raised >> MANTISSA), 0)
            width = where(is_zero, 1, where(is_whole, 32 - dropped, depth))
            folded = where(is_zero, value >> 31, value >> dropped)
        count = put_fields(work, count, folded, width & is_changed)
        store(work.symbols, first_symbol + i, where(is_changed, symbol, UNCHANGED))
        if changes != NOWHERE:
            store(work.changes, changes + i, change_of(value, held, decay))
    work.symbol_count, work.field_count = first_symbol + work.lanes, count


@kernel
def take_line(
    words: Ints, start: int, predictions: int, changes: int, scale: int, work: Workspace
) -> None:
    dropped, decay, rules = work.dropped, work.decay, _rules(scale, work.dropped)
    first_symbol, lanes = work.symbol_count, work.lanes
    buffers = load(work.held_bits, 0), load(work.held_counts, 0), work.word_count
    for i in range(0, lanes, WIDTH):
        held, prediction = load(work.reference, start + i), load(work.reference, predictions + i)
        base, centre, width = _expect(prediction, load(work.lane_scales, i), rules)
        symbol = where(places() < lanes - i, load(work.symbols, first_symbol + i), UNCHANGED)
        is_near, is_changed = symbol < WHOLE, symbol != UNCHANGED
        field, buffers = take_fields(words, buffers, width & is_near)
        folded = symbol << width | field
        signed = centre + (shift_right(folded, 1) ^ (0 - (folded & 1)))
        sign, ordinal = signed >> 31 << 31, (signed ^ signed >> 31) << dropped & MAGNITUDE
        value, is_low = sign | ordinal + base, ordinal < IMPLIED_ONE
        if mask_bits(where(is_near, is_low, is_changed)):
            raised = as_ints(to_floats(ordinal)) - TO_ORDINAL
            depth = smaller(1 - (raised >> MANTISSA), MANTISSA) & is_low
            width = where(is_near, depth, where(symbol == ZERO, 1, 32 - dropped) & is_changed)
            field, buffers = take_fields(words, buffers, width)
            value = where(is_low, sign | raised + base | field << dropped, value)
            value = where(is_near, value, field << (32 - width))
        value = where(is_changed, value, held)
        store(work.values, start + i, value)
        if changes != NOWHERE:
            store(work.changes, changes + i, change_of(value, held, decay))
    store(work.held_bits, 0, buffers[0])
    store(work.held_counts, 0, buffers[1])
    work.symbol_count, work.word_count = first_symbol + lanes, buffers[2]
