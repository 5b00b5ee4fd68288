"""What the server knows of its run and its devices, as `pressflower status` shows it."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fl_app._util.files import replacing
from fl_app._util.printable import strictly_printable
from fl_app.deploy.server.federation_folder import FederationFolder
from fl_app.deploy.server.traffic import Tally

LONGEST_REASON = 500
ACTIVE = "waiting", "starting", "training", "delivering"


@dataclass
class DeviceRecord(Tally):
    version: str | None = None
    examples: int | None = None
    last_failure: str | None = None
    last_failure_at: float | None = None
    # The digest of the final model that it holds.
    holds: str | None = None

    def note_failure(self, reason: str) -> None:
        self.last_failure, self.last_failure_at = (
            strictly_printable(reason[:LONGEST_REASON]),
            time.time(),
        )


class RunStatus(BaseModel):
    # One of ACTIVE, or finished, stopped, failed, or interrupted by the server's end.
    state: str
    out: str | None = None
    is_detached: bool = False
    round: int = 0
    rounds: int | None = None
    scores: dict[str, float] = {}
    seconds_left: float | None = None
    # What it waits for, or why it failed.
    detail: str = ""


class DeviceStatus(BaseModel):
    name: str
    partition: int
    state: Literal["online", "reconnecting", "offline"]
    # The digest that its owner has yet to approve, or why it refuses the run.
    awaits_approval: str | None = None
    refusal: str | None = None
    version: str | None
    last_contact: float | None
    examples: int | None
    bytes_up: int
    bytes_down: int
    delivery_bytes: int
    has_final_model: bool = False
    last_failure: str | None
    last_failure_at: float | None


class ServerStatus(BaseModel):
    is_running: bool
    version: str | None = None
    address: str | None = None
    metrics: str | None = None


class FleetStatus(BaseModel):
    server: ServerStatus
    run: RunStatus | None
    devices: list[DeviceStatus]


class Records(BaseModel):
    """The part of the status that outlasts the server's process."""

    run: RunStatus | None = None
    devices: dict[str, DeviceRecord] = {}
    # The digest of the last finished run's model.
    final: str | None = None

    @classmethod
    def load(cls, file: Path) -> Records:
        """Nothing depends on these but the display, so a damaged file counts as none."""
        records = cls()
        with contextlib.suppress(FileNotFoundError, ValueError):
            records = cls.model_validate_json(file.read_bytes())
        if records.run and records.run.state in ACTIVE:
            records.run.state, records.run.seconds_left = "interrupted", None
        return records

    def save(self, file: Path) -> None:
        with contextlib.suppress(OSError), replacing(file) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")

    def device(self, name: str) -> DeviceRecord:
        return self.devices.setdefault(name, DeviceRecord())

    def offline_status(self, folder: FederationFolder) -> FleetStatus:
        """The status without a running server, from which that of a running one starts."""
        devices = []
        for name, device in folder.devices().items():
            record = self.devices.get(name, DeviceRecord())
            has_final = self.final is not None and record.holds == self.final
            known = {"name": name, "partition": device.partition, "has_final_model": has_final}
            devices.append(DeviceStatus.model_validate(vars(record) | known | {"state": "offline"}))
        return FleetStatus(server=ServerStatus(is_running=False), run=self.run, devices=devices)
