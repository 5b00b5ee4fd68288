"""Public data sets that are chosen by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from fl_app.errors import InputError
from fl_app.tasks.data.dataset import Dataset


def _digits(_data_dir: Path) -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    inputs = digits.images[:, None].astype(np.float32)
    return Dataset.build(inputs, digits.target, [str(name) for name in digits.target_names])


def _from_torchvision(class_name: str, data_dir: Path) -> Dataset:
    from torchvision import datasets

    source = getattr(datasets, class_name)
    try:
        train, test = (source(data_dir, train=flag, download=True) for flag in (True, False))
    except (OSError, RuntimeError, ValueError, EOFError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{class_name} is missing from {data_dir} or damaged, and could not be downloaded "
            f"({cause}); set data-dir to torchvision's root folder for it"
        ) from error
    images = np.concatenate([np.asarray(train.data), np.asarray(test.data)])
    images = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    labels = np.concatenate([np.asarray(train.targets), np.asarray(test.targets)])
    return Dataset.build(images, labels, list(train.classes), len(train))


NAMED_DATASETS: dict[str, Callable[[Path], Dataset]] = {
    "digits": _digits,
    "mnist": partial(_from_torchvision, "MNIST"),
    "fashion-mnist": partial(_from_torchvision, "FashionMNIST"),
    "cifar10": partial(_from_torchvision, "CIFAR10"),
}
