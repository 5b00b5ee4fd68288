"""`pressflower simulate` as users run it, on Flower and Ray."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import time
import tomllib
from pathlib import Path

import psutil
import pytest
from safetensors.numpy import load_file

from fl_app.config import RunConfig
from fl_app.quiet import QUIET
from fl_app.runs.models import model_sha256
from tests.app.test_resume import run_here, without_time

CHECKOUT = Path(__file__).parents[2]
USER_MODELS = """
import torch
from torch import nn

def normalized(num_classes):
    layers = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(288, num_classes))

class Failing(nn.Linear):
    def forward(self, inputs):
        if self.training:
            raise MemoryError("[bold]too small a board")
        return super().forward(inputs.flatten(1))

def failing():
    return Failing(64, 10)
"""
# Run by every Python process of a simulation. It refuses the request, so that none can leave.
NETWORK_WATCH = """
import os, sys

def watch(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    with open(os.environ["HOSTS_LOG"], "a") as log:
        print(host, file=log)
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise OSError("refused")

sys.addaudithook(watch)
"""


class Simulation:
    """Starts the command, and follows every process and file that it makes."""

    def __init__(self, folder, *options, packages=None):
        self.folder, self.out, self.processes = folder, folder / "run", set()
        for name in "site", "tmp":
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "site" / "sitecustomize.py").write_text(NETWORK_WATCH)
        # Named like one of our packages, which it must not shadow.
        (folder / "clients.py").write_text("raise ImportError")
        (folder / "nets.py").write_text(USER_MODELS)
        environment = {key: value for key, value in os.environ.items() if key not in QUIET} | {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, [folder / "site", packages]))),
            "HOSTS_LOG": str(folder / "hosts"),
            "TMPDIR": str(folder / "tmp"),
        }
        scripts = packages / "bin" if packages else Path(sysconfig.get_path("scripts"))
        with (folder / "output").open("w") as output:
            self.process = psutil.Popen(
                [scripts / "pressflower", "simulate", "--out", "run", *options],
                cwd=folder,
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # A background job inherits Ctrl-C as ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def follow(self, until=lambda: False):
        deadline = time.monotonic() + 400
        while self.process.poll() is None and not until():
            with contextlib.suppress(psutil.NoSuchProcess):
                self.processes.update(self.process.children(recursive=True))
            if time.monotonic() > deadline:
                self.process.kill()
            time.sleep(0.2)
        return self.process.returncode

    def assert_left_nothing(self, within=0):
        alive = psutil.wait_procs(self.processes, timeout=within)[1]
        assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
        assert list((self.folder / "tmp").glob("pressflower*")) == []

    def summary(self):
        assert self.follow() == 0, self.output
        return json.loads((self.out / "summary.json").read_text())

    @property
    def output(self):
        return (self.folder / "output").read_text()


def test_the_default_run_learns_digits_quietly_and_leaves_a_run_folder(tmp_path):
    run = Simulation(tmp_path)
    summary = run.summary()
    run.assert_left_nothing()
    assert set((tmp_path / "hosts").read_text().split()) <= {"127.0.0.1", "::1", "localhost"}
    assert summary["accuracy"] >= 0.95 and summary["clients"] == 10
    assert "round 30/30  accuracy" in run.output
    rounds = [json.loads(line) for line in (run.out / "rounds.jsonl").read_text().splitlines()]
    assert rounds[0]["bytes_down"] == 0
    for key in "bytes_up", "bytes_down":
        assert summary[key] == sum(record[key] for record in rounds) < summary[f"raw_{key}"] / 1.5
    model = load_file(run.out / "model.safetensors")
    assert model_sha256(model) == summary["model_sha256"]
    model_bytes = sum(array.nbytes for array in model.values())
    assert summary["raw_bytes_up"] == summary["raw_bytes_down"] == 30 * 10 * model_bytes
    assert RunConfig.parse(tomllib.loads((run.out / "config.toml").read_text())).clients == 10


def test_lossless_means_lossless_in_two_runs_at_once_one_from_a_wheel(tmp_path):
    packages = tmp_path / "packages"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    subprocess.run([*pip, "--target", packages, CHECKOUT], check=True, capture_output=True)
    options = "--model nets:normalized --rounds 4 --clients 12 --fraction 0.3 --partition dirichlet"
    runs = [
        Simulation(tmp_path / "none", *options.split(), "--codec", "none"),
        Simulation(tmp_path / "pcodec", *options.split(), packages=packages),
    ]
    plain, coded = (run.summary() for run in runs)
    assert plain["model_sha256"] == coded["model_sha256"]
    assert plain["raw_bytes_up"] == coded["raw_bytes_up"]
    assert coded["bytes_up"] < plain["raw_bytes_up"] < plain["bytes_up"]


@pytest.mark.parametrize("lossy", [{"codec": "compact"}, {"codec": "stc", "algorithm": "oqfl"}])
def test_a_lossy_run_learns_and_equals_the_benchmarks_run_without_ray(tmp_path, lossy):
    options = lossy | {"rounds": 10, "clients": 4, "fraction": 0.5, "local-epochs": 3}
    run = Simulation(tmp_path, *(f"--{key}={value}" for key, value in options.items()))
    expected = run_here(tmp_path / "here", options)
    summary = run.summary()
    assert without_time(summary) == without_time(expected)
    assert summary["accuracy"] > 0.8 and summary["bytes_up"] < summary["raw_bytes_up"] / 20


def test_a_run_whose_clients_all_fail_says_why(tmp_path):
    run = Simulation(tmp_path, "--model", "nets.py:failing", "--clients", "1")
    assert run.follow() == 1
    reason = "client 0: MemoryError: [bold]too small a board\n"
    assert run.output == f"left out {reason}error: no client succeeded in round 1. {reason}"
    run.assert_left_nothing()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_no_process_and_keeps_its_rounds(tmp_path, sent, status):
    run = Simulation(tmp_path, "--rounds", "100000", "--clients", "1")
    run.follow(until=(run.out / "rounds.jsonl").exists)
    assert any(process.name() == "raylet" for process in run.processes if process.is_running())
    os.killpg(run.process.pid, sent)
    assert run.follow() == status
    run.assert_left_nothing(within=20 if sent == signal.SIGKILL else 0)
    assert "head.bias" in load_file(run.out / "model.safetensors")


def test_a_killed_run_is_resumed_with_more_rounds_and_ends_as_an_unbroken_one(tmp_path):
    options = {"codec": "compact", "error-feedback": "true", "clients": 6, "fraction": 0.5}
    flags = [f"--{key}={value}" for key, value in options.items()]
    run = Simulation(tmp_path, *flags, "--rounds", "1000")
    lines = run.out / "rounds.jsonl"
    run.follow(until=lambda: lines.exists() and lines.read_text().count("\n") >= 3)
    os.killpg(run.process.pid, signal.SIGKILL)
    run.follow()
    run.assert_left_nothing(within=20)
    rounds = lines.read_text().count("\n") + 3
    summary = Simulation(tmp_path, "--resume", "--rounds", str(rounds)).summary()
    unbroken = run_here(tmp_path / "unbroken", options | {"rounds": rounds})
    assert without_time(summary) == without_time(unbroken)
