"""Simulations on Flower and Ray, from run configs to finished run folders."""

import importlib.util
import json
from collections.abc import Sequence

from fl_app.config import LAUNCHER_KEY, QUEUE_KEY, RunConfig
from fl_app.cores import usable_cores
from fl_app.errors import InputError, RunError
from fl_app.launch.app_folder import pyproject_with
from fl_app.launch.local_flower import has_ray_cluster, last_lines, local_flower
from fl_app.runs import RunFolder
from fl_app.runs.events import Follower, Record, Report

DEFAULT_CLIENTS = 10
# Of a GPU, for a client that trains on anything but video.
USUAL_GPU_SHARE = 0.25


def simulate(config: RunConfig, folder: RunFolder, report: Report) -> Record:
    """Returns the run's summary, or raises InputError or RunError."""
    return _launch([_settled(config, folder)], folder, report, is_queue=False)


def simulate_each(configs: Sequence[RunConfig], parent: RunFolder, report: Report) -> None:
    """Runs over the same clients, with one start of Flower and Ray. The log goes to `parent`."""
    settled = [_settled(config, RunFolder(config.out)) for config in configs]
    _launch(settled, parent, report, is_queue=True)


def _settled(config: RunConfig, folder: RunFolder) -> RunConfig:
    if importlib.util.find_spec("ray") is None:
        raise InputError("simulation needs Ray: install Pressflower with its [simulation] extra")
    if ":" in (config.device or ""):
        raise InputError(
            f"Ray deals out the GPUs, so device cannot be {config.device} in a simulation; "
            "choose with CUDA_VISIBLE_DEVICES"
        )
    return folder.settle(config.updated({"clients": config.clients or DEFAULT_CLIENTS}))


def _launch(
    configs: Sequence[RunConfig], folder: RunFolder, report: Report, is_queue: bool
) -> Record:
    with local_flower() as flower, Follower() as follower:
        resources = _check(configs)  # While Flower starts.
        folder.create()
        common = configs[0].table()
        run_config = common | {LAUNCHER_KEY: follower.address}
        if is_queue:
            changes = [
                {key: value for key, value in table.items() if key == "out" or value != common[key]}
                for table in map(RunConfig.table, configs)
            ]
            (queue := flower.scratch / "queue.json").write_text(json.dumps(changes))
            run_config[QUEUE_KEY] = str(queue)
        # A pyproject alone: simulated nodes run where the code is installed.
        (app := flower.scratch / "app").mkdir()
        (app / "pyproject.toml").write_bytes(pyproject_with(run_config))
        with flower.run([str(app), "--federation-config", resources], folder.log) as process:
            summary = follower.follow(report, lambda: process.poll() is None)
    if summary is None:
        raise RunError(f"Flower stopped early. The end of {folder.log}:\n{last_lines(folder.log)}")
    return summary


def _check(configs: Sequence[RunConfig]) -> str:
    """Check the data and the model, and return Flower's federation config for them."""
    from fl_app.tasks.hardware import compute_device
    from fl_app.tasks.task import Task

    for config in {config.algorithm: config for config in configs}.values():
        (task := Task(config)).check(config.clients or DEFAULT_CLIENTS)
    gpu_share = config.gpu_share or 0
    if compute_device(config.device).type == "cuda":
        gpu_share = gpu_share or (1 if len(task.form.input_shape) == 4 else USUAL_GPU_SHARE)
    elif gpu_share and not has_ray_cluster():
        raise InputError(f"gpu-share is {gpu_share}, but torch finds no CUDA device here")
    return federation_config(config, gpu_share)


def federation_config(config: RunConfig, gpu_share: float) -> str:
    """No more workers than there are clients in a round: each one costs a copy of torch."""
    clients = config.clients or DEFAULT_CLIENTS
    nodes = f"num-supernodes={clients} client-resources-num-gpus={float(gpu_share)}"
    if has_ray_cluster():
        return f"{nodes} client-resources-num-cpus={config.threads}"
    workers = max(1, min(usable_cores() // config.threads, round(config.fraction * clients)))
    return f"{nodes} client-resources-num-cpus=1 init-args-num-cpus={workers}"
