"""One simulation on Flower and Ray, from a run config to a finished run folder."""

import importlib.util
import json
import time
from collections.abc import Callable
from typing import Any

from fl_app.config import RunConfig
from fl_app.cores import usable_cores
from fl_app.errors import InputError, RunError
from fl_app.launch.app_folder import stage_app
from fl_app.launch.local_flower import last_lines, local_flower
from fl_app.runs import RunFolder
from fl_app.workdir import user_path

DEFAULT_CLIENTS = 10
Record = dict[str, Any]


def simulate(config: RunConfig, folder: RunFolder, on_round: Callable[[Record], None]) -> Record:
    """Returns the run's summary, or raises InputError or RunError."""
    if importlib.util.find_spec("ray") is None:
        raise InputError("simulation needs Ray: install Pressflower with its [simulation] extra")
    clients = config.clients or DEFAULT_CLIENTS
    data_dir = config.data_dir and str(user_path(config.data_dir))
    settled = {"clients": clients, "out": str(folder.path), "data_dir": data_dir}
    config = config.model_copy(update=settled)
    folder.check_unused()
    with local_flower() as flower:
        # Imported and checked while Flower starts.
        from fl_app.tasks.task import Task

        Task(config).check(clients)
        folder.claim(folder.log)
        app = stage_app(flower.scratch / "app", config)
        arguments = [str(app), "--federation-config", _federation(config, clients)]
        with flower.run(arguments, folder.log) as process:
            is_over = False
            while not is_over:
                time.sleep(0.05)
                is_over = (
                    process.poll() is not None or folder.summary.exists() or folder.error.exists()
                )
                for record in folder.new_rounds():
                    on_round(record)
    if folder.summary.exists():
        return dict(json.loads(folder.summary.read_bytes()))
    if folder.error.exists():
        raise RunError(folder.error.read_text(encoding="utf-8").strip())
    raise RunError(f"Flower stopped early. The end of {folder.log}:\n{last_lines(folder.log)}")


def _federation(config: RunConfig, clients: int) -> str:
    """No more workers than there are clients in a round: each one costs a copy of torch."""
    workers = max(1, min(usable_cores() // config.threads, round(config.fraction * clients)))
    return f"num-supernodes={clients} client-resources-num-cpus=1 init-args-num-cpus={workers}"
