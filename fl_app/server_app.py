"""Flower's ServerApp: a run config in, a run folder out."""

from contextlib import ExitStack, suppress
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fl_app.codecs import Arrays
from fl_app.codecs.layout import layout_of
from fl_app.config import LAUNCHER_KEY, RunConfig
from fl_app.errors import InputError
from fl_app.notices import notify
from fl_app.runs import RunFolder
from fl_app.runs.events import Record, Report, describe, reporting_to
from fl_app.server.state import RunState, earlier_state
from fl_app.server.survey import count_simulated, survey
from fl_app.server.training import Training
from fl_app.tasks.brief import Brief
from fl_app.tasks.task import Task
from fl_app.wire import CodecGrid
from fl_app.wire.snapshot import Snapshot
from fl_app.wire.wrapper import is_simulation

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    with reporting_to(str(context.run_config.get(LAUNCHER_KEY, ""))) as report:
        report("summary", _run(grid, RunConfig.parse(context.run_config), report))


def wire_for(
    grid: Grid,
    config: RunConfig,
    task: Task,
    folder: Path | None = None,
    start: Snapshot | None = None,
) -> CodecGrid:
    return CodecGrid(
        grid,
        config.codec,
        config.downlink,
        error_feedback=config.error_feedback,
        exact=task.exact_tensors(),
        seed=config.seed,
        folder=folder,
        start=start,
    )


def _run(grid: Grid, config: RunConfig, report: Report) -> Record:
    folder = RunFolder(config.out)
    with ExitStack() as stack:
        # A new run leaves no folder behind until it has passed its checks.
        if is_old := folder.is_resumed_by(config):
            stack.enter_context(folder.locked())
        earlier = earlier_state(config, folder)
        task, wire, state = _meet_clients(grid, config, folder, earlier[0] if earlier else None)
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
            return Training(config, task, wire, folder, state).run(weights, report)
        except Exception as error:
            with suppress(OSError):  # The cause may be a full disk.
                folder.write_error(describe(error))
            raise


def _meet_clients(
    grid: Grid, config: RunConfig, folder: RunFolder, earlier: RunState | None
) -> tuple[Task, CodecGrid, RunState]:
    is_simulated, clients, brief = is_simulation(grid), 0, Brief()
    if earlier:
        clients, brief = earlier.clients, earlier.brief
    elif not is_simulated:
        clients, brief = survey(grid, config)
    task = Task(config, brief=brief)
    wire = wire_for(grid, config, task, folder.wire, earlier.wire if earlier else None)
    wire.brief(brief.model_dump_json(exclude_defaults=True))
    if is_simulated:
        clients = count_simulated(wire, config)
    task.check(clients if is_simulated else brief.partitions * task.has_test_set)
    fingerprint = task.data.fingerprint() if task.has_test_set else None
    state = RunState(
        is_simulated=is_simulated, clients=clients, brief=brief, fingerprint=fingerprint
    )
    return task, wire, state


def _check_same_model(stored: Arrays, built: Arrays) -> None:
    if layout_of(stored).tensors != layout_of(built).tensors:
        raise InputError("the model's tensors are not those that the run started with")
