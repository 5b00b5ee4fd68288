"""Reading a run folder, whole, unfinished or damaged."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from fl_app.errors import InputError
from fl_app.runs.result import Run
from tests.report.folders import write_run

OLD_RUN = Path(__file__).parents[1] / "app" / "run-v1"


def test_a_run_of_the_first_format_is_read():
    run = Run(OLD_RUN)
    assert (run.bytes_up, run.bytes_down) == (1343, 874)
    assert run.raw_bytes_up == run.raw_bytes_down == 10400
    assert run.accuracy == 326 / 359 and run.client_accuracy is None
    assert run.config.codec == "topk:ratio=0.1"
    assert [record["round"] for record in run.history] == [1, 2]
    assert sum(tensor.size for tensor in run.model.values()) == 650
    assert not run.is_partial and run.personal_models == {} and run.about == {}


def test_an_unfinished_run_gives_what_it_has_so_far(tmp_path):
    run = write_run(tmp_path, [0.5, 0.7, None], is_finished=False)
    with run.folder.rounds.open("ab") as lines:
        lines.write(b'{"round": 4, "failures": {"\xe7\x8c')
    assert run.summary is None and len(run.history) == 3
    assert (run.accuracy, run.bytes_up, run.raw_bytes_down) == (0.7, 300, 1200)
    with pytest.raises(InputError, match="no model yet"):
        _ = run.model


def test_partial_and_personal_models_are_found(tmp_path):
    run = write_run(tmp_path, [], about={"private": ["head.bias"]}, is_finished=False)
    run.folder.add_round({"round": 1}, {"w": np.array([1.5, -2], ml_dtypes.bfloat16)})
    run.folder.personal.mkdir()
    (path := run.folder.personal / "pi.2.safetensors").touch()
    assert run.is_partial and run.personal_models == {"pi.2": path}
    assert run.model["w"].dtype == ml_dtypes.bfloat16 and run.model["w"].tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("summary.json", json.dumps({"format": 2}), "format 2; upgrade"),
        ("summary.json", '{"form', "summary.json is damaged"),
        ("summary.json", "{}", "names no format"),
        ("rounds.jsonl", '{"round": 1}\n[2]\n', "line 2 of .* is damaged"),
        ("config.toml", "rounds = -1", "bad rounds"),
    ],
)
def test_damage_is_named(tmp_path, name, content, message):
    run = write_run(tmp_path, [0.5])
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        _ = run.config, run.history


def test_other_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no config\.toml"):
        Run(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        Run(tmp_path / "absent")
