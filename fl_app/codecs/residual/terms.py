"""Choosing the earlier lines that predict each line, by greedy least squares.

Neighbouring pixels, kernel taps and channels get similar gradients, so their columns correlate.
"""

import math

from numpy import float32, int32

from fl_app.codecs.jit import estimator
from fl_app.codecs.residual.bits import Floats
from fl_app.codecs.residual.intrinsics import as_bits
from fl_app.codecs.residual.lines import line_of, pack_factor, unpack_factor
from fl_app.codecs.residual.workspace import MOST_TERMS, WINDOW, Workspace

SAMPLED_LANES = 192
PROBES = 8
# The bits a value that one term must promise, before a whole matrix is searched.
WORTHWHILE_BITS = 0.15
TERM_BITS = 22
# Below this share of a line's energy, what is left is the rounding of factors and sums.
NOISE = float32(2.0**-16)


@estimator
def _correlate(slot: int, lanes: int, work: Workspace) -> None:
    """Set gram[a, WINDOW + b - a] to the weighted product of lines a and b, for one line."""
    weighted, own = work.sums, line_of(work.changes, slot, lanes, work)
    for i in range(lanes):
        weighted[i] = own[i] * work.lane_weights[i] * work.lane_weights[i]
    first = max(slot - WINDOW, 0)
    for other in range(slot, first - 1, -4):
        others = other, max(other - 1, first), max(other - 2, first), max(other - 3, first)
        a = line_of(work.changes, others[0], lanes, work)
        b = line_of(work.changes, others[1], lanes, work)
        c = line_of(work.changes, others[2], lanes, work)
        d = line_of(work.changes, others[3], lanes, work)
        with_a = with_b = with_c = with_d = float32(0)
        for i in range(lanes):
            with_a += weighted[i] * a[i]
            with_b += weighted[i] * b[i]
            with_c += weighted[i] * c[i]
            with_d += weighted[i] * d[i]
        for number, product in enumerate((with_a, with_b, with_c, with_d)):
            lag = slot - others[number]
            work.gram[slot, WINDOW - lag] = work.gram[slot - lag, WINDOW + lag] = product


@estimator
def _energy(slot: int, lanes: int, work: Workspace) -> float32:
    own, total = line_of(work.changes, slot, lanes, work), float32(0)
    for i in range(lanes):
        total += (own[i] * work.lane_weights[i]) * (own[i] * work.lane_weights[i])
    return total


@estimator
def _promises_gain(slots: int, lanes: int, work: Workspace) -> bool:
    bits = 0.0
    for probe in range(PROBES):
        slot = (slots - 1) * (probe + 1) // PROBES
        _correlate(slot, lanes, work)
        best = 0.0
        for lag in range(1, min(slot, WINDOW) + 1):
            product = float(work.gram[slot, WINDOW - lag])
            energies = float(work.gram[slot, WINDOW]) * _energy(slot - lag, lanes, work)
            if energies > 0:
                best = max(best, product * product / energies)
        bits -= 0.5 * math.log2(max(1 - best, float(NOISE)))
    return bits > PROBES * WORTHWHILE_BITS


@estimator
def _fit(slot: int, kept_share: float32, work: Workspace) -> None:
    """Orthogonal least squares on the Gram matrix, while a term shrinks the energy enough."""
    size = min(slot, WINDOW)
    first = slot - size
    products, energies, floors = work.search[-1], work.search[-2], work.search[-3]
    factors: Floats = work.factors[slot]
    own = work.gram[slot, WINDOW - size :]
    for i in range(size):
        products[i] = own[i]
        energies[i] = work.gram[first + i, WINDOW]
        floors[i] = energies[i] * float32(2.0**-10)
    left = work.gram[slot, WINDOW]
    noise, count = left * NOISE, 0
    while count < MOST_TERMS and left > noise:
        # The index rides in the gain's low bits, which makes the search a vectorized maximum.
        winner = int32(0)
        for i in range(size):
            gain = products[i] / energies[i] * products[i]
            marked = int32(as_bits(gain) & ~0xFF | i)
            winner = max(winner, marked if energies[i] > floors[i] else int32(0))
        best = winner & 0xFF
        if winner <= 0xFF:
            break
        inverse = float32(1) / float32(math.sqrt(energies[best]))
        reach = products[best] * inverse
        if not left - reach * reach < left * kept_share:
            break
        basis, row = work.search[count], work.gram[first + best, WINDOW - best :]
        for i in range(size):
            basis[i] = row[i] * inverse
        for term in range(count):
            earlier = work.search[term]
            overlap = earlier[best] * inverse
            for i in range(size):
                basis[i] -= overlap * earlier[i]
        for i in range(size):
            products[i] -= reach * basis[i]
            energies[i] -= basis[i] * basis[i]
        left -= reach * reach
        work.lags[slot, count], factors[count] = size - best, reach
        count += 1
    for term in range(count - 1, -1, -1):
        basis, rest = work.search[term], factors[term]
        for later in range(term + 1, count):
            rest -= factors[later] * basis[size - work.lags[slot, later]]
        factors[term] = unpack_factor(pack_factor(rest / basis[size - work.lags[slot, term]]))
    work.term_counts[slot] = count


@estimator
def choose_terms(slots: int, lanes: int, work: Workspace) -> bool:
    """Fill in the terms of each slot, unless a probe shows that they would not pay."""
    sample = min(lanes, SAMPLED_LANES)
    if not _promises_gain(slots, sample, work):
        return False
    kept_share = float32(2.0 ** (-2 * TERM_BITS / sample))
    for slot in range(slots):
        _correlate(slot, sample, work)
        _fit(slot, kept_share, work)
    return True
