"""What the wire does about coding error, on either link."""

from collections.abc import Collection

import numpy as np

from fl_app.codecs import Arrays, Codec, decode
from fl_app.codecs.changes import changed, difference, is_float, may_be_variance
from fl_app.codecs.layout import Array


def exact_names(
    codec: Codec, arrays: Arrays, reference: Arrays, exact: Collection[str]
) -> list[str]:
    """Those asked for, and those that are new: they are weights, not a small change."""
    return [
        name
        for name, array in arrays.items()
        if name in exact or (codec.uses_reference and not _matches(array, reference.get(name)))
    ]


def with_residual(
    arrays: Arrays, reference: Arrays, residual: Arrays, exact: Collection[str]
) -> dict[str, Array]:
    """The update plus the coding error of the one before."""
    owed = dict(arrays)
    for name, array in arrays.items():
        # Adding saturates, which must not hide an infinity from the codec.
        if name not in exact and _matches(array, residual.get(name)) and np.isfinite(array).all():
            is_variance = may_be_variance(array, reference.get(name))
            owed[name] = changed(array, residual[name].copy(), array.dtype, is_variance)
    return owed


def coding_error(owed: Arrays, payload: bytes, reference: Arrays) -> dict[str, Array]:
    return {
        name: difference(owed[name], sent)
        for name, sent in decode(payload, reference).items()
        if not _is_same(owed[name], sent)
    }


def rebased(reply: Arrays, received: Arrays, model: Arrays) -> dict[str, Array]:
    """`model + (reply - received)`, so that the downlink's error is not taken for an update."""
    arrays = dict(reply)
    for name, array in reply.items():
        if _matches(array, model.get(name)) and not _is_same(received[name], model[name]):
            is_variance = may_be_variance(array, model[name])
            change = difference(array, received[name])
            arrays[name] = changed(model[name], change, array.dtype, is_variance)
    return arrays


def _matches(array: Array, other: Array | None) -> bool:
    return (
        other is not None
        and other.shape == array.shape
        and is_float(array.dtype)
        and is_float(other.dtype)
    )


def _is_same(one: Array, other: Array) -> bool:
    return one.tobytes() == other.tobytes()
