"""Telling the operator which devices take no part in a run, and what would change that."""

from collections import defaultdict
from collections.abc import Mapping

from fl_app._util.printable import strictly_printable
from fl_app.deploy.link.frames import Verdict
from fl_app.errors import first_few


def describe_holdouts(verdicts: Mapping[str, Verdict | None]) -> list[str]:
    """A sentence for each group of devices that wait for one approval or refuse for one reason."""
    groups: defaultdict[Verdict, list[str]] = defaultdict(list)
    for name, verdict in sorted(verdicts.items()):
        if verdict and verdict.state != "ready":
            groups[verdict].append(name)
    return [strictly_printable(_sentence(verdict, names)) for verdict, names in groups.items()]


def _sentence(verdict: Verdict, names: list[str]) -> str:
    listed = first_few(names, 20)
    if verdict.state == "refused":
        return f"the run is refused by {listed}: {verdict.detail}"
    # A device is not trusted with the text of a command that someone may paste.
    digest = verdict.detail if verdict.detail.isalnum() else "DIGEST"
    invite = f"{names[0]}.toml" if len(names) == 1 else "INVITE"
    return (
        f"waiting for approval on {listed}: the run needs code or a path that the owner has not "
        f"allowed. On the device, run: pressflower approve {invite} {digest}"
    )
