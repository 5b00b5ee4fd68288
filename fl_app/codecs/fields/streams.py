"""A block's fields: integer arrays go through the range coder, and the rest lies before them."""

import math
import struct
from enum import IntEnum

import numpy as np

from fl_app.codecs import entropy
from fl_app.codecs.fields.levels import decode_levels, encode_levels
from fl_app.codecs.layout import Array
from fl_app.codecs.reader import Reader, require, varint

SCALAR = struct.Struct("<f")
# Updates are scaled to at most 1, so no honest scale or value comes near this.
LARGEST_FLOAT = 2.0**60
# From this length, `many_integers` go through Pcodec instead of the range coder.
MANY = 2**16


class Kind(IntEnum):
    SIGNED = 0
    COUNT = 1
    NONZERO = 2


class FieldWriter:
    def __init__(self) -> None:
        self._plain = bytearray()
        self._matrices: list[tuple[Kind, Array]] = []

    def count(self, number: int) -> None:
        self._plain += varint(number)

    def scalar(self, number: float) -> float:
        """Returns the number as the reader will get it."""
        self._plain += SCALAR.pack(number)
        return float(np.float32(number))

    def floats(self, values: Array) -> None:
        raw = values.astype(np.float32, copy=False)
        packed = entropy.compress(raw) if raw.size > 16 else raw.tobytes()
        packed = packed if len(packed) < raw.nbytes else raw.tobytes()
        self._plain += varint(len(packed)) + packed

    def integers(self, values: Array, kind: Kind = Kind.SIGNED) -> None:
        """Whole numbers below 2^30 in size. Rows and columns may each have their own scale."""
        if values.size:
            self._matrices.append((kind, _as_matrix(values.astype(np.int32, order="C"))))

    def many_integers(self, values: Array) -> None:
        """A vector of whole numbers. A long one takes a little more room and far less time."""
        if len(values) < MANY:
            self.integers(values)
        else:
            packed = entropy.compress(values.astype(np.int32), entropy.SYMBOLS)
            self._plain += varint(len(packed)) + packed

    def levels(self, values: Array) -> None:
        """Whole float32 numbers, many and seldom zero. They are overwritten."""
        self._plain += encode_levels(values)

    def positions(self, indices: Array) -> None:
        """Rising indices, as the gaps between them."""
        self.count(len(indices))
        self._gaps(indices)

    def mask(self, is_set: Array) -> None:
        """Truth values, as the positions of whichever kind is rarer."""
        is_inverted = 2 * np.count_nonzero(is_set) > len(is_set)
        positions = (is_set != is_inverted).nonzero()[0]
        self.count(2 * len(positions) + int(is_inverted))
        self._gaps(positions)

    def _gaps(self, indices: Array) -> None:
        if len(indices):
            gaps = indices.copy()
            gaps[1:] -= indices[:-1] + 1
            self.integers(gaps, Kind.COUNT)

    def finish(self) -> bytes:
        return varint(len(self._plain)) + self._plain + self._coded()

    def _coded(self, capacity: int = 0) -> bytes:
        if not self._matrices:
            return b""
        capacity = capacity or 64 + sum(matrix.size for _, matrix in self._matrices)
        coder = _Coder(np.empty(capacity, np.uint8), decoding=False)
        for kind, matrix in self._matrices:
            coder.code(kind, matrix)
        length = coder.finish()
        if length > capacity:
            return self._coded(length)
        return coder.data[:length].tobytes().rstrip(b"\0")


class FieldReader:
    """Each method undoes the writer's of the same name, or raises PayloadError."""

    def __init__(self, data: memoryview) -> None:
        block = Reader(data)
        self._plain = Reader(block.take(block.varint()))
        self._coder = _Coder(np.array(block.rest, np.uint8), decoding=True)

    def count(self, most: int) -> int:
        number = self._plain.varint()
        require(number <= most, "a count is too large")
        return number

    def scalar(self) -> float:
        number: float = SCALAR.unpack(self._plain.take(SCALAR.size))[0]
        require(abs(number) < LARGEST_FLOAT, "a scale is too large")
        return number

    def floats(self, shape: tuple[int, ...]) -> Array:
        packed, size = self._plain.take(self._plain.varint()), math.prod(shape)
        if len(packed) == 4 * size:
            values = np.frombuffer(packed, np.float32).copy()
        else:
            values = entropy.decompress(packed, size, np.dtype(np.float32))
        require(bool((np.abs(values) < LARGEST_FLOAT).all()), "a value is too large")
        return values.reshape(shape)

    def integers(self, shape: tuple[int, ...], kind: Kind = Kind.SIGNED) -> Array:
        values = np.zeros(shape, np.int32)
        if values.size:
            self._coder.code(kind, _as_matrix(values))
        return values

    def many_integers(self, size: int) -> Array:
        if size < MANY:
            return self.integers((size,))
        return entropy.decompress(self._plain.take(self._plain.varint()), size, np.dtype(np.int32))

    def levels(self, shape: tuple[int, ...]) -> Array:
        return decode_levels(self._plain, shape)

    def positions(self, size: int) -> Array:
        return self._indices(self.count(size), size)

    def mask(self, size: int) -> Array:
        count, is_inverted = divmod(self.count(2 * size + 1), 2)
        is_set = np.full(size, bool(is_inverted))
        if count:
            is_set[self._indices(count, size)] = not is_inverted
        return is_set

    def _indices(self, count: int, size: int) -> Array:
        indices = (self.integers((count,), Kind.COUNT) + 1).cumsum(dtype=np.int64) - 1
        require(not count or indices[-1] < size, "a position lies outside its tensor")
        return indices

    def finish(self) -> None:
        self._plain.finish()
        require(self._coder.state[2] >= len(self._coder.data), "bytes are left over")


class _Coder:
    def __init__(self, data: Array, decoding: bool) -> None:
        from fl_app.codecs.fields import integers  # Numba is slow to import.

        self._kernels, self.data, self._decoding = integers, data, decoding
        self._chances = integers.FRESH_CHANCES.copy()
        ahead = integers.TOP_BITS // 8 * decoding
        low = int.from_bytes(data[:ahead].tobytes().ljust(ahead, b"\0"))
        self.state = np.array([low, 2**integers.TOP_BITS, ahead], np.int64)

    def code(self, kind: Kind, matrix: Array) -> None:
        sums = np.zeros(matrix.shape[1])
        self._kernels.code_matrix(
            self.state, self.data, self._decoding, self._chances, int(kind), matrix, sums
        )

    def finish(self) -> int:
        return int(self._kernels.finish(self.state, self.data))


def _as_matrix(values: Array) -> Array:
    return values.reshape(len(values) if values.ndim > 1 else 1, -1)
