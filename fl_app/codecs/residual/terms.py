"""Choosing the earlier lines that predict each line, by greedy least squares.

Neighbouring pixels, kernel taps and channels get similar gradients, so their columns correlate.
A *row* is a slot plus WINDOW, since the arrays for this search start with that many zero lines.
"""

import math

from numpy import float32

from fl_app.codecs.jit import estimator, inlined
from fl_app.codecs.residual.intrinsics import as_float
from fl_app.codecs.residual.lines import change_of, pack_factor, unpack_factor
from fl_app.codecs.residual.vectors import (
    WIDTH,
    as_ints,
    filled,
    larger,
    largest,
    load,
    places,
    store,
    total,
)
from fl_app.codecs.residual.workspace import MOST_TERMS, SAMPLED_LANES, WINDOW, Workspace

PROBES = 8
# The bits a value that one term must promise, before a whole matrix is searched.
WORTHWHILE_BITS = 0.15
TERM_BITS = 22
# Below this share of a line's energy, what is left is the rounding of factors and sums.
NOISE = float32(2.0**-16)
# In `work.search`, each term's basis vector is followed by what is left of these two.
PRODUCTS, ENERGIES = MOST_TERMS * WINDOW, (MOST_TERMS + 1) * WINDOW


@inlined
def _gram_index(row: int, other: int) -> int:
    """Where the weighted product of two lines is kept."""
    return row * 2 * WINDOW + WINDOW + other


@estimator
def _take_sample(slot: int, lanes: int, work: Workspace) -> None:
    start, row, energy = work.slot_starts[slot], slot + WINDOW, filled(0.0)
    for i in range(0, lanes, WIDTH):
        change = change_of(
            load(work.values, start + i), load(work.reference, start + i), work.decay
        )
        weighted = change * load(work.lane_weights, i)
        store(work.samples, row * SAMPLED_LANES + i, weighted)
        energy += weighted * weighted
    work.energies[row] = work.gram[_gram_index(row, row)] = total(energy)


@estimator
def _correlate(row: int, lanes: int, work: Workspace) -> None:
    """Find the products of a line with those before it."""
    samples, gap = work.samples, SAMPLED_LANES
    for first in range(row - WINDOW, row, 8):
        # Eight sums at once keep the processor's multipliers busy.
        a = b = c = d = e = f = g = h = filled(0.0)
        for i in range(0, lanes, WIDTH):
            own, at = load(samples, row * gap + i), first * gap + i
            a, b = a + own * load(samples, at), b + own * load(samples, at + gap)
            c, d = c + own * load(samples, at + 2 * gap), d + own * load(samples, at + 3 * gap)
            e, f = e + own * load(samples, at + 4 * gap), f + own * load(samples, at + 5 * gap)
            g, h = g + own * load(samples, at + 6 * gap), h + own * load(samples, at + 7 * gap)
        sums = total(a), total(b), total(c), total(d), total(e), total(f), total(g), total(h)
        for number in range(8):
            work.gram[_gram_index(row, first + number)] = sums[number]
            work.gram[_gram_index(first + number, row)] = sums[number]


@estimator
def _start_search(row: int, work: Workspace) -> None:
    for i in range(0, WINDOW, WIDTH):
        store(work.search, PRODUCTS + i, load(work.gram, _gram_index(row, row - WINDOW + i)))
        store(work.search, ENERGIES + i, load(work.energies, row - WINDOW + i))


@estimator
def _best_term(row: int, work: Workspace) -> tuple[int, float32]:
    """The place in the window of the line that would remove the most energy, and that energy."""
    # The place rides in the gain's low bits, which makes the search a maximum of integers.
    winners = filled(0)
    for i in range(0, WINDOW, WIDTH):
        products, energies = load(work.search, PRODUCTS + i), load(work.search, ENERGIES + i)
        is_new = energies > load(work.energies, row - WINDOW + i) * 2.0**-10
        marked = as_ints(products / energies * products) & -WINDOW | places() + i
        winners = larger(winners, marked & is_new)
    winner = largest(winners)
    return winner & (WINDOW - 1), as_float(winner & -WINDOW)


@estimator
def _promises_gain(slots: int, lanes: int, work: Workspace) -> bool:
    bits = 0.0
    for probe in range(PROBES):
        row = WINDOW + (slots - 1) * (probe + 1) // PROBES
        _correlate(row, lanes, work)
        _start_search(row, work)
        share = _best_term(row, work)[1] / work.energies[row]
        if share > 0:
            bits -= 0.5 * math.log2(max(1 - share, float(NOISE)))
    return bits > PROBES * WORTHWHILE_BITS


@estimator
def _fit(slot: int, least_share: float32, work: Workspace) -> None:
    """Orthogonal least squares on the Gram matrix, while a term shrinks the energy enough."""
    row, search, factors = slot + WINDOW, work.search, work.factors[slot]
    _start_search(row, work)
    left, count = work.energies[row], 0
    while count < MOST_TERMS and left > work.energies[row] * NOISE:
        best, gain = _best_term(row, work)
        if not gain > left * least_share:
            break
        inverse = float32(1) / float32(math.sqrt(search[ENERGIES + best]))
        reach = search[PRODUCTS + best] * inverse
        for i in range(0, WINDOW, WIDTH):
            basis = load(work.gram, _gram_index(slot + best, slot + i))
            for earlier in range(0, count * WINDOW, WINDOW):
                basis -= search[earlier + best] * load(search, earlier + i)
            basis *= inverse
            store(search, count * WINDOW + i, basis)
            store(search, PRODUCTS + i, load(search, PRODUCTS + i) - reach * basis)
            store(search, ENERGIES + i, load(search, ENERGIES + i) - basis * basis)
        left -= gain
        work.lags[slot, count], factors[count] = WINDOW - best, reach
        count += 1
    for term in range(count - 1, -1, -1):
        end, rest = (term + 1) * WINDOW, factors[term]
        for later in range(term + 1, count):
            rest -= factors[later] * search[end - work.lags[slot, later]]
        factors[term] = unpack_factor(pack_factor(rest / search[end - work.lags[slot, term]]))
    work.term_counts[slot] = count


@estimator
def choose_terms(slots: int, lanes: int, work: Workspace) -> bool:
    """Fill in each slot's terms from the first lanes, unless a probe shows that they won't pay."""
    for slot in range(slots):
        _take_sample(slot, lanes, work)
    if not _promises_gain(slots, lanes, work):
        return False
    for slot in range(slots):
        _correlate(slot + WINDOW, lanes, work)
    least_share = float32(1 - 2.0 ** (-2 * TERM_BITS / lanes))
    for slot in range(slots):
        _fit(slot, least_share, work)
    return True
