"""One tensor's update: the rows and columns that changed, the factors, and a sketch of the rest."""

import math
from functools import lru_cache

import numpy as np

from fl_app._util.seeds import derive_seed
from fl_app.codecs.compact.directions import find_factors
from fl_app.codecs.compact.factors import MOST_RANK, Factors, read_factors, write_factors
from fl_app.codecs.compact.precision import Precision
from fl_app.codecs.compact.sketch import LARGEST_KEY, add_sketch, write_sketch
from fl_app.codecs.fields import FieldReader, FieldWriter
from fl_app.codecs.layout import Array
from fl_app.codecs.lossy.lossy_codec import Shape
from fl_app.codecs.lossy.update import Update
from fl_app.codecs.reader import require

# A group of factors of this rank or more is followed by another, which codes what it has left.
FOLLOWED_RANK, MOST_GROUPS = 28, 4
# The weights' power only steers a choice, so a sample of about this many will do.
WEIGHT_SAMPLE = 2**11


@lru_cache(maxsize=1024)
def matrix_shape(shape: Shape) -> tuple[int, int]:
    """The squarest split of the axes, whichever order a framework keeps them in."""
    size = math.prod(shape)
    heights = (math.prod(shape[:axis]) for axis in range(len(shape) + 1))
    rows = min(heights, key=lambda height: height + size // height)
    return rows, size // rows


def write_matrix(update: Update, precision: Precision, out: FieldWriter) -> None:
    shape = update.values.shape
    matrix = update.values.reshape(matrix_shape(shape))
    is_vector = len(matrix) == 1
    if is_vector:
        columns, energy = matrix.size, _energy(matrix)
    else:
        matrix, columns, energy = _without_idle_rows(matrix, out)
    size = len(matrix) * columns
    power = energy / size
    strain = power / max(_weights_power(update), power)
    last = None
    if not is_vector:
        step = precision.step(size, power, strain)
        last, removed = _write_groups(matrix, shape, columns, step, out)
        energy -= removed
    # The last product is needed only for a sketch, and most downloads have none.
    if last and (precision.avoids_bias or precision.share(size, power, strain, energy / size)):
        matrix -= last.product(_is_tall(matrix.shape))
        energy = _energy(matrix)
    share = precision.share(size, power, strain, energy / size)
    # What lands in idle columns is dropped, and their share of the sketch's noise with it.
    share *= size / (size + (matrix.size - size) * (1 - share))
    # Taken from the values too, so that each update has its own basis even without a seed.
    key = derive_seed(str(update.job.seed), power.hex()) & LARGEST_KEY if share else 0
    write_sketch(matrix.ravel(), share, precision.avoids_bias, key, out)


def read_matrix(shape: Shape, fields: FieldReader) -> Array:
    rows, columns = matrix_shape(shape)
    if rows == 1:
        add_sketch(vector := np.zeros(columns, np.float32), fields)
        return vector.reshape(shape)
    is_idle_row, is_idle_column = fields.mask(rows), fields.mask(columns)
    active_rows = rows - int(np.count_nonzero(is_idle_row))
    require(active_rows > 0, "every row of a changed tensor is idle")
    matrix = _read_groups(active_rows, columns, fields)
    add_sketch(matrix.ravel(), fields)
    if np.count_nonzero(is_idle_column):
        np.copyto(matrix, 0, where=is_idle_column)
    if active_rows == rows:
        return matrix.reshape(shape)
    whole = np.zeros((rows, columns), np.float32)
    whole[~is_idle_row] = matrix
    return whole.reshape(shape)


def _is_tall(shape: Shape) -> bool:
    """Such a matrix is transposed, since the right factor is the one that is coded best."""
    return shape[0] > 2 * shape[1]


def _without_idle_rows(matrix: Array, out: FieldWriter) -> tuple[Array, int, float]:
    """Rows and columns that did not change, such as unused embeddings, must get no noise.

    Returns the other rows, how many columns changed, and the energy. Idle columns stay in place,
    since patches need them.
    """
    from fl_app.codecs.compact.kernels.lines import find_idle

    is_idle_row, is_idle_column = (np.empty(length, bool) for length in matrix.shape)
    energy = find_idle(matrix, is_idle_row, is_idle_column)
    out.mask(is_idle_row)
    out.mask(is_idle_column)
    if np.count_nonzero(is_idle_row):
        matrix = matrix[~is_idle_row]
    return matrix, matrix.shape[1] - int(np.count_nonzero(is_idle_column)), energy


def _write_groups(
    matrix: Array, shape: Shape, columns: int, step: float, out: FieldWriter
) -> tuple[Factors | None, float]:
    """Write groups of factors, and subtract all but the last from `matrix`.

    Returns the last group, and about how much energy they all remove. `columns` have changed.
    """
    entries, is_tall = len(matrix) + columns, _is_tall(matrix.shape)
    wide, shape = (matrix.T, matrix.T.shape) if is_tall else (matrix, shape)
    # Past this rank, the factors would have more entries than the matrix.
    rank_left = math.ceil(len(matrix) * columns / entries)
    factors, total = None, 0.0
    for _ in range(MOST_GROUPS):
        if factors:
            matrix -= factors.product(is_tall)
        factors, removed = find_factors(wide, shape, step, rank_left, entries)
        write_factors(factors, out)
        total += removed
        if not _is_followed(factors):
            break
        rank_left = max(rank_left - MOST_RANK, 0)
    return factors, total


def _read_groups(rows: int, columns: int, fields: FieldReader) -> Array:
    is_tall = _is_tall((rows, columns))
    wide_shape = (columns, rows) if is_tall else (rows, columns)
    factors = read_factors(*wide_shape, fields)
    matrix = factors.product(is_tall) if factors else np.zeros((rows, columns), np.float32)
    for _ in range(MOST_GROUPS - 1):
        factors = read_factors(*wide_shape, fields) if _is_followed(factors) else None
        if factors:
            matrix += factors.product(is_tall)
    return matrix


def _is_followed(factors: Factors | None) -> bool:
    return factors is not None and len(factors.left) >= FOLLOWED_RANK


def _energy(matrix: Array) -> float:
    return float(np.vdot(matrix, matrix))


def _weights_power(update: Update) -> float:
    weights = update.weights.ravel()
    with np.errstate(over="ignore"):
        sample = weights[:: weights.size // WEIGHT_SAMPLE | 1].astype(np.float64) / update.unit
        # Strain must stay above zero, however small the update.
        return min(float(sample @ sample) / sample.size, 2.0**200)
