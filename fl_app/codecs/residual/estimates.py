"""The encoder's estimates of weight decay and of how large each error will be."""

import math

import numpy as np
from numpy import float32

from fl_app.codecs.jit import estimator, inlined, kernel
from fl_app.codecs.residual.bits import Ints, zigzag
from fl_app.codecs.residual.intrinsics import as_bits, bit_length
from fl_app.codecs.residual.lines import MAGNITUDE, change_of, usable
from fl_app.codecs.residual.values import FIRST_LOG_SCALE, LAST_SCALE
from fl_app.codecs.residual.vectors import (
    WIDTH,
    Vector,
    as_floats,
    as_ints,
    filled,
    larger,
    load,
    mask_bits,
    places,
    smaller,
    store,
    to_floats,
    total,
    where,
)
from fl_app.codecs.residual.workspace import Workspace

DECAY_PROBES, DECAY_LANES = 12, 512
# A mean error below this many last places is taken for the rounding of repeated decay steps.
ROUNDING_PLACES = 64
# Lane scales are fitted on about this many lines.
SAMPLED_LINES = 64
# Neighbours in a row are alike if the square of their correlation is above this.
ALIKE = 0.15


@inlined
def _size(numbers: Vector) -> Vector:
    return as_floats(as_ints(usable(numbers)) & MAGNITUDE)


@estimator
def are_neighbours_alike(
    values: Ints, reference: Ints, rows: int, columns: int, work: Workspace
) -> bool:
    """Whether a value's change says much about the next in its row, as with pixels."""
    products = energies = filled(0.0)
    for start in work.row_starts[: min(rows, 4)]:
        for i in range(start, start + columns - WIDTH, WIDTH):
            change = change_of(load(values, i), load(reference, i), float32(0))
            products += change * change_of(load(values, i + 1), load(reference, i + 1), float32(0))
            energies += change * change
    return bool((total(products) / total(energies)) ** 2 > ALIKE + 4 / columns)


@estimator
def estimate_decay(work: Workspace) -> float32:
    """The slope of change against weight, on the line that follows it most closely."""
    lanes = min(work.lanes, DECAY_LANES)
    decay, closest = float32(0), 0.5 + 4 / lanes
    for start in work.line_starts[: min(work.lines, DECAY_PROBES, 1 + work.lines // 16)]:
        both = of_start = of_change = filled(0.0)
        for i in range(start, start + lanes, WIDTH):
            held = as_floats(load(work.reference, i))
            change = as_floats(load(work.values, i)) - held
            both += held * change
            of_start += held * held
            of_change += change * change
        slope = total(both) / total(of_start)
        closeness = slope * (total(both) / total(of_change))
        if closeness > closest and 2.0**-40 <= abs(slope) <= 1:
            decay, closest = slope, closeness
    return decay


@estimator
def first_scale(start: int, work: Workspace) -> int:
    """A line's scale if it is unchanged or only decayed, else FIRST_LOG_SCALE for now."""
    for i in range(start, start + work.lanes, WIDTH):
        if mask_bits(load(work.values, i) != load(work.reference, i)):
            break
    else:
        return 0
    if work.decay == 0:
        return FIRST_LOG_SCALE
    distance = 0.0
    for i in range(start, start + work.lanes, WIDTH):
        held = as_floats(load(work.reference, i))
        error = to_floats(load(work.values, i) - as_ints(held + work.decay * held))
        distance += total(smaller(_size(error), 4096))
        if distance >= ROUNDING_PLACES * work.lanes:
            return FIRST_LOG_SCALE
    return int(1 + bit_length(int(1.5 * distance / work.lanes)))


@estimator
def line_scale(start: int, predictions: int, work: Workspace) -> int:
    """From the weighted mean error of the values that changed."""
    errors, count = filled(0.0), filled(0)
    for i in range(0, work.lanes, WIDTH):
        value = load(work.values, start + i)
        is_changed = value != load(work.reference, start + i)
        error = _size(as_floats(value) - as_floats(load(work.reference, predictions + i)))
        errors += where(is_changed, error, 0) * load(work.lane_weights, i)
        count -= is_changed
    # A float's top bits are its logarithm, here in quarter octaves.
    scale = as_bits(total(errors) / total(to_floats(count))) >> 21
    return int(min(max(scale, FIRST_LOG_SCALE), LAST_SCALE))


@estimator
def _find_errors(slot: int, lanes: int, work: Workspace) -> float32:
    """Leave the size of each of a slot's errors in `work.errors`, and return their mean."""
    start, errors, count = work.slot_starts[slot], filled(0.0), filled(0)
    for i in range(0, lanes, WIDTH):
        value, held = load(work.values, start + i), load(work.reference, start + i)
        error = change_of(value, held, work.decay)
        for term in range(work.term_counts[slot]):
            at = work.slot_starts[slot - work.lags[slot, term]] + i
            change = change_of(load(work.values, at), load(work.reference, at), work.decay)
            error -= work.factors[slot, term] * change
        error = where(value != held, _size(error), 0)
        store(work.errors, i, error)
        errors += error * load(work.lane_weights, i)
        count -= value != held
    mean: float32 = total(errors) / total(to_floats(count))
    return mean


@estimator
def fit_lanes(slots: int, lanes: int, work: Workspace) -> None:
    """Refine the first lanes' weights, which are the inverses of their relative errors."""
    for i in range(0, lanes, WIDTH):
        store(work.lane_totals, i, filled(0.0))
        store(work.lane_counts, i, filled(0.0))
    # Odd, so that it does not always land on the same kernel tap.
    for slot in range(0, slots, slots // SAMPLED_LINES | 1):
        inverse = usable(filled(1 / _find_errors(slot, lanes, work)))
        for i in range(0, lanes, WIDTH):
            errors = load(work.errors, i)
            store(work.lane_totals, i, load(work.lane_totals, i) + errors * inverse)
            store(work.lane_counts, i, load(work.lane_counts, i) - to_floats(errors > 0))
    for i in range(0, lanes, WIDTH):
        totals = load(work.lane_totals, i)
        size = where(totals > 0, totals / load(work.lane_counts, i), 1)
        size = smaller(larger(size, 2.0**-30), 2.0**30)
        store(work.lane_weights, i, where(places() < work.lanes - i, 1 / size, 0))
        store(work.lane_scales, i, (as_ints(size) >> 21) - 4 * 127)


@estimator
def lane_scales_pay(slots: int, lanes: int, work: Workspace) -> bool:
    """Whether the first lanes' scales save more bits than they take, if errors are Laplacian."""
    sizes, octaves, cost = 0.0, 0.0, 0
    for i in range(lanes):
        sizes += 1 / work.lane_weights[i]
        # A scale is a logarithm that is rounded down, by this much on average.
        octaves += work.lane_scales[i] / 4 + 0.18
        cost += 2 * bit_length(zigzag(np.int64(work.lane_scales[i])) + 1) - 1
    return slots * (lanes * math.log2(sizes / lanes) - octaves) > cost


@kernel
def level_lanes(work: Workspace) -> None:
    for i in range(0, work.lanes, WIDTH):
        store(work.lane_weights, i, filled(1.0))
        store(work.lane_scales, i, filled(0))
