"""One run, from meeting its clients to its summary."""

from contextlib import ExitStack, suppress

from flwr.serverapp import Grid

from fl_app._util.notices import notify, warn
from fl_app.codecs import Arrays
from fl_app.codecs.layout import layout_of
from fl_app.config import RunConfig
from fl_app.errors import InputError
from fl_app.privacy.downlink import downlink_of
from fl_app.privacy.planning import first_state
from fl_app.runs import RunFolder
from fl_app.runs.events import Record, Report, describe
from fl_app.server.option_checks import check_options_apply
from fl_app.server.recorded_rounds import Training
from fl_app.server.state import RunState, earlier_state
from fl_app.server.survey import Fleet, check_same_data, count_simulated, survey
from fl_app.tasks.brief import Brief
from fl_app.tasks.workload import Workload
from fl_app.training.conditions import DelayingGrid
from fl_app.wire import CodecGrid
from fl_app.wire.server.wrapper import is_simulation


def run(grid: Grid, config: RunConfig, report: Report) -> Record:
    folder = RunFolder(config.out)
    with ExitStack() as stack:
        # A new run leaves no folder behind until it has passed its checks.
        if is_old := folder.is_resumed_by(config):
            stack.enter_context(folder.locked())
        earlier = earlier_state(config, folder)
        workload, wire, state = _meet_clients(grid, config, folder, earlier and earlier[0])
        weights = workload.starting_weights()
        if earlier:
            _check_same_model(earlier[1], weights)
            earlier[0].check_continued_by(state)
            state, weights = earlier
            notify(f"resuming after round {state.round}")
        if not is_old:
            stack.enter_context(folder.locked())
            folder.check_unused()
        try:
            training = Training(workload, wire, folder, state)
            training.open_folder(weights)
            del earlier, weights  # Or this model would stay in memory for the whole run.
            return training.run(report)
        except Exception as error:
            with suppress(OSError):  # The cause may be a full disk.
                folder.write_error(describe(error))
            raise


def _meet_clients(
    grid: Grid,
    config: RunConfig,
    folder: RunFolder,
    earlier: RunState | None,
) -> tuple[Workload, CodecGrid, RunState]:
    is_simulated = is_simulation(grid)
    if earlier:
        fleet = Fleet(earlier.clients, earlier.brief, earlier.classes_by_device)
        workload = Workload(config, brief=fleet.brief)
    else:
        fleet = Fleet(0, Brief(), {}) if is_simulated else survey(grid, config)
        workload = Workload.for_new_run(config, fleet.brief)
        check_options_apply(grid, workload)
    brief = workload.brief
    wire = CodecGrid(
        DelayingGrid(grid) if config.slow_share else grid,
        config.codec,
        downlink_of(config),
        error_feedback=config.error_feedback,
        exact=workload.exact_tensors(),
        variances=workload.buffers(),  # Naming them all spares the wire a guess.
        seed=config.seed,
        folder=folder.wire,
        start=earlier.wire if earlier else None,
    )
    told = brief.model_copy(update={"weights_digest": workload.weights_digest})
    if earlier and not (is_simulated or earlier.is_simulated):
        check_same_data(wire, config, told, earlier)
    wire.brief(told.to_text())
    clients = count_simulated(wire, config) if is_simulated else fleet.size
    partitions = brief.partitions if workload.has_test_set else 0
    workload.check(clients if is_simulated else partitions)
    if workload.has_test_set and workload.data.remark:
        warn(workload.data.remark)
    state = RunState(
        is_simulated=is_simulated,
        clients=clients,
        brief=brief,
        fingerprint=workload.data.fingerprint() if workload.has_test_set else None,
        weights_digest=workload.weights_digest,
        classes_by_device=fleet.classes,
    )
    if config.is_private and not earlier:
        state.privacy = first_state(workload, clients, is_simulated)
    return workload, wire, state


def _check_same_model(stored: Arrays, built: Arrays) -> None:
    if layout_of(stored).tensors != layout_of(built).tensors:
        raise InputError("the model's tensors are not those that the run started with")
