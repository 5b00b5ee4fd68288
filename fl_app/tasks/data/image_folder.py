"""Finding the images in class folders, with or without train/ and test/."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_app.errors import InputError, first_few
from fl_app.tasks.data.dataset import Dataset
from fl_app.tasks.data.images import load_images
from fl_app.tasks.data.listing import (
    TEST_NAMES,
    TRAIN_NAMES,
    class_name,
    files_under,
    is_image,
    visible,
)
from fl_app.tasks.data.unreadable import report_unreadable


class Picture(NamedTuple):
    path: str
    label: str
    is_test: bool


def find_images(root: Path) -> list[Picture]:
    splits = [_images_by_class(folder) for folder in _split_folders(root)]
    if untrained := sorted(splits[-1].keys() - splits[0].keys()):
        raise InputError(f"{root} has test classes that train/ lacks: {first_few(untrained)}")
    return [
        Picture(path, name, bool(is_test))
        for is_test, split in enumerate(splits)
        for name in sorted(split)
        for path in split[name]
    ]


def load_image_folder(root: Path, shape: tuple[int, ...], skip_unreadable: bool) -> Dataset:
    found = find_images(root)
    images, unreadable = load_images(root, [picture.path for picture in found], shape)
    problems = [f"{path} ({reason})" for path, reason in sorted(unreadable.items())]
    report_unreadable("image", problems, len(found), skip_unreadable)
    pictures = [picture for picture in found if picture.path not in unreadable]
    labels = {name: label for label, name in enumerate(sorted({it.label for it in found}))}
    return Dataset.build(
        images,
        np.array([labels[picture.label] for picture in pictures]),
        list(labels),
        sum(not picture.is_test for picture in pictures),
    )


def _split_folders(root: Path) -> list[Path]:
    folders = {entry.name.lower(): Path(entry) for entry in visible(root) if entry.is_dir()}
    train = [folders[name] for name in TRAIN_NAMES if name in folders]
    test = [folders[name] for name in TEST_NAMES if name in folders]
    # A class may be called "train" too: then it holds images, not class folders.
    if train and (test or any(entry.is_dir() for entry in visible(train[0]))):
        return train[:1] + test[:1]
    return [root]


def _images_by_class(split: Path) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    for entry in visible(split):
        if entry.is_dir():
            images = filter(is_image, files_under(entry.path))
            classes.setdefault(class_name(entry.name), []).extend(images)
    if not classes:
        raise InputError(f"{split} has no class folders; expected {split / '<class>' / '<file>'}")
    if empty := [name for name, paths in classes.items() if not paths]:
        raise InputError(f"in {split}, these class folders hold no images: {first_few(empty)}")
    return classes
