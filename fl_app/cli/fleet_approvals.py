"""`pressflower approve`, on a device."""

from argparse import Namespace

from fl_app._util.printable import strictly_printable
from fl_app.deploy.device.permits import Permit, Permits
from fl_app.deploy.invite import state_folder_of
from fl_app.errors import InputError


def approve(options: Namespace) -> None:
    permits = Permits(state := state_folder_of(options.invite, options.state_dir))
    if options.digest:
        permit = permits.find(options.digest)
        (permits.withdraw if options.withdraw else permits.approve)(permit)
        _show("no longer approved" if options.withdraw else "approved", permit, permits)
        return
    if options.withdraw:
        raise InputError("--withdraw needs the digest of an approval")
    for permit in permits.listed("approved"):
        _show("approved", permit, permits)
    for permit in (waiting := permits.listed("waiting")):
        _show("waiting", permit, permits)
    if waiting:
        print("Code can do all that the client's user can. Read it, then add its digest here.")
    else:
        print(f"nothing waits for approval in {state}")


def _show(state: str, permit: Permit, permits: Permits) -> None:
    lines = [f"runs the Flower app {permit.app}"] if permit.app else []
    lines += [f"uses {value} as {key}" for key, value in permit.needs]
    if permit.code:
        files = (path for path in permits.code_folder(permit.code).rglob("*") if path.is_file())
        sent = sorted(path for path in files if "__pycache__" not in path.parts)
        lines += [f"brings {path} ({path.stat().st_size:,} bytes)" for path in sent]
    print(
        f"{permit.digest}  {state}", *(f"  {strictly_printable(line)}" for line in lines), sep="\n"
    )
