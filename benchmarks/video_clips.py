"""Data sets made of a few real clips."""

import argparse
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fl_app.tasks.data.listing import files_under, is_video


def add_clips_option(parser: argparse.ArgumentParser) -> None:
    def clips_in(folder: str) -> list[Path]:
        return [Path(path).resolve() for path in files_under(folder) if is_video(path)]

    parser.add_argument("--clips", type=clips_in, required=True, help="a folder of a few videos")


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder to work in, which on Linux also stands in for the user's cache."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        yield Path(folder)


def link_classes(root: Path, clips: Sequence[Path], copies: int) -> Path:
    """Each clip is a class. The loader takes each link to it for another video."""
    for label, clip in enumerate(clips):
        (root / str(label)).mkdir(parents=True)
        for copy in range(copies):
            (root / str(label) / f"{copy}{clip.suffix}").symlink_to(clip)
    return root
