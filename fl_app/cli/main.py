"""`pressflower`: arguments in, one of the commands out."""

import argparse
import importlib
import os
import signal
import sys

from fl_app.cli.parser import build_parser
from fl_app.config import OPTIONS
from fl_app.errors import InputError, RunError, choose
from fl_app.quiet import quiet_variables


def main(arguments: list[str] | None = None) -> int:
    parser = build_parser()
    options, unknown = parser.parse_known_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.update(quiet_variables())
    try:
        if options.module == "runs":
            for flag in unknown:
                choose("option", flag, {f"--{key}": key for key in OPTIONS})
        elif unknown:
            parser.error(f"unrecognized arguments: {' '.join(unknown)}")
        _dispatch(options)
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _dispatch(options: argparse.Namespace) -> None:
    """Imported only now: each command needs other slow libraries, and `--help` needs none."""
    getattr(importlib.import_module(f"fl_app.cli.{options.module}"), options.command)(options)
