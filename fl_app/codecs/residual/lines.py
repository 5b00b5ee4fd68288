"""What encoder and decoder do alike: laying a matrix out as lines, and predicting a line."""

import numpy as np
from numpy import float32

from fl_app.codecs.jit import inlined, kernel, macro
from fl_app.codecs.residual.bits import Floats, Ints, Table
from fl_app.codecs.residual.intrinsics import SQUARE, as_bits, as_float, transpose_square
from fl_app.codecs.residual.workspace import LINE_PADDING, Workspace

# A term's factor is a sign, 4 bits of exponent from 2**-12, and 7 of mantissa.
FACTOR_BITS = 12
LEAST_FACTOR = (127 - 12) << 7


@macro
def line_of(matrix: Ints, index: int, lanes: int, work: Workspace) -> Ints:
    return matrix[work.line_starts[index] :][:lanes]


@kernel
def lay_out(lines: int, lanes: int, work: Workspace) -> None:
    # Padded, or lines a power of two apart would compete for the same cache sets.
    for line in range(lines):
        work.line_starts[line] = line * (lanes + LINE_PADDING)


@inlined
def list_rows(first: int, stride: int, starts: Table) -> None:
    for i in range(len(starts)):
        starts[i] = first + i * stride


@kernel
def copy(source: Ints, target: Ints) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def transpose(source: Ints, starts: Table, target: Ints, places: Table) -> None:
    """Set target[places[j] + i] to source[starts[i] + j]."""
    rows, columns = len(starts), len(places)
    is_dense = starts[-1] - starts[0] == rows - 1 and places[-1] - places[0] == columns - 1
    if is_dense and min(rows, columns) == 1:
        copy(source[starts[0] :], target[places[0] :][: rows * columns])
        return
    if min(rows, columns) < SQUARE:
        for j in range(columns):
            for i in range(rows):
                target[places[j] + i] = source[starts[i] + j]
        return
    for row in range(0, rows, SQUARE):
        i = min(row, rows - SQUARE)  # The last squares overlap those before them.
        for column in range(0, columns, SQUARE):
            j = min(column, columns - SQUARE)
            transpose_square(source, starts[i:], j, target, places[j:], i)


@inlined
def usable(number: float32) -> float32:
    """Zero in place of NaN and extremes: CPUs disagree on NaN bits and on subnormals."""
    size = abs(number)
    return number if (size >= float32(2.0**-60)) & (size <= float32(2.0**60)) else float32(0)


@kernel
def find_changes(values: Ints, reference: Ints, decay: float32, changes: Floats) -> None:
    """How far each value moved, apart from weight decay."""
    for i in range(len(values)):
        start = as_float(reference[i])
        changes[i] = usable(as_float(values[i]) - start - decay * start)


@macro
def predict(reference: Ints, decay: float32, slot: int, terms: int, work: Workspace) -> Ints:
    """Lines with a logarithmic scale have a `slot` in `work.changes`, by which lags count."""
    is_trivial = (terms == 0) & (decay == 0)
    if not is_trivial:
        _combine(reference, decay, np.int64(slot), np.int64(terms), work)
    return reference if is_trivial else work.predictions[: len(reference)]


@kernel
def _combine(reference: Ints, decay: float32, slot: int, terms: int, work: Workspace) -> None:
    lanes, sums = len(reference), work.sums
    for i in range(lanes):
        sums[i] = decay * as_float(reference[i])
    # Two terms to a pass, which halves the loads and stores of the sums.
    for term in range(0, terms, 2):
        other = min(term + 1, terms - 1)
        first = line_of(work.changes, slot - work.lags[slot, term], lanes, work)
        second = line_of(work.changes, slot - work.lags[slot, other], lanes, work)
        a, b = work.factors[slot, term], work.factors[slot, other] * float32(other != term)
        for i in range(lanes):
            sums[i] = sums[i] + a * first[i] + b * second[i]
    for i in range(lanes):
        step, start = usable(sums[i]), reference[i]
        work.predictions[i] = as_bits(as_float(start) + step) if step != float32(0) else start


@inlined
def pack_factor(factor: float32) -> int:
    bits = as_bits(factor)
    rounded = (((bits & 0x7FFFFFFF) + 0x8000) >> 16) - LEAST_FACTOR
    return int((bits < 0) << 11 | min(max(rounded, 0), 0x7FF))


@inlined
def unpack_factor(code: int) -> float32:
    factor: float32 = as_float((code >> 11) << 31 | ((code & 0x7FF) + LEAST_FACTOR) << 16)
    return factor
