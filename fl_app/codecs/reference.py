"""The model that both ends hold, matched tensor by tensor to the one being coded."""

import numpy as np
import xxhash

from fl_app.codecs.layout import (
    Array,
    Arrays,
    Layout,
    contiguous,
    hash_contiguous,
    layout_of,
)
from fl_app.codecs.threads import in_background

FLOATS = {"float64", "float32", "float16", "bfloat16"}


class Reference:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = contiguous(arrays)
        self.layout = layout_of(self.arrays)
        # Hashing takes a tenth of the time, so it runs beside the coding.
        self._hashing = in_background(
            lambda: hash_contiguous(self.layout, self.arrays, xxhash.xxh3_128()),
            self.layout.nbytes,
        )

    def digest(self) -> bytes:
        return bytes(self._hashing.result().digest())

    def matched(self, layout: Layout) -> dict[str, Array]:
        """The tensors that `layout` has too, by name and shape, in its dtypes."""
        if layout is self.layout:
            return self.arrays
        matches = {}
        for name, dtype, shape in layout.tensors:
            array = self.arrays.get(name)
            if array is None or array.shape != shape:
                continue
            if array.dtype == dtype:
                matches[name] = array
            elif {array.dtype.name, dtype.name} <= FLOATS:
                matches[name] = _cast(array, dtype)
        return matches


def _cast(array: Array, dtype: np.dtype) -> Array:
    """A cast with one result everywhere: CPUs differ on NaN bits and on flushing subnormals."""
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        wide = np.where(np.abs(wide) > 2.0**-120, wide, 0.0)
        return wide if dtype == np.float64 else wide.astype(np.float32).astype(dtype, copy=False)
