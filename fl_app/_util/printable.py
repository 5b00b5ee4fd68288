"""Users' names as text that a terminal, a page or a spreadsheet takes for nothing else."""

import unicodedata
from collections.abc import Callable

# Controls, surrogates, unassigned code points and line separators. XML refuses several.
UNPRINTABLE = {"Cc", "Cs", "Cn", "Zl", "Zp"}


def printable(name: str) -> str:
    """Joiners and marks of direction stay, since some scripts are written with them."""
    return _escaped(name, lambda letter: unicodedata.category(letter) not in UNPRINTABLE)


def strictly_printable(text: str) -> str:
    """For text that came over the network, in which nothing may be hidden or reordered."""
    return _escaped(text, str.isprintable)


def _escaped(text: str, may_stay: Callable[[str], bool]) -> str:
    return "".join(letter if may_stay(letter) else ascii(letter)[1:-1] for letter in text)


def spreadsheet_text(name: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
