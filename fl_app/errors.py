"""Errors that are shown to users as a message, without a traceback."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """An option, file or model that cannot be used."""


class RunError(RuntimeError):
    """A run that cannot go on."""


def choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    """Look up `name`, or say which names exist."""
    if name not in choices:
        raise InputError(
            f"unknown {kind} {name!r}; valid: {', '.join(choices) or 'there are none'}"
        )
    return choices[name]


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """List items for a message, counting those past `limit`."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return "; ".join(texts[:limit]) + rest
