"""One line of float32 values against their predictions: a small symbol and raw bits each.

Values travel as their bit patterns. docs/format.md defines the terms used here. A line takes
several short loops, since a processor overlaps their turns better than those of one long loop.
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


@inlined
def _ordinal(raised: Vector) -> Vector:
    """A magnitude's place among the floats, from its bits less the base. Linear below the floor."""
    linear = to_ints(as_floats(larger(smaller(raised, IMPLIED_ONE) + TO_ORDINAL, 0)))
    return larger(raised, linear)


@kernel
def _expect(predictions: int, scale: int, work: Workspace) -> None:
    """Find each lane's base, its prediction's signed ordinal, and the width of its field."""
    dropped = work.dropped
    # With these, both kinds of scale take the same path.
    if scale < FIRST_LOG_SCALE:
        highest_base, widest, narrowest = MANTISSA, 0, scale - 1
    else:
        highest_base, widest, narrowest = 253, MANTISSA - dropped, 0
    for i in range(0, work.lanes, WIDTH):
        prediction, exponent = load(work.reference, predictions + i), load(work.lane_scales, i)
        base = smaller(larger((exponent + scale) >> 2, MANTISSA), highest_base) << MANTISSA
        ordinal = _ordinal((prediction & MAGNITUDE) - base)
        width = larger(smaller(widest + 1 - (ordinal >> MANTISSA), widest), narrowest)
        store(work.bases, i, base)
        store(work.centres, i, (ordinal + (1 << dropped >> 1)) >> dropped ^ prediction >> 31)
        store(work.lane_widths, i, width)


@kernel
def put_line(start: int, predictions: int, changes: int, scale: int, work: Workspace) -> None:
    """Code the line at `start`, and keep its changes at `changes` for the terms of later lines."""
    _expect(predictions, scale, work)
    dropped, decay = work.dropped, work.decay
    first_symbol, first_field = work.symbol_count, work.field_count
    tails = first_field + (work.lanes + WIDTH - 1) // WIDTH * WIDTH
    for i in range(0, work.lanes, WIDTH):
        value, held = load(work.values, start + i), load(work.reference, start + i)
        raised, width = (value & MAGNITUDE) - load(work.bases, i), load(work.lane_widths, i)
        ordinal = _ordinal(raised) >> dropped
        error = (ordinal ^ value >> 31) - load(work.centres, i)
        folded = error << 1 ^ error >> 31
        symbol, is_changed = shift_right(folded, width), value != held
        is_far = (symbol < 0) | (symbol >= WHOLE)
        if mask_bits(is_changed & (is_far | (raised < IMPLIED_ONE))):
            is_whole, is_zero = is_far | (ordinal == 0), (value & MAGNITUDE) == 0
            symbol = where(is_zero, ZERO, where(is_whole, WHOLE, symbol))
            width = where(is_whole, 0, width)
            depth = larger(1 - (raised >> MANTISSA), 0)
            tail_width = where(is_zero, 1, where(is_whole, 32 - dropped, depth)) & is_changed
            put_fields(work, tails, where(is_zero, value >> 31, value >> dropped), tail_width)
            tails += WIDTH
        put_fields(work, first_field + i, folded, width & is_changed)
        store(work.symbols, first_symbol + i, where(is_changed, symbol, UNCHANGED))
        if changes != NOWHERE:
            store(work.changes, changes + i, change_of(value, held, decay))
    work.symbol_count, work.field_count = first_symbol + work.lanes, tails


@kernel
def take_line(
    words: Ints, start: int, predictions: int, changes: int, scale: int, work: Workspace
) -> None:
    _expect(predictions, scale, work)
    dropped, decay, first_symbol, lanes = work.dropped, work.decay, work.symbol_count, work.lanes
    buffers = load(work.held_bits, 0), load(work.held_counts, 0), work.word_count
    for i in range(0, lanes, WIDTH):
        symbol = where(places() < lanes - i, load(work.symbols, first_symbol + i), UNCHANGED)
        width = load(work.lane_widths, i)
        field, buffers = take_fields(words, buffers, width & (symbol < WHOLE))
        store(work.fields, i, symbol << width | field)
        store(work.lane_symbols, i, symbol)
    for i in range(0, lanes, WIDTH):
        folded, symbol, base = load(work.fields, i), load(work.lane_symbols, i), load(work.bases, i)
        is_near, is_changed = symbol < WHOLE, symbol != UNCHANGED
        signed = load(work.centres, i) + (shift_right(folded, 1) ^ (0 - (folded & 1)))
        sign, ordinal = signed >> 31 << 31, (signed ^ signed >> 31) << dropped & MAGNITUDE
        value, is_low = sign | ordinal + base, ordinal < IMPLIED_ONE
        if mask_bits(where(is_near, is_low, is_changed)):
            raised = as_ints(to_floats(ordinal)) - TO_ORDINAL
            depth = smaller(1 - (raised >> MANTISSA), MANTISSA) & is_low
            width = where(is_near, depth, where(symbol == ZERO, 1, 32 - dropped) & is_changed)
            tail, buffers = take_fields(words, buffers, width)
            value = where(is_low, sign | raised + base | tail << dropped, value)
            value = where(is_near, value, tail << (32 - width))
        held = load(work.reference, start + i)
        value = where(is_changed, value, held)
        store(work.values, start + i, value)
        if changes != NOWHERE:
            store(work.changes, changes + i, change_of(value, held, decay))
    store(work.held_bits, 0, buffers[0])
    store(work.held_counts, 0, buffers[1])
    work.symbol_count, work.word_count = first_symbol + lanes, buffers[2]
