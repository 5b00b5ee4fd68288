"""A run that the server follows itself, and takes up again after a restart."""

import threading
from typing import Any

from fl_app._util.files import write_private
from fl_app._util.notices import notify, warn
from fl_app._util.printable import strictly_printable
from fl_app.config import RunConfig
from fl_app.deploy.server.bundle import build_bundle, own_files_in
from fl_app.deploy.server.federation_folder import FederationFolder
from fl_app.deploy.server.run_start import run_to_end
from fl_app.deploy.server.status import Records, RunStatus
from fl_app.deploy.server.submission import Submission
from fl_app.runs import RunFolder
from fl_app.runs.events import describe

# A run also fails when the server is being stopped, which this long a wait tells apart.
SHUTDOWN_SECONDS = 2


class CancelledError(Exception):
    pass


class DetachedRun:
    """The submission stays in the federation's folder until its run has ended or is stopped."""

    def __init__(self, federation: FederationFolder, records: Records) -> None:
        self._federation, self._records, self._file = federation, records, federation.detached
        # Of the run that is going on. It is set when the run or the server is stopped.
        self._let_go: threading.Event | None = None

    @property
    def is_running(self) -> bool:
        return self._let_go is not None

    def start(self, submission: Submission) -> None:
        write_private(self._file, submission.model_dump_json().encode())
        out = str(submission.overrides["out"])
        if not (submission.overrides.get("resume") and self._shown(out)):
            self._records.run = RunStatus(state="waiting", out=out, is_detached=True)
        self._update(out, "waiting", "")
        self._let_go = let_go = threading.Event()
        threading.Thread(target=self._follow, args=[submission, let_go], daemon=True).start()

    def resume(self) -> None:
        """Go on with the run that the server's last process left, if there is one."""
        if not self._file.exists():
            return
        try:
            submission = _resumed(Submission.model_validate_json(self._file.read_bytes()))
        except ValueError as error:
            warn(reason := f"cannot go on with the detached run in {self._file}: {error}")
            self._records.run = RunStatus(state="failed", detail=strictly_printable(reason))
            return
        notify(f"going on with the detached run in {submission.overrides['out']}")
        self.start(submission)

    def cancel(self) -> None:
        self._file.unlink(missing_ok=True)
        if self.is_running and (run := self._records.run) and run.state == "waiting":
            run.state, run.detail = "stopped", ""
        self.let_go()

    def let_go(self) -> None:
        """Stop following the run, and leave it for the server's next start."""
        if self._let_go:
            self._let_go.set()
            self._let_go = None

    def _follow(self, submission: Submission, let_go: threading.Event) -> None:
        out = str(submission.overrides["out"])

        def report(kind: str, content: Any) -> None:
            if let_go.is_set():
                raise CancelledError
            if not (run := self._shown(out)):
                return
            # What the owners of devices have to do matters more than who else is late.
            asks_owners = run.state == "waiting" and "pressflower approve" in run.detail
            if kind == "warning" or (kind == "notice" and not asks_owners):
                run.detail = strictly_printable(content)

        try:
            run_to_end(self._federation, submission, report)
            state, detail = "finished", ""
        except Exception as error:
            state, detail = "failed", strictly_printable(describe(error))
            let_go.wait(SHUTDOWN_SECONDS)
        if not let_go.is_set():
            self._file.unlink(missing_ok=True)
            self._update(out, state, detail)
            self._let_go = None
            notify(f"the detached run in {out} has {state}" + (f": {detail}" if detail else ""))

    def _shown(self, out: str) -> RunStatus | None:
        run = self._records.run
        return run if run and run.out == out else None

    def _update(self, out: str, state: str, detail: str) -> None:
        if run := self._shown(out):
            run.state, run.detail, run.is_detached = state, detail, True


def _resumed(submission: Submission) -> Submission:
    """As `train --resume` would submit it. A run that never began starts afresh."""
    # The server may have been upgraded, and its old packages would count as a foreign app.
    bundle = build_bundle(own_files_in(submission.bundle))
    submission = submission.model_copy(update={"bundle": bundle})
    config = RunConfig.parse(submission.overrides)
    if not (folder := RunFolder(config.out)).config.exists():
        return submission
    # The size of the fleet that the run began with sets how many updates a round needs.
    config = config.updated({"resume": True, "clients": folder.read_config().table()["clients"]})
    overrides = {key: config.table()[key] for key in config.changed_options()}
    return submission.model_copy(update={"overrides": overrides})
