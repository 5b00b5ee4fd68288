"""The real ServerApp and ClientApp, stopped at chosen moments and resumed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.in_process import InProcessGrid, run_in_process
from fl_app.config import RunConfig
from fl_app.errors import InputError
from fl_app.runs import RunFolder, checkpoint
from fl_app.server import training

OPTIONS = {"model": "mlp-small", "clients": 5, "fraction": 0.6, "rounds": 5, "batch-size": 64}


def run_here(out, options):
    run_in_process(RunConfig.parse(options | {"out": str(out)}))
    return json.loads((out / "summary.json").read_text())


def without_time(record):
    return record | {"seconds": None, "codec_seconds": None}


def history(out):
    return [without_time(json.loads(line)) for line in (out / "rounds.jsonl").open()]


@pytest.mark.parametrize(
    "lossy",
    [{}, {"codec": "compact"}, {"codec": "stc", "downlink": "topk", "client-eval-every": 2}],
)
def test_a_run_stopped_at_any_step_ends_as_an_unbroken_one(tmp_path, monkeypatch, lossy):
    unbroken = run_here(tmp_path / "unbroken", OPTIONS | lossy)
    out, left = tmp_path / "run", [0]

    def stopping(function):
        def call(*arguments):
            left[0] -= 1
            if not left[0]:
                raise KeyboardInterrupt
            return function(*arguments)

        return call

    monkeypatch.setattr(training, "save_checkpoint", stopping(training.save_checkpoint))
    monkeypatch.setattr(InProcessGrid, "answer", stopping(InProcessGrid.answer))
    for name in "write_config", "rewind", "add_round", "write_summary":
        monkeypatch.setattr(RunFolder, name, stopping(getattr(RunFolder, name)))
    # Each try gets a step further than the last. The first five steps are hellos.
    for steps in range(5, 100):
        left[0] = steps
        try:
            summary = run_here(out, OPTIONS | lossy | {"resume": True})
            break
        except KeyboardInterrupt:
            pass
    assert steps > 14 and without_time(summary) == without_time(unbroken)
    assert history(out) == history(tmp_path / "unbroken")
    assert summary["resyncs"] == summary["lost_states"] == 0


@pytest.fixture
def finished(tmp_path):
    return tmp_path, run_here(tmp_path, OPTIONS | {"rounds": 2})


def test_resuming_a_finished_run_changes_nothing(finished):
    out, summary = finished
    again = run_here(out, OPTIONS | {"rounds": 2, "resume": True})
    assert without_time(again) == without_time(summary) and len(history(out)) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.5}, "lr was 'auto', not 0.5"),
        ({"rounds": 1}, "has had 2 already"),
        ({"clients": 4}, "had 5 clients, not 4"),
        ({"dataset": "other.npz"}, "data set is not the one"),
        ({"resume": False}, "holds another run"),
    ],
)
def test_a_resume_that_would_be_another_run_is_refused(finished, monkeypatch, change, message):
    out, summary = finished
    monkeypatch.chdir(out)
    np.savez("other.npz", x_train=np.ones((100, 8, 8)), y_train=np.arange(100) % 10)
    with pytest.raises(InputError, match=message):
        run_here(out, OPTIONS | {"resume": True} | change)
    assert json.loads((out / "summary.json").read_text()) == summary


def test_a_damaged_or_newer_checkpoint_is_refused(finished):
    path = RunFolder(str(finished[0])).checkpoint
    checkpoint.save_checkpoint(path, {"format": 2}, {})
    with pytest.raises(InputError, match="format 2, from a newer release"):
        run_here(finished[0], OPTIONS | {"resume": True})
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="cannot resume from"):
        run_here(finished[0], OPTIONS | {"resume": True})


def test_a_run_folder_of_format_1_is_resumed(tmp_path):
    shutil.copytree(Path(__file__).with_name("run-v1"), out := tmp_path / "run")
    options = RunFolder(str(out)).read_config().table() | {"rounds": 3, "resume": True}
    summary = run_here(out, options)
    assert [record["round"] for record in history(out)] == [1, 2, 3]
    assert summary["resyncs"] == summary["lost_states"] == 0
