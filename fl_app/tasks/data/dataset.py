"""A classification data set, whatever it was loaded from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_app.errors import InputError
from fl_app.seeds import random_stream

Indices = NDArray[np.int64]
TEST_SHARE = 0.2


@dataclass(frozen=True)
class Dataset:
    """All examples in one array, channels first, with the indices of each split."""

    inputs: NDArray[Any]
    labels: NDArray[np.int64]
    classes: list[str]
    train: Indices
    test: Indices

    @classmethod
    def build(
        cls,
        inputs: NDArray[Any],
        labels: NDArray[Any],
        classes: list[str],
        train_count: int | None = None,
    ) -> "Dataset":
        """The first `train_count` examples train; without it, a fifth of each class tests."""
        labels = labels.astype(np.int64)
        check_classes(classes)
        if train_count is None:
            is_test = _stratified_test_mask(labels)
        else:
            is_test = np.arange(len(labels)) >= train_count
        if not is_test.any():
            raise InputError("the data set is too small to set aside any test examples")
        return cls(inputs, labels, classes, np.flatnonzero(~is_test), np.flatnonzero(is_test))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.inputs.shape[1:])

    @cached_property
    def scaling(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Offset and divisor of each channel or feature."""
        # Bytes are taken for pixels, unless they are too small for that, as in masks and counts.
        if self.inputs.dtype == np.uint8 and self.inputs[:1000].max() > 127:
            half_range = np.full(self.input_shape[0], 127.5)
            return half_range, half_range
        training = self.inputs[self.train]
        axes = (0, *range(2, training.ndim))
        deviation = training.std(axes, dtype=np.float64)
        return training.mean(axes, dtype=np.float64), np.where(deviation > 0, deviation, 1.0)

    def batch(self, indices: Indices) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Scaled inputs and their labels."""
        shape = (-1,) + (1,) * (self.inputs.ndim - 2)
        offset, divisor = (values.reshape(shape) for values in self.scaling)
        scaled = (self.inputs[indices] - offset) / divisor
        return scaled.astype(np.float32, order="C"), self.labels[indices]


def check_classes(classes: list[str]) -> None:
    if len(classes) < 2:
        raise InputError(f"a data set needs at least two classes, and this has {classes}")


def _stratified_test_mask(labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    # Not seeded by the run, so that all runs on a data set are scored on the same examples.
    stream = random_stream("test split")
    is_test = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = stream.permutation(np.flatnonzero(labels == label))
        is_test[members[: round(len(members) * TEST_SHARE)]] = True
    return is_test
