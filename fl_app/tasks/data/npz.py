"""Data sets saved with `numpy.savez`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_app.errors import InputError
from fl_app.tasks.data.dataset import Dataset, Target, strata_of
from fl_app.tasks.data.preparation import Preparation
from fl_app.tasks.data.stray_values import stray_rows

MOST_CHANNELS = 4
USE_REGRESSION = "To predict quantities, add --task regression"

# The squares of larger numbers would overflow when they are summed.
LARGEST_NUMBER = 1e150


def load_npz(path: Path, preparation: Preparation, target: Target) -> Dataset:
    arrays = _read(path)
    splits = ["train", "test"] if {"x_test", "y_test"} & arrays.keys() else ["train"]
    missing = [name for s in splits for name in (f"x_{s}", f"y_{s}") if name not in arrays]
    if missing:
        raise InputError(f"{path} lacks {', '.join(missing)}; it has {sorted(arrays)}")
    inputs = [_checked_inputs(arrays[f"x_{split}"], f"x_{split} in {path}") for split in splits]
    checked = {"class": _checked_labels, "quantity": _checked_quantities}.get(target, _unchecked)
    labels = [checked(arrays[f"y_{split}"], f"y_{split} in {path}") for split in splits]
    for split, x, y in zip(splits, inputs, labels, strict=True):
        if len(x) != len(y):
            raise InputError(f"{path} has {len(x)} rows in x_{split} but {len(y)} in y_{split}")
    _check_splits_agree(path, inputs, labels, target)
    remark = ""
    if preparation.checks_numbers:
        is_stray, remark = stray_rows(channels_first(inputs[0]))
        if target == "quantity" and (fault := stray_rows(labels[0])[1]):
            raise InputError(f"in y_train of {path}, {fault.rpartition(';')[0]}; remove such rows")
        if remark:
            inputs[0], labels[0] = inputs[0][~is_stray], labels[0][~is_stray]
    quantities = np.concatenate(labels) if target == "quantity" else None
    classes, numbered = np.unique(np.concatenate(labels), return_inverse=True)
    return Dataset.build(
        channels_first(np.concatenate(inputs)),
        numbered if quantities is None else strata_of(quantities),
        [str(name) for name in classes] if target == "class" else [],
        len(labels[0]) if len(splits) == 2 else None,
        has_number_labels=labels[0].dtype.kind == "i",
        quantities=quantities,
        remark=remark and f"in x_train of {path}, {remark}",
    )


def inputs_to_predict(path: Path) -> NDArray[Any]:
    """The array of an .npy file. Of an .npz, its test inputs, or else the only inputs it has."""
    if path.suffix.lower() == ".npy":
        try:
            return np.asarray(np.load(path, mmap_mode="r"))
        except Exception as error:  # NumPy's parser raises a dozen kinds on a damaged file.
            raise InputError(f"{path} cannot be read as a plain array: {error}") from error
    arrays = _read(path)
    for name in "x_test", "x", "x_train", *(arrays if len(arrays) == 1 else ()):
        if name in arrays:
            return arrays[name]
    raise InputError(f"{path} has no x_test, x or x_train; it has {sorted(arrays)}")


def _read(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            members = {name.lower(): archive[name] for name in archive.files}
    except Exception as error:  # NumPy's parser raises a dozen kinds on a damaged file.
        raise InputError(f"{path} cannot be read as an .npz of plain arrays: {error}") from error
    return {name: member for name, member in members.items() if isinstance(member, np.ndarray)}


def _check_numbers(values: NDArray[Any], name: str) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{name} contains NaN or infinity")
    if values.dtype.kind == "f" and max(float(values.max()), -float(values.min())) > LARGEST_NUMBER:
        raise InputError(f"{name} contains a number beyond {LARGEST_NUMBER:g}, which is too large")


def _checked_inputs(inputs: NDArray[Any], name: str) -> NDArray[Any]:
    if inputs.size == 0:
        raise InputError(f"{name} is empty")
    if inputs.dtype.kind not in "biuf" or not 2 <= inputs.ndim <= 4:
        raise InputError(
            f"{name} must hold numbers in 2 to 4 dimensions, an example a row; "
            f"it is {inputs.dtype} of shape {inputs.shape}"
        )
    _check_numbers(inputs, name)
    return inputs


def _checked_labels(labels: NDArray[Any], name: str) -> NDArray[Any]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return np.asarray(labels.argmax(1))
    if labels.ndim != 1:
        raise InputError(
            f"{name} must hold a label or a one-hot row for each example. {USE_REGRESSION}"
        )
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind == "S":
        try:
            return np.strings.decode(labels, "utf-8")
        except UnicodeDecodeError as error:
            raise InputError(f"{name} has the label {error.object!r}, which is not UTF-8") from None
    if labels.dtype.kind not in "biuf" or not (np.isfinite(labels) & (labels == labels // 1)).all():
        raise InputError(f"{name} must hold class labels: whole numbers or text. {USE_REGRESSION}")
    return labels.astype(np.int64)


def _checked_quantities(values: NDArray[Any], name: str) -> NDArray[Any]:
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{name} must hold a number or a row of numbers for each example")
    _check_numbers(values, name)
    return values.reshape(len(values), -1).astype(np.float64)


def _unchecked(labels: NDArray[Any], name: str) -> NDArray[Any]:
    return np.zeros(labels.shape[:1] or 1)


def _check_splits_agree(
    path: Path, inputs: list[NDArray[Any]], labels: list[NDArray[Any]], target: Target
) -> None:
    train, test = inputs[0], inputs[-1]
    if train.shape[1:] != test.shape[1:] or (train.dtype == np.uint8) != (test.dtype == np.uint8):
        raise InputError(
            f"in {path}, x_train holds {train.dtype} examples of shape {train.shape[1:]} "
            f"but x_test {test.dtype} examples of shape {test.shape[1:]}"
        )
    if labels[0].shape[1:] != labels[-1].shape[1:]:
        raise InputError(f"in {path}, y_train and y_test differ in their numbers of columns")
    if target == "class" and not np.isin(labels[-1].astype(str), labels[0].astype(str)).any():
        raise InputError(f"in {path}, y_train and y_test have no label in common")


def channels_first(inputs: NDArray[Any]) -> NDArray[Any]:
    if inputs.ndim == 3:
        return inputs[:, None]
    if inputs.ndim == 4 and inputs.shape[3] <= MOST_CHANNELS < inputs.shape[1]:
        return inputs.transpose(0, 3, 1, 2)
    return inputs
