"""`pressflower client`."""

import stat
from argparse import Namespace
from contextlib import suppress

from fl_app.cli.output import log_notices
from fl_app.deploy.device import Device
from fl_app.deploy.invite import Invite
from fl_app.errors import InputError
from fl_app.notices import notify
from fl_app.tasks.site import Site, absolute_source, check_own_data
from fl_app.waiting import holding
from fl_app.workdir import user_path


def client(options: Namespace) -> None:
    log_notices()
    invite = Invite.read(path := user_path(options.invite))
    with suppress(OSError):  # A copy is often readable by all. A read-only mount stays as it is.
        path.chmod(stat.S_IMODE(path.stat().st_mode) & stat.S_IRWXU)
    if Site(options.dataset).has_own_data:
        notify(check_own_data(options.dataset))
    if options.weights and not user_path(options.weights).exists():
        raise InputError(f"there are no weights at {user_path(options.weights)}")
    state = user_path(options.state_dir) if options.state_dir else invite.usual_state_folder()
    settings = {
        "client-id": invite.name,
        "partition-id": invite.partition,
        "state-dir": str(state),
        "dataset": options.dataset and absolute_source(options.dataset),
        "data-dir": options.data_dir and str(user_path(options.data_dir)),
        "weights": options.weights and str(user_path(options.weights)),
    }
    node_config = {key: value for key, value in settings.items() if value is not None}
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_taken = f"another client is running with the state folder {state}"
    with holding(state / "client.lock", 2, is_taken):
        Device(invite, node_config, state / "pressflower-apps").run()
