"""The process of a simulation: Flower's engine on Ray, and the server's side of each run.

`flwr run` would put a SuperLink and two more processes before it, which cost seconds.
"""

import importlib
import logging
import os
import sys
import threading
import traceback
from pathlib import Path
from queue import SimpleQueue

import ray
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.simulation.run_simulation import _run_simulation
from flwr.supercore.telemetry import EventType

from fl_app.config import RunConfig
from fl_app.errors import InputError, RunError
from fl_app.launch.app_folder import COMPONENTS
from fl_app.launch.job import Job, has_ray_cluster, workers_for
from fl_app.notices import warn
from fl_app.runs import RunFolder
from fl_app.runs.events import Record, Report, reporting_to

# Of a GPU, for a client that trains on anything but video.
USUAL_GPU_SHARE = 0.25


def simulate(job: Job, report: Report) -> Record:
    configs = [RunConfig.parse(table) for table in job.runs]
    # Torch loads while Ray starts.
    loading = threading.Thread(target=importlib.import_module, args=["fl_app.server.run"])
    loading.start()
    if not has_ray_cluster():
        ray.init(
            num_cpus=workers_for(configs[0]), include_dashboard=False, logging_level=logging.WARNING
        )
    loading.join()
    from fl_app.server.run import run

    gpu_share = _check(configs)
    _write_output_to(RunFolder(job.folder))
    grid = _start_nodes(configs[0], gpu_share)
    if not job.is_comparison:
        return run(grid, configs[0], report, tell_options=True)
    for config in configs:
        report("run", config.out)
        try:
            run(grid, config, report, tell_options=True)
        except RunError as error:  # One that diverges does not stop the rest.
            warn(f"the run in {config.out} failed: {error}")
    return {}


def _check(configs: list[RunConfig]) -> float:
    """Check the data and the model, and return each client's share of a GPU."""
    from fl_app.tasks.hardware import compute_device
    from fl_app.tasks.task import Task

    for config in {config.algorithm: config for config in configs}.values():
        (task := Task(config)).check(config.clients or 1)
    if compute_device(config.device).type == "cuda":
        return config.gpu_share or (1 if len(task.form.input_shape) == 4 else USUAL_GPU_SHARE)
    if config.gpu_share and not has_ray_cluster():
        raise InputError(f"gpu-share is {config.gpu_share}, but torch finds no CUDA device here")
    return config.gpu_share or 0


def _write_output_to(folder: RunFolder) -> None:
    folder.create()
    with folder.log.open("ab") as log:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log.fileno(), stream.fileno())


def _start_nodes(config: RunConfig, gpu_share: float) -> Grid:
    """The nodes last as long as this process."""
    grids, app = SimpleQueue[Grid](), ServerApp()
    cpus = config.threads if has_ray_cluster() else 1

    @app.main()
    def hand_over(grid: Grid, context: Context) -> None:
        grids.put(grid)
        threading.Event().wait()

    def serve() -> None:
        try:
            _run_simulation(
                config.clients or 1,
                EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
                server_app=app,
                client_app_attr=COMPONENTS["clientapp"],
                backend_config={"client_resources": {"num_cpus": cpus, "num_gpus": gpu_share}},
            )
        except Exception:
            traceback.print_exc()
        os._exit(1)

    threading.Thread(target=serve, daemon=True).start()
    return grids.get()


if __name__ == "__main__":
    given = Job.model_validate_json(Path(sys.argv[1]).read_bytes())
    with reporting_to(given.follower) as reporter:
        reporter("summary", simulate(given, reporter))
