"""What a layout finds: which videos there are, with their classes, subjects and split."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Video(NamedTuple):
    """A file or a folder of frames; or its frames from `start` up to `stop`, counted from 0."""

    path: str
    start: int = 0
    stop: int | None = None

    def __str__(self) -> str:
        return self.path + (f" frames {self.start + 1}-{self.stop}" if self.stop else "")


class Example(NamedTuple):
    video: Video
    label: str
    is_test: bool = False
    subject: str | None = None


@dataclass
class Catalogue:
    examples: list[Example]
    classes: list[str]
    # Clips that a list names and the folder lacks.
    missing: list[str] = field(default_factory=list)
    # Whether the classes are known to mean the same in a mirror.
    flips: bool = False
