"""Folders of extracted frames."""

import os
import re
from collections.abc import Iterable

from fl_app.tasks.data.listing import is_image, visible

NUMBER = re.compile(r"(\d+)")


def frames_in(folder: str) -> list[str]:
    return in_order(entry.path for entry in visible(folder))


def in_order(paths: Iterable[str]) -> list[str]:
    """The frames among a folder's files, with 2 before 10. Optical flow is left out."""
    names = {path: os.path.basename(path) for path in paths if is_image(path)}
    frames = [path for path, name in names.items() if not name.startswith("flow_")]
    return sorted(frames, key=lambda path: natural_key(names[path]))


def natural_key(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(NUMBER.split(name))]


def frame_number(path: str) -> int | None:
    numbers = NUMBER.findall(os.path.basename(path))
    return int(numbers[-1]) if numbers else None


def are_consecutive(frames: list[str]) -> bool:
    """Whether they are numbered as extracted frames are: from 0 or 1, without gaps."""
    numbers = [frame_number(path) for path in frames]
    return any(numbers == list(range(first, first + len(frames))) for first in (0, 1))
