"""Differences between float tensors, and adding them back without leaving the dtype's range."""

from functools import cache
from typing import Any

import numpy as np

from fl_app.codecs.dtypes import supported_name
from fl_app.codecs.layout import Array
from fl_app.codecs.reference import FLOATS


def is_float(dtype: np.dtype[Any]) -> bool:
    return supported_name(dtype) in FLOATS


def are_comparable(array: Array, other: Array | None) -> bool:
    """Whether both are floats of one shape, so that one can be coded as a change from the other."""
    return (
        other is not None
        and other.shape == array.shape
        and is_float(array.dtype)
        and is_float(other.dtype)
    )


def is_same(one: Array, other: Array) -> bool:
    """Whether two float tensors have the same bits."""
    bits = f"u{one.itemsize}"
    return one.dtype == other.dtype and np.array_equal(one.view(bits), other.view(bits))


def difference(new: Array, old: Array | None) -> Array:
    """A new array, of float32 unless `new` is wider."""
    wide = np.float64 if new.dtype == np.float64 else np.float32
    if old is None:
        return new.astype(wide)
    with np.errstate(all="ignore"):
        return np.asarray(np.subtract(new, old, dtype=wide))


def peak_of(change: Array) -> float:
    """The largest magnitude, found without a copy."""
    return max(float(change.max()), -float(change.min()))


def may_be_variance(*tensors: Array | None) -> bool:
    """Whether these are vectors with nothing negative. Names cannot tell: they may be numbers."""
    return all(
        tensor.size == max(tensor.shape, default=1) and bool((tensor >= 0).all())
        for tensor in tensors
        if tensor is not None
    )


def has_new_faults(weights: Array, start: Array | None) -> bool:
    """Whether there is NaN or infinity that `start` lacks. A model's own mask is no fault."""
    finite = np.isfinite(weights)
    if finite.all():
        return False
    if start is None or start.shape != weights.shape:
        return True
    return not np.array_equal(start[~finite], weights[~finite], equal_nan=True)


def changed(
    start: Array | None, change: Array, dtype: np.dtype[Any], is_variance: bool = False
) -> Array:
    """`start + change` in `dtype`, made in the memory of `change`."""
    with np.errstate(all="ignore"):
        if start is not None:
            np.add(change, start, out=change, dtype=change.dtype)
        if is_variance:
            # Never further from the truth than a negative value, and safer to divide by than 0.
            np.abs(change, out=change)
        if change.dtype != dtype:
            np.clip(change, -_largest(dtype), _largest(dtype), out=change)
        return change.astype(dtype, copy=False)


@cache
def _largest(dtype: np.dtype[Any]) -> float:
    infinity = np.array(np.inf, dtype).view(f"u{dtype.itemsize}")
    return float(np.asarray(infinity - 1, infinity.dtype).view(dtype))
