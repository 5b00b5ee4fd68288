"""Quantizers: every value is sent, with fewer bits. Each also goes behind a sparsifier."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from fl_app.codecs.changes import peak_of
from fl_app.codecs.fields import FieldReader, FieldWriter, Kind
from fl_app.codecs.layout import Array
from fl_app.codecs.lossy.lossy_codec import LossyCodec, Shape
from fl_app.codecs.lossy.update import Update

# From this many values of this mean size, `levels` are as small as `integers`, and much quicker.
MANY_LEVELS, DENSE_LEVEL = 2**12, 1.5
# The mean size only steers that choice, so a sample of about this many will do.
SAMPLE = 2**10


@dataclass(frozen=True)
class Quantizer(LossyCodec):
    """Unless it says otherwise, a quantizer writes one step and the multiples of it."""

    def may_move_unchanged(self, change: Array) -> Array | bool:
        return False

    def decode_update(self, shape: Shape, fields: FieldReader) -> Array:
        step = fields.scalar()
        # The step's sign tells how the multiples are coded.
        multiples = fields.levels(shape) if step < 0 else fields.integers(shape)
        return np.multiply(multiples, abs(step), dtype=np.float32)


@dataclass(frozen=True)
class Int8(Quantizer):
    """Rounds to the nearest of 255 even steps, which reach the tensor's largest value."""

    name = "int8"
    largest_level: ClassVar[int] = 127

    def encode_update(self, update: Update, out: FieldWriter) -> None:
        values = update.values
        step = float(np.float32(peak_of(values) / self.largest_level))
        values /= step or 1
        np.rint(values, out=values)
        if values.size >= MANY_LEVELS and _mean_size(values) >= DENSE_LEVEL:
            out.scalar(-step)
            out.levels(values)
        else:
            out.scalar(step)
            out.integers(values)


@dataclass(frozen=True)
class Int4(Int8):
    """The same with 15 steps. Most values round to zero, so it needs error feedback."""

    name = "int4"
    largest_level = 7

    @property
    def needs_feedback(self) -> bool:
        return True


@dataclass(frozen=True)
class Qsgd(Quantizer):
    """Unbiased rounding to `levels` steps of each bucket's norm (Alistarh et al., 2017)."""

    name = "qsgd"
    levels: Annotated[int, Field(ge=1, le=2**16)] = 16
    bucket: Annotated[int, Field(ge=1, le=2**30)] = 128

    @property
    def shrinks_error(self) -> bool:
        # Rounding adds a variance of at most a quarter of a squared step to each value.
        return self.bucket < 4 * self.levels**2

    def encode_update(self, update: Update, out: FieldWriter) -> None:
        values = update.values.ravel()
        starts = np.arange(0, values.size, self.bucket)
        norms = np.sqrt(np.add.reduceat(np.square(values, dtype=np.float64), starts))
        steps = (norms / self.levels).astype(np.float32)
        out.floats(steps)
        values /= self._spread(np.where(steps > 0, steps, 1), values.size)
        out.integers(round_at_random(values, update).reshape(update.values.shape))

    def decode_update(self, shape: Shape, fields: FieldReader) -> Array:
        size = math.prod(shape)
        steps = self._spread(fields.floats((-(-size // self.bucket),)), size)
        return np.multiply(fields.integers(shape), steps.reshape(shape), dtype=np.float32)

    def _spread(self, steps: Array, size: int) -> Array:
        return np.repeat(steps, min(self.bucket, size))[:size]


@dataclass(frozen=True)
class TernGrad(Quantizer):
    """Clips at 2.5 deviations, then rounds without bias to -1, 0 or 1 (Wen et al., 2017)."""

    name = "terngrad"

    @property
    def shrinks_error(self) -> bool:
        return False

    def encode_update(self, update: Update, out: FieldWriter) -> None:
        values = update.values
        # The paper's limit alone would clip a constant update to nothing.
        limit = max(2.5 * values.std(dtype=np.float64), abs(values.mean(dtype=np.float64)))
        step = out.scalar(float(min(limit, np.abs(values).max())))
        values /= step or 1
        out.integers(round_at_random(values.clip(-1, 1, out=values), update))


@dataclass(frozen=True)
class OneBit(Quantizer):
    """Each value's sign, and the mean of either side (Seide et al., 2014)."""

    name = "onebit"

    @property
    def needs_feedback(self) -> bool:
        return True

    def may_move_unchanged(self, change: Array) -> Array | bool:
        return True

    def encode_update(self, update: Update, out: FieldWriter) -> None:
        is_negative = update.values < 0
        for side in ~is_negative, is_negative:
            total = float(np.sum(update.values * side, dtype=np.float64))
            out.scalar(total / max(int(np.count_nonzero(side)), 1))
        out.integers(is_negative, Kind.COUNT)

    def decode_update(self, shape: Shape, fields: FieldReader) -> Array:
        positive, negative = np.float32(fields.scalar()), np.float32(fields.scalar())
        return np.where(fields.integers(shape, Kind.COUNT), negative, positive)


@dataclass(frozen=True)
class MeanSign(Quantizer):
    """Signs times the mean magnitude, for values that are not zero."""

    def encode_update(self, update: Update, out: FieldWriter) -> None:
        out.scalar(float(np.abs(update.values).mean(dtype=np.float64)))
        out.integers(np.sign(update.values))


@dataclass(frozen=True)
class Floats(Quantizer):
    """The values as float32."""

    def encode_update(self, update: Update, out: FieldWriter) -> None:
        out.floats(update.values)

    def decode_update(self, shape: Shape, fields: FieldReader) -> Array:
        return fields.floats(shape)


def _mean_size(values: Array) -> float:
    return float(np.abs(values.flat[:: values.size // SAMPLE | 1]).mean())


def round_at_random(values: Array, update: Update) -> Array:
    """Up or down, with the chances that make the mean right. Overwrites `values`."""
    rounded: Array = np.floor(values)
    values -= rounded
    rounded += update.chance.random(values.shape, np.float32) < values
    return rounded
