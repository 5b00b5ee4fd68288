"""`pressflower`: arguments in, one of the commands out."""

import argparse
import signal
import sys

from fl_app.config import RunConfig
from fl_app.errors import InputError, RunError, choose


def main(arguments: list[str] | None = None) -> int:
    options, unknown = _parser().parse_known_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        given = {key: value for key, value in vars(options).items() if key != "command"}
        for flag in unknown:
            choose("option", flag, {f"--{key}": key for key in RunConfig().table()})
        config = RunConfig.parse(given)
        from fl_app.cli.simulate import run

        run(config)
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pressflower", description="Federated learning that sends far fewer bytes."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "train over simulated clients on this machine"
    simulate = commands.add_parser(
        "simulate",
        help=summary,
        description=summary,
        usage="%(prog)s [options]",
        allow_abbrev=False,
    )
    defaults = RunConfig().table()
    for field in RunConfig.model_fields.values():
        simulate.add_argument(
            f"--{field.alias}",
            dest=field.alias,
            default=argparse.SUPPRESS,
            metavar="X",
            help=f"{field.description} [{defaults[str(field.alias)]}]",
        )
    return parser
