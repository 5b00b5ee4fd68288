"""The files of one run. docs/running.md describes them."""

import hashlib
import json
import math
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
from safetensors.numpy import save_file

from fl_app.codecs import Arrays, digest
from fl_app.codecs.layout import contiguous
from fl_app.errors import InputError
from fl_app.files import replacing
from fl_app.workdir import user_path

FORMAT = 1


class RunFolder:
    def __init__(self, out: str | None) -> None:
        fresh_name = f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.path = user_path(out or fresh_name)
        self.config = self.path / "config.toml"
        self.rounds = self.path / "rounds.jsonl"
        self.model = self.path / "model.safetensors"
        self.summary = self.path / "summary.json"
        self.error = self.path / "error.txt"
        self.log = self.path / "flower.log"
        self._rounds_read = 0

    def check_unused(self) -> None:
        for path in self.config, self.rounds, self.model, self.summary, self.error:
            if path.exists():
                raise self._taken(path)

    def claim(self, marker: Path) -> None:
        """Create `marker`, unless this folder holds another run or one that is just starting."""
        try:
            self.check_unused()
            self.path.mkdir(parents=True, exist_ok=True)
            marker.touch(exist_ok=False)
        except OSError as error:
            if isinstance(error, FileExistsError) and self.path.is_dir():
                raise self._taken(marker) from None
            raise InputError(
                f"cannot use {self.path} as the run folder: {error.strerror}"
            ) from None

    def write_config(self, table: Mapping[str, Any]) -> None:
        self._write(self.config, tomli_w.dumps(table))

    def add_round(self, record: Mapping[str, Any], model: Arrays) -> None:
        """The model is saved each round, so that an interrupted run loses one round at most."""
        with replacing(self.model) as draft:
            save_file(contiguous(model), draft, {"round": str(record["round"])})
        with self.rounds.open("a", encoding="utf-8") as lines:
            lines.write(json.dumps(_without_nan(record)) + "\n")

    def write_summary(self, summary: Mapping[str, Any], model: Arrays) -> None:
        whole = {"format": FORMAT, **summary, "model_sha256": model_sha256(model)}
        self._write(self.summary, json.dumps(_without_nan(whole), indent=2) + "\n")

    def write_error(self, reason: str) -> None:
        self._write(self.error, reason + "\n")

    def new_rounds(self) -> list[dict[str, Any]]:
        """The rounds written whole since the last call."""
        if not self.rounds.exists():
            return []
        with self.rounds.open("rb") as file:
            file.seek(self._rounds_read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._rounds_read += sum(map(len, lines))
        return [json.loads(line) for line in lines]

    def _write(self, path: Path, text: str) -> None:
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")

    def _taken(self, evidence: Path) -> InputError:
        return InputError(
            f"{self.path} holds another run (it has {evidence.name}); choose another out folder"
        )


def model_sha256(model: Arrays) -> str:
    """Sorted by name, since safetensors keeps no order and the hash should follow from the file."""
    return digest({name: model[name] for name in sorted(model)}, hashlib.sha256)


def _without_nan(record: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no NaN, and a diverging run's loss can be one."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }
