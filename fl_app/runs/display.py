"""Showing runs on a terminal as they go."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console

from fl_app.runs.events import Report
from fl_app.runs.progress import describe_round


def console(quiet: bool = False) -> Console:
    # Without markup, users' paths and clients' errors stay text.
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet)


@contextmanager
def showing(screen: Console, rounds: int) -> Iterator[Report]:
    status = screen.status("starting")

    def show(kind: str, content: Any) -> None:
        if kind == "round":
            status.start()  # Not before: checking the data may draw a progress bar.
            status.update("training")
            content = describe_round(content, rounds)
        screen.print(content, style={"warning": "yellow", "run": "bold"}.get(kind))

    try:
        yield show
    finally:
        status.stop()
