"""The encoder's estimates of weight decay and of how large each error will be."""

import math

import numpy as np
from numpy import float32, int32

from fl_app.codecs.jit import estimator, inlined, kernel
from fl_app.codecs.residual.bits import Ints, zigzag
from fl_app.codecs.residual.intrinsics import as_bits, as_float, bit_length
from fl_app.codecs.residual.lines import line_of, predict, usable
from fl_app.codecs.residual.values import FIRST_LOG_SCALE, LAST_SCALE
from fl_app.codecs.residual.workspace import Workspace

DECAY_PROBES = 12
# A mean error below this many last places is taken for the rounding of repeated decay steps.
ROUNDING_PLACES = 64
# In quarter octaves; makes a symbol's step about the mean error.
STEP_BIAS = 2


@inlined
def quarter_octaves(size: float32) -> int:
    return int(as_bits(size) >> 21)


@estimator
def estimate_decay(lines: int, lanes: int, work: Workspace) -> float32:
    """The slope of change against weight, on the line that follows it most closely."""
    decay, closest = float32(0), 0.5 + 4 / lanes
    for line in range(min(lines, DECAY_PROBES, 1 + lines // 16)):
        values = line_of(work.values, line, lanes, work)
        reference = line_of(work.reference, line, lanes, work)
        both = of_start = of_change = float32(0)
        for i in range(lanes):
            start = as_float(reference[i])
            change = as_float(values[i]) - start
            both += start * change
            of_start += start * start
            of_change += change * change
        if of_start > 0 and of_change > 0:
            slope = both / of_start
            if slope * (both / of_change) > closest and 2.0**-40 <= abs(slope) <= 1:
                decay, closest = slope, float(slope * (both / of_change))
    return decay


@kernel
def differ(values: Ints, reference: Ints) -> bool:
    differences = int32(0)
    for i in range(len(values)):
        differences = int32(differences | values[i] ^ reference[i])
    return bool(differences)


@estimator
def first_scale(values: Ints, reference: Ints, decay: float32, work: Workspace) -> int:
    """A line's scale if it is unchanged or only decayed, else FIRST_LOG_SCALE for now."""
    if values[0] == reference[0] and not differ(values, reference):
        return 0
    if decay == 0:
        return FIRST_LOG_SCALE
    predictions = predict(reference, decay, 0, 0, work)
    places = float32(0)
    for i in range(len(values)):
        places += min(abs(float32(int32(values[i] - predictions[i]))), float32(4096))
    mean = places / len(values)
    return int(1 + bit_length(int(1.5 * mean))) if mean < ROUNDING_PLACES else FIRST_LOG_SCALE


@estimator
def mean_error(values: Ints, reference: Ints, predictions: Ints, work: Workspace) -> float32:
    """The weighted mean error of the values that changed. Leaves each error in `work.sums`."""
    total = count = float32(0)
    for i in range(len(values)):
        changed = float32(values[i] != reference[i])
        error = abs(usable(as_float(values[i]) - as_float(predictions[i]))) * changed
        work.sums[i] = error
        total += error * work.lane_weights[i]
        count += changed
    return total / count


@estimator
def line_scale(values: Ints, reference: Ints, predictions: Ints, work: Workspace) -> int:
    scale = quarter_octaves(mean_error(values, reference, predictions, work)) + STEP_BIAS
    return int(min(max(scale, FIRST_LOG_SCALE), LAST_SCALE))


@estimator
def fit_lanes(lines: int, lanes: int, decay: float32, stride: int, work: Workspace) -> None:
    """Refine each lane's weight, the inverse of its relative error, on every `stride`-th line."""
    totals, counts = work.lane_totals, work.lane_counts
    for i in range(lanes):
        totals[i] = counts[i] = 0
    slot = np.int64(0)
    for line in range(lines):
        if work.line_scales[line] < FIRST_LOG_SCALE:
            continue
        if slot % stride == 0:
            values = line_of(work.values, line, lanes, work)
            reference = line_of(work.reference, line, lanes, work)
            predictions = predict(reference, decay, slot, work.term_counts[slot], work)
            inverse = usable(float32(1) / mean_error(values, reference, predictions, work))
            for i in range(lanes):
                totals[i] += work.sums[i] * inverse
                counts[i] += float32(work.sums[i] > float32(0))
        slot += 1
    for i in range(lanes):
        size = totals[i] / counts[i] if totals[i] > float32(0) else float32(1)
        size = min(max(size, float32(2.0**-30)), float32(2.0**30))
        work.lane_weights[i] = float32(1) / size
        work.lane_scales[i] = quarter_octaves(size) - quarter_octaves(float32(1))


@estimator
def lane_scales_pay(slots: int, lanes: int, work: Workspace) -> bool:
    """Whether the fitted scales save more bits than they take, if errors are Laplacian."""
    sizes, octaves, cost = 0.0, 0.0, 0
    for i in range(lanes):
        sizes += 1 / work.lane_weights[i]
        octaves -= math.log2(work.lane_weights[i])
        cost += 2 * bit_length(zigzag(np.int64(work.lane_scales[i])) + 1) - 1
    return slots * (lanes * math.log2(sizes / lanes) - octaves) > cost


@kernel
def level_lanes(lanes: int, work: Workspace) -> None:
    for i in range(lanes):
        work.lane_weights[i], work.lane_scales[i] = 1, 0
