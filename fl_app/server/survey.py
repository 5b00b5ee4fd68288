"""Meeting the clients before the first round."""

from flwr.serverapp import Grid
from pydantic import ValidationError

from fl_app.config import RunConfig
from fl_app.errors import InputError, first_few
from fl_app.notices import notify
from fl_app.tasks.agreement import agree
from fl_app.tasks.brief import Brief, Hello
from fl_app.tasks.site import Site
from fl_app.wire import CodecGrid


def count_simulated(wire: CodecGrid, config: RunConfig) -> int:
    clients = len(wire.clients(timeout=config.round_timeout))
    if config.clients not in (None, clients):
        raise InputError(
            f"clients is {config.clients}, but Flower has {clients} nodes; add "
            f"--federation-config num-supernodes={config.clients}"
        )
    return clients


def survey(grid: Grid, config: RunConfig) -> tuple[int, Brief]:
    """Ask the devices what data they have. Returns their number and what to tell them."""
    wire = CodecGrid(grid, "none")
    wire.brief(Brief(is_survey=True).model_dump_json(exclude_defaults=True))
    names = wire.clients(config.clients or config.min_updates, config.round_timeout)
    notify(f"{len(names)} device(s) ready: {first_few(names, 10)}")
    hellos = {name: _read(name, wire.about[name]) for name in names}
    profiles = {name: hello.profile for name, hello in hellos.items() if hello.profile}
    if profiles and not config.dataset and (empty := sorted(hellos.keys() - profiles.keys())):
        raise InputError(
            f"these devices have no data: {first_few(empty)}; give each its own dataset, or name "
            "one for the run"
        )
    numbers = [
        hello.partition for hello in hellos.values() if not hello.profile or hello.profile.is_public
    ]
    return len(names), Brief(
        partitions=max(numbers, default=-1) + 1,
        clients_evaluate=bool(profiles) and not config.dataset,
        form=agree(profiles, Site(config.dataset).profile(config)) if profiles else None,
    )


def _read(name: str, about: str) -> Hello:
    try:
        return Hello.model_validate_json(about)
    except ValidationError as error:
        raise InputError(f"client {name} described its data in an unknown way: {error}") from None
