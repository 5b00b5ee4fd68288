"""Cutting a model into blocks of similar size: small tensors are joined and large ones split.

Encoder and decoder derive the same blocks from the layout, so none of this is sent.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, product, repeat
from typing import Any

import numpy as np

from fl_app.codecs.dtypes import supported_name
from fl_app.codecs.layout import Array, Arrays, Layout
from fl_app.codecs.residual.workspace import MOST_LINES, MOST_STRIPS, MOST_VALUES

type Shape = tuple[int, ...]

MODELLED_DTYPES = ("float32", "float16", "bfloat16")
# Joined tensors share Pcodec's bins. Without a model of their scales, only tiny ones gain.
TINY = 2**9
# A large tensor's block has at least this many rows if it can, to spread each column's header.
TALL = 2**9
LONGEST_VECTOR = 2**11


@dataclass(frozen=True)
class Kind:
    dtype: np.dtype[Any]
    has_reference: bool

    @cached_property
    def is_modelled(self) -> bool:
        return self.has_reference and supported_name(self.dtype) in MODELLED_DTYPES

    def matrix_shape(self, shape: Shape) -> tuple[int, int]:
        size = math.prod(shape)
        rows = next((side for side in shape if side > 1), 1)
        return (rows, size // rows) if self.is_modelled else (size, 1)


@dataclass(frozen=True)
class Joined:
    """Whole tensors, end to end."""

    kind: Kind
    shapes: dict[str, Shape]

    @cached_property
    def matrices(self) -> Array:
        shapes = map(self.kind.matrix_shape, self.shapes.values())
        return np.array([matrix for shape in shapes for matrix in _matrices_of(*shape)])

    @cached_property
    def _offsets(self) -> list[int]:
        sizes = (math.prod(shape) * self.kind.dtype.itemsize for shape in self.shapes.values())
        return list(accumulate(sizes, initial=0))

    def read(self, arrays: Arrays) -> Array:
        tensors: Iterator[Any] = map(arrays.__getitem__, self.shapes)
        return np.frombuffer(b"".join(tensors), self.kind.dtype)

    def allocate(self, arrays: dict[str, Array]) -> Array:
        """Add this block's tensors to `arrays`, and return the part to be filled."""
        dtype, memory = self.kind.dtype, np.empty(self._offsets[-1], np.uint8)
        view: Callable[..., Array] = np.ndarray
        views = map(view, self.shapes.values(), repeat(dtype), repeat(memory), self._offsets)
        arrays.update(zip(self.shapes, views, strict=True))
        return memory.view(dtype)


@dataclass(frozen=True)
class Window:
    """A rectangle of one large tensor, made of matrices side by side."""

    kind: Kind
    name: str
    shape: Shape
    rows: slice
    columns: slice
    matrices: Array

    def read(self, arrays: Arrays) -> Array:
        return arrays[self.name].reshape(self.kind.matrix_shape(self.shape))[
            self.rows, self.columns
        ]

    def allocate(self, arrays: dict[str, Array]) -> Array:
        if arrays[self.name] is None:
            arrays[self.name] = np.empty(self.shape, self.kind.dtype)
        return self.read(arrays)


Block = Joined | Window


@lru_cache(maxsize=16)
def plan_blocks(layout: Layout, unmatched: frozenset[str]) -> list[Block]:
    """`unmatched` names the tensors that have no reference. Empty tensors are in no block."""
    blocks: list[Block] = []
    filling: dict[Kind, tuple[Joined, int]] = {}
    for name, dtype, shape in layout.tensors:
        kind, size = Kind(dtype, name not in unmatched), math.prod(shape)
        if not size:
            continue
        if size > (MOST_VALUES if kind.is_modelled else TINY) or (
            kind.matrix_shape(shape)[1] > MOST_LINES
        ):
            blocks += _windows(kind, name, shape)
            continue
        block, used = filling.get(kind, (None, 0))
        if block is None or used + size > MOST_VALUES:
            block, used = Joined(kind, {}), 0
            blocks.append(block)
        block.shapes[name] = shape
        filling[kind] = block, used + size
    return blocks


@lru_cache(maxsize=256)
def float32_windows(shape: Shape) -> list[Window]:
    """The blocks of a lone tensor that has a reference and no name."""
    return list(_windows(Kind(np.dtype(np.float32), has_reference=True), "", shape))


def _windows(kind: Kind, name: str, shape: Shape) -> Iterator[Window]:
    rows, columns = kind.matrix_shape(shape)
    row_spans = _spans(rows, max(TALL, MOST_VALUES // columns))
    tallest = -(-rows // len(row_spans))
    strips = _spans(columns, min(MOST_LINES, MOST_VALUES // tallest))
    for span, group in product(row_spans, _spans(len(strips), MOST_STRIPS)):
        shapes = [
            matrix
            for strip in strips[group]
            for matrix in _matrices_of(span.stop - span.start, strip.stop - strip.start)
        ]
        width = slice(strips[group.start].start, strips[group.stop - 1].stop)
        yield Window(kind, name, shape, span, width, np.array(shapes))


def _matrices_of(rows: int, columns: int) -> list[tuple[int, int]]:
    """A long vector is cut up, so that its scale can vary and its scratch stays in the cache."""
    spans = _spans(rows, LONGEST_VECTOR if columns == 1 else rows)
    return [(span.stop - span.start, columns) for span in spans]


def _spans(length: int, longest: int) -> list[slice]:
    count = -(-length // longest)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]
