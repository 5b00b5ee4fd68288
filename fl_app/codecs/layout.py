"""A model's tensors apart from their values: names, dtypes and shapes."""

import json
import math
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from fl_app.codecs.dtypes import DTYPE_NAMES, dtype_named, supported_name

type Array = NDArray[Any]
type Arrays = Mapping[str, Array]
type Tensor = tuple[str, np.dtype[Any], tuple[int, ...]]

# Tensors below this size are joined more quickly than they are hashed one by one.
TINY_BYTES = 2**11

# Checked before parsing, which would take gigabytes for a long list of the wrong things.
_ROW = rb'\["(?:[^"\\]++|\\.)*+","\w{1,16}",\[(?:\d{1,19}(?:,\d{1,19}){0,31})?\]\]'
_TEXT = re.compile(rb"\[(?:%s(?:,%s)*+)?\]" % (_ROW, _ROW))


@dataclass(frozen=True, eq=False)
class Layout:
    """Made by `layout_of` or `Layout.parse`, which give equal layouts the same object."""

    tensors: tuple[Tensor, ...]

    @cached_property
    def text(self) -> bytes:
        rows = [(name, supported_name(dtype), shape) for name, dtype, shape in self.tensors]
        return json.dumps(rows, separators=(",", ":")).encode()

    @cached_property
    def nbytes(self) -> int:
        return sum(dtype.itemsize * math.prod(shape) for _, dtype, shape in self.tensors)

    @cached_property
    def layers(self) -> tuple[int, int]:
        """How many tensors have several axes, as the weights of a layer do, and their mean size."""
        sizes = [math.prod(shape) for _, _, shape in self.tensors if len(shape) > 1]
        return len(sizes), sum(sizes) // max(len(sizes), 1)

    @cached_property
    def _blank(self) -> dict[str, Any]:
        return {
            name: np.empty(shape, dtype) if 0 in shape else None
            for name, dtype, shape in self.tensors
        }

    def blank(self) -> dict[str, Array]:
        """A model to fill in: the names in order, with None for each tensor that has values."""
        return self._blank.copy()

    @staticmethod
    def of(tensors: Iterable[Tensor]) -> Layout:
        return _interned(*zip(*tensors, strict=True))

    def only(self, names: Container[str]) -> Layout:
        return Layout.of(row for row in self.tensors if row[0] in names)

    @staticmethod
    @lru_cache(maxsize=4)
    def parse(text: bytes) -> Layout:
        """The inverse of `text`. Raises ValueError."""
        if not _TEXT.fullmatch(text):
            raise ValueError("it is not a list of names, dtypes and shapes")
        rows = json.loads(text.decode())
        if len({name.encode() for name, _, _ in rows}) < len(rows):
            raise ValueError("a tensor's name is repeated")
        if unknown := {dtype for _, dtype, _ in rows}.difference(DTYPE_NAMES):
            raise ValueError(f"unknown dtype {unknown.pop()!r}")
        # NumPy refuses such shapes even for arrays with no values.
        if any(math.prod(side or 1 for side in shape) >= 2**58 for _, _, shape in rows):
            raise ValueError("a shape is too large")
        return Layout.of((name, dtype_named(dtype), tuple(shape)) for name, dtype, shape in rows)


@lru_cache(maxsize=16)
def _interned(*columns: tuple[Any, ...]) -> Layout:
    tensors = tuple(zip(*columns, strict=True))
    for name, dtype, _ in tensors:
        if not isinstance(name, str):
            raise TypeError(f"tensor names must be strings, not {name!r}")
        if not supported_name(dtype):
            raise TypeError(
                f"tensor {name!r} has dtype {dtype}; supported: {', '.join(DTYPE_NAMES)}"
            )
    return Layout(tensors)


def contiguous(arrays: Arrays) -> dict[str, Array]:
    """The same values in C order, copied only where they are not."""
    if not isinstance(arrays, Mapping):
        raise TypeError(f"expected a mapping of names to arrays, not {type(arrays).__name__}")
    # Here and below, `map` keeps Python out of the loop: models may have thousands of tensors.
    as_array: Callable[..., Array] = np.asarray
    ordered = map(as_array, arrays.values(), repeat(None), repeat("C"))
    return dict(zip(arrays, ordered, strict=True))


def layout_of(arrays: Arrays) -> Layout:
    dtypes, shapes = (tuple(map(attrgetter(key), arrays.values())) for key in ("dtype", "shape"))
    return _interned(tuple(arrays), dtypes, shapes)


def hash_contiguous(layout: Layout, arrays: Arrays, hasher: Any) -> Any:
    hasher.update(layout.text)
    if layout.nbytes < TINY_BYTES * len(arrays):
        hasher.update(b"".join(arrays.values()))
    else:
        for array in arrays.values():
            hasher.update(array)
    return hasher


def digest(arrays: Arrays, algorithm: Callable[[], Any] = xxhash.xxh3_128) -> str:
    """By default a model's name on the wire, which guards against mistakes but not forgery."""
    arrays = contiguous(arrays)
    return str(hash_contiguous(layout_of(arrays), arrays, algorithm()).hexdigest())
