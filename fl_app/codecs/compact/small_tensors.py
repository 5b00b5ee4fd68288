"""A model's biases and other small tensors, rounded all together in a few NumPy calls.

A tensor that needs more care is left out here, and is then coded by itself like a large one.
"""

import math
from functools import lru_cache
from itertools import compress

import numpy as np
import xxhash

from fl_app._util.seeds import derive_seed
from fl_app.codecs.compact.precision import Precision
from fl_app.codecs.compact.rounding import levels
from fl_app.codecs.fields import FieldReader, FieldWriter, Kind
from fl_app.codecs.layout import Array, Arrays, Layout, Tensor
from fl_app.codecs.reader import require

SMALL = 2**10
# A tensor's head is one of these, or ROUNDED plus the index of its step.
LEFT_OUT, UNCHANGED, ROUNDED = range(3)
# Half octaves, from 2^8 down. float32(1.4142135) times a power of two is the same everywhere.
STEPS = np.ldexp(np.array([1, 1.4142135] * 64, np.float32), 8 - (np.arange(128) + 1) // 2)
# A vector with nothing negative may be a variance, and each of its values must be this many steps.
LEAST_VARIANCE_STEPS = 64


class SmallTensors:
    """A layout's float32 tensors of up to `SMALL` values, one after another."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._is_small = np.array([_is_small(tensor) for tensor in layout.tensors], bool)
        tensors = list(compress(layout.tensors, self._is_small))
        self.names = [name for name, _, _ in tensors]
        self._shapes = [shape for _, _, shape in tensors]
        self._sizes = np.array(list(map(math.prod, self._shapes)), np.int64)
        self._is_vector = self._sizes == [max(shape, default=1) for shape in self._shapes]
        ends = np.cumsum(self._sizes)
        self._starts = ends - self._sizes
        self._slices = list(map(slice, self._starts.tolist(), ends.tolist(), strict=True))

    @staticmethod
    @lru_cache(maxsize=16)
    def of(layout: Layout) -> SmallTensors:
        return SmallTensors(layout)

    def write(
        self, arrays: Arrays, reference: Arrays, precision: Precision, out: FieldWriter
    ) -> Layout:
        """Returns the layout of the tensors that are still to be coded."""
        weights, start = self._joined(arrays), self._joined(reference)
        with np.errstate(all="ignore"):
            change = weights - start
            heads = self._heads(weights, start, change, precision)
        apart = precision.job.exact | precision.job.changes
        if apart or len(reference) < len(arrays):
            heads[[name in apart or name not in reference for name in self.names]] = LEFT_OUT
        out.integers(heads, Kind.COUNT)
        is_rounded, steps = self._steps(heads)
        change = change[is_rounded]
        if precision.avoids_bias:
            seed = derive_seed(str(precision.job.seed), xxhash.xxh3_64_hexdigest(change))
            chance = np.random.default_rng(seed).random(change.size, np.float32)
            out.many_integers(np.floor(change / steps + chance))
        else:
            out.many_integers(levels(change, steps))
        return self._rest(heads)

    def read(self, reference: Arrays, fields: FieldReader) -> tuple[dict[str, Array], Layout]:
        """The small tensors, and the layout of those that are still to be decoded."""
        heads = fields.integers(self._sizes.shape, Kind.COUNT)
        require(heads.max() < ROUNDED + len(STEPS), "a step is too small")
        is_rounded, steps = self._steps(heads)
        weights = self._joined(reference)
        with np.errstate(all="ignore"):
            weights[is_rounded] += fields.many_integers(steps.size).astype(np.float32) * steps
        # `map` keeps Python out of the loop, since there may be thousands.
        parts = map(weights.__getitem__, self._slices)
        tensors = map(np.ndarray.reshape, parts, self._shapes, strict=True)
        return dict(zip(self.names, tensors, strict=True)), self._rest(heads)

    def _rest(self, heads: Array) -> Layout:
        is_left = ~self._is_small
        is_left[self._is_small] = heads == LEFT_OUT
        return Layout.of(self._layout.tensors[place] for place in is_left.nonzero()[0].tolist())

    def _heads(self, weights: Array, start: Array, change: Array, precision: Precision) -> Array:
        energies = self._energies(change)
        strains = np.fmin(energies / self._energies(weights), 1)
        steps = np.sqrt(energies / self._sizes) * precision.small_steps(self._sizes, strains)
        indices = np.rint(2 * np.log2(STEPS[0] / steps))
        heads = np.where((indices >= 0) & (indices < len(STEPS)), ROUNDED + indices, LEFT_OUT)
        least = np.minimum.reduceat(np.minimum(weights, start), self._starts)
        may_be_variance = self._is_vector & (least >= 0)
        # A weight that has just been pruned must arrive as zero.
        is_pruned = np.logical_or.reduceat((weights == 0) & (start != 0), self._starts)
        heads[is_pruned | may_be_variance & (least < LEAST_VARIANCE_STEPS * steps)] = LEFT_OUT
        heads[energies == 0] = UNCHANGED
        return heads.astype(np.int32)

    def _energies(self, joined: Array) -> Array:
        return np.add.reduceat(np.square(joined, dtype=np.float64), self._starts)

    def _steps(self, heads: Array) -> tuple[Array | slice, Array]:
        """Which of the joined values are rounded, and the step of each of those."""
        is_rounded = heads >= ROUNDED
        steps = np.repeat(STEPS[heads[is_rounded] - ROUNDED], self._sizes[is_rounded])
        return slice(None) if is_rounded.all() else np.repeat(is_rounded, self._sizes), steps

    def _joined(self, arrays: Arrays) -> Array:
        """Zeros stand for a tensor that `arrays` lacks."""
        if len(arrays) < len(self._layout.tensors):
            sizes = zip(self.names, self._sizes, strict=True)
            arrays = {name: arrays.get(name, np.zeros(size, np.float32)) for name, size in sizes}
        parts = map(arrays.__getitem__, self.names)
        return np.frombuffer(bytearray().join(parts), np.float32)


def _is_small(tensor: Tensor) -> bool:
    _, dtype, shape = tensor
    return dtype == np.float32 and 0 < math.prod(shape) <= SMALL
