"""The Flower app that a launcher submits."""

from pathlib import Path

import tomli_w

from fl_app.config import RunConfig

CONFIG_TABLE = "[tool.flwr.app.config]\n"
COMPONENTS = {"serverapp": "fl_app.server_app:app", "clientapp": "fl_app.client_app:app"}


def stage_app(folder: Path, config: RunConfig) -> Path:
    """A pyproject alone: simulated nodes run on this machine, where the code is installed."""
    app = {"publisher": "pressflower", "components": COMPONENTS, "config": config.table()}
    project = {"name": "pressflower-run", "version": "1.0.0", "description": "", "license": ""}
    folder.mkdir()
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (folder / "pyproject.toml").write_text(text, encoding="utf-8")
    return folder


def with_current_options(pyproject: str) -> str:
    """Flower wants every run option declared in pyproject.toml, whose last table this rewrites."""
    head = pyproject.partition(CONFIG_TABLE)[0]
    return head + CONFIG_TABLE + tomli_w.dumps(RunConfig().table())


if __name__ == "__main__":
    path = Path("pyproject.toml")
    path.write_text(with_current_options(path.read_text()))
