"""Results as Markdown tables, ready for docs/benchmarks.md."""

from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Any


def print_row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def spread(values: Iterable[float], digits: int = 2) -> str:
    """The mean, with the sample deviation if there are several."""
    numbers = list(values)
    deviation = f" ± {stdev(numbers):.{digits}f}" if len(numbers) > 1 else ""
    return f"{fmean(numbers):.{digits}f}{deviation}"


def percent(runs: Iterable[Any], key: str) -> str:
    """A score of the runs' summaries, or nothing where they lack it."""
    scores = [run.summary.get(key) for run in runs]
    return "" if None in scores else spread(100 * score for score in scores)
