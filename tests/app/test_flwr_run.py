"""Plain `flwr run` on Ray."""

import json
import shutil
from pathlib import Path

import pytest
import tomli_w

from fl_app.launch.local_flower import local_flower

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def flower():
    with local_flower() as flower:
        yield flower


def flwr_run(flower, log, *arguments):
    with flower.run([str(argument) for argument in arguments], log) as process:
        process.wait(300)
    return log.read_text()


def test_the_checkout_is_a_flower_app(flower, tmp_path):
    overrides = f'rounds=3 out="{tmp_path}/run" client-eval-every=3'
    log = flwr_run(flower, tmp_path / "log", CHECKOUT, "--run-config", overrides)
    assert "round 3/3" in log, log
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["clients"] == 2 and min(summary["accuracy"], summary["client_accuracy"]) > 0.7
    bundled = flower.scratch / "flwr" / "apps"
    for package in "fl_app", "strategies", "clients":
        [copy] = bundled.glob(f"pressflower.*/{package}")
        sources = [
            {p.relative_to(at) for p in at.rglob("*.py")} for at in (copy, CHECKOUT / package)
        ]
        assert sources[0] == sources[1]


@pytest.mark.parametrize("generation", ["", "legacy_"])
def test_two_lines_add_the_codec_to_a_stock_app(flower, tmp_path, generation):
    app = tmp_path / "app"
    app.mkdir()
    # Named like one of our packages, which the wire must do without.
    shutil.copy(Path(__file__).with_name("stock_app.py"), app / "strategies.py")
    components = {f"{role}app": f"strategies:{generation}{role}" for role in ("server", "client")}
    table = {"publisher": "test", "components": components, "config": {"out": f"{tmp_path}/out"}}
    pyproject = {"project": {"name": "stock", "version": "1.0.0"}, "tool": {"flwr": {"app": table}}}
    (app / "pyproject.toml").write_text(tomli_w.dumps(pyproject))
    log = flwr_run(flower, tmp_path / "log", app)
    assert (tmp_path / "out").exists(), log
    result = json.loads((tmp_path / "out").read_text())
    assert result["moved"] == [3 * (1 + 3) / 2]
    assert result["bytes_up"] < result["raw_bytes_up"] * 0.8 and result["resyncs"] == 0
