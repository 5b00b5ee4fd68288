"""The dtypes that payloads can hold."""

from functools import cache
from typing import Any

import numpy as np

ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
DTYPE_NAMES = (
    *("float64", "float32", "float16", *ML_DTYPES, "complex64", "complex128"),
    *("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool"),
)


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in ML_DTYPES:
        return np.dtype(name)
    import ml_dtypes  # It can take a second, which a device would pay for every message.

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


@cache
def supported_name(dtype: np.dtype[Any]) -> str | None:
    """None if payloads cannot hold this dtype. Cached, since NumPy is slow to name one."""
    return dtype.name if dtype.isnative and dtype.name in DTYPE_NAMES else None
