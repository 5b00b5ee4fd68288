"""Flower's ServerApp: a run config in, a run folder out."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_app.codecs import Arrays
from fl_app.codecs.layout import layout_of
from fl_app.conditions import DelayingGrid
from fl_app.config import LAUNCHER_KEY, QUEUE_KEY, RunConfig
from fl_app.errors import InputError, RunError
from fl_app.notices import notify, warn
from fl_app.runs import RunFolder
from fl_app.runs.events import Record, Report, describe, reporting_to
from fl_app.server.state import RunState, earlier_state
from fl_app.server.survey import count_simulated, survey
from fl_app.server.training import Training
from fl_app.tasks.brief import Brief
from fl_app.tasks.task import Task
from fl_app.wire import CodecGrid
from fl_app.wire.wrapper import is_simulation

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    with reporting_to(str(context.run_config.get(LAUNCHER_KEY, ""))) as report:
        config = RunConfig.parse(context.run_config)
        if queue := context.run_config.get(QUEUE_KEY):
            _run_each(grid, config, json.loads(Path(str(queue)).read_bytes()), report)
        else:
            report("summary", _run(grid, config, {}, report))


def _run_each(grid: Grid, common: RunConfig, queue: list[Record], report: Report) -> None:
    """Several runs on the same nodes. One that fails, as by diverging, does not stop the rest."""
    for changes in queue:
        report("run", changes["out"])
        try:
            _run(grid, common.updated(changes), changes, report)
        except RunError as error:
            warn(f"the run in {changes['out']} failed: {error}")
    report("summary", {})


def _run(grid: Grid, config: RunConfig, changes: Record, report: Report) -> Record:
    folder = RunFolder(config.out)
    with ExitStack() as stack:
        # A new run leaves no folder behind until it has passed its checks.
        if is_old := folder.is_resumed_by(config):
            stack.enter_context(folder.locked())
        earlier = earlier_state(config, folder)
        task, wire, state = _meet_clients(grid, config, changes, folder, earlier and earlier[0])
        weights = task.starting_weights()
        if earlier:
            _check_same_model(earlier[1], weights)
            earlier[0].check_continued_by(state)
            state, weights = earlier
            notify(f"resuming after round {state.round}")
        if not is_old:
            stack.enter_context(folder.locked())
            folder.check_unused()
        try:
            return Training(task, wire, folder, state).run(weights, report)
        except Exception as error:
            with suppress(OSError):  # The cause may be a full disk.
                folder.write_error(describe(error))
            raise


def _meet_clients(
    grid: Grid, config: RunConfig, changes: Record, folder: RunFolder, earlier: RunState | None
) -> tuple[Task, CodecGrid, RunState]:
    is_simulated, clients, brief = is_simulation(grid), 0, Brief()
    if not is_simulated:
        config.check_suits_devices()
    if earlier:
        clients, brief = earlier.clients, earlier.brief
    elif not is_simulated:
        clients, brief = survey(grid, config)
    task = Task(config, brief=brief)
    wire = CodecGrid(
        DelayingGrid(grid) if config.slow_share else grid,
        config.codec,
        config.downlink,
        error_feedback=config.error_feedback,
        exact=task.exact_tensors(),
        seed=config.seed,
        folder=folder.wire,
        start=earlier.wire if earlier else None,
    )
    of_today = {"options": json.dumps(changes), "weights_digest": (digest := task.weights_digest())}
    wire.brief(brief.model_copy(update=of_today).model_dump_json(exclude_defaults=True))
    if is_simulated:
        clients = count_simulated(wire, config)
    task.check(clients if is_simulated else brief.partitions * task.has_test_set)
    state = RunState(
        is_simulated=is_simulated,
        clients=clients,
        brief=brief,
        fingerprint=task.data.fingerprint() if task.has_test_set else None,
        weights_digest=digest,
    )
    return task, wire, state


def _check_same_model(stored: Arrays, built: Arrays) -> None:
    if layout_of(stored).tensors != layout_of(built).tensors:
        raise InputError("the model's tensors are not those that the run started with")
