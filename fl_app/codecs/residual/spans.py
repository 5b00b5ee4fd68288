"""A block as the kernels take it: float32 bits in flat memory, and the distance between rows."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fl_app.codecs.layout import Array
from fl_app.codecs.residual import halves
from fl_app.codecs.residual.workspace import workspace


def row_stride(block: Array) -> int:
    """The distance between rows of `bits_of(block)`, or 0 if its matrices lie end to end."""
    if block.ndim == 1 or block.shape[1] == 1:
        return 0
    return _stride(block) if block.itemsize == 4 else block.shape[1]


def bits_of(block: Array, is_reference: bool = False) -> Array:
    """For reading. 16-bit floats are widened into this thread's workspace."""
    if block.itemsize == 4:
        return _span(block, writeable=False)
    wide = workspace()["wide_reference" if is_reference else "wide_values"][: block.size]
    halves.widen(_span(block, writeable=False), *_rows_of_halves(block), wide)
    wide.flags.writeable = False
    return np.asarray(wide)


@contextmanager
def bits_to_fill(block: Array) -> Iterator[Array]:
    """What is written to this array ends up in `block`."""
    if block.itemsize == 4:
        yield _span(block, writeable=True)
    else:
        yield (wide := workspace()["wide_values"][: block.size])
        halves.narrow(wide, *_rows_of_halves(block), _span(block, writeable=True))


def _rows_of_halves(block: Array) -> tuple[int, int, bool]:
    is_bfloat16 = block.dtype != np.float16
    if block.flags.c_contiguous:
        return block.size, block.size, is_bfloat16
    return block.shape[1], _stride(block), is_bfloat16


def _stride(block: Array) -> int:
    return block.shape[1] if block.flags.c_contiguous else block.strides[0] // block.itemsize


def _span(block: Array, writeable: bool) -> Array:
    """The memory from a block's first value to its last, so that windows need no copy."""
    span = block.view(np.int32 if block.itemsize == 4 else np.uint16)
    if not block.flags.c_contiguous:
        length = _stride(block) * (len(block) - 1) + block.shape[1]
        return as_strided(span, (length,), (block.itemsize,), writeable=writeable)
    span = span.reshape(-1)
    span.flags.writeable = writeable  # Numba would compile again for each mix of these flags.
    return span
