"""What a device does with the frames of a session: judge runs, download files, answer requests."""

import asyncio
import contextlib
import time
from pathlib import Path

from fl_app._util.notices import notify, warn
from fl_app._util.printable import strictly_printable
from fl_app.deploy.device.downloads import Downloads
from fl_app.deploy.device.gatekeeper import Gatekeeper
from fl_app.deploy.device.run_process import RunProcess, failure
from fl_app.deploy.device.stored_models import Label, StoredModels
from fl_app.deploy.link import frames
from fl_app.deploy.link.frames import Agenda, Blob, Offer, Reply, Request, Standing, Verdict
from fl_app.deploy.link.handshake import Welcome
from fl_app.deploy.link.packing import LinkError

# How often a device looks for a new approval, or for a download to try again.
REVIEW_SECONDS = 1
READY = Verdict(state="ready")


class Duties:
    """`approve_command` is what the owner types before a digest."""

    def __init__(self, state: Path, gatekeeper: Gatekeeper, approve_command: str) -> None:
        self._gatekeeper, self._approve_command = gatekeeper, approve_command
        self._downloads, self._models = Downloads(state), StoredModels(state)
        self._processes: dict[int, RunProcess] = {}
        self._has_request = asyncio.Event()
        # Whether nothing but a frame from the server can change this device's standing.
        self._is_settled = True
        self._announced: set[Verdict] = set()
        self.begin(Welcome(session="", received=0, node=0), "")

    def begin(self, welcome: Welcome, server_version: str) -> None:
        """Start a new session. The processes of runs that go on are kept."""
        self.session, self._node = welcome.session, welcome.node
        self._server_version = server_version
        self.stream = frames.FrameStream(self._take)
        self._agenda: Agenda | None = None
        self._told: Standing | None = None
        self._fetching: Blob | None = None
        self._request: Request | None = None

    async def serve(self) -> None:
        """Answer requests until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._answer_requests())
                while True:
                    await asyncio.sleep(REVIEW_SECONDS)
                    if not self._is_settled:
                        self._review()
        finally:
            for process in self._processes.values():
                process.stop()

    def _take(self, frame: frames.Frame) -> None:
        if isinstance(frame, Agenda):
            self._agenda = frame
            with contextlib.suppress(OSError):  # A fault of the disk is reported where it matters.
                self._tidy(frame)
        elif isinstance(frame, Request) and self._request is None:
            self._request = frame
            self._has_request.set()
        elif isinstance(frame, frames.Piece) and self._agenda and self._fetching:
            self._store(self._agenda, self._fetching, frame)
            self._fetching = None
        else:
            raise LinkError(f"the server sent a {frame.kind} out of turn")
        self._review()

    def _review(self) -> None:
        """Tell the server what has changed here, and ask for the next piece of what is lacking."""
        if not (agenda := self._agenda):
            return
        verdicts = [(run, self._judge(offer)) for run, offer in agenda.runs]
        lacking = [offer.code for offer in _offers_in(agenda) if self._lacks_code(offer)]
        held, final = self._models.final(), agenda.final
        is_behind = final and not (held and held.stem == final.file.digest)
        if final and is_behind:
            lacking.append(final.file)
        standing = Standing(
            verdicts=[(run, verdict) for run, verdict in verdicts if verdict],
            holds=held.stem if held else None,
            problem=self._downloads.recent_failure(final.file) if final and is_behind else "",
        )
        if standing != self._told:
            self._told = standing
            self.stream.send(standing)
            self._announce({verdict for _, verdict in standing.verdicts})
        self._is_settled = not lacking and all(verdict == READY for _, verdict in verdicts)
        due = [blob for blob in lacking if blob and not self._downloads.recent_failure(blob)]
        if due and not self._fetching:
            self._fetching = due[0]
            self.stream.send(self._downloads.next_want(due[0]))

    def _judge(self, offer: Offer) -> Verdict | None:
        if offer.code and self._lacks_code(offer):
            if reason := self._downloads.recent_failure(offer.code):
                return Verdict(state="refused", detail=f"it cannot take the run's code: {reason}")
            return None
        try:
            return self._gatekeeper.judge(offer, self._server_version)
        except OSError as error:
            return Verdict(state="refused", detail=f"it cannot use its state folder: {error}")

    def _lacks_code(self, offer: Offer) -> bool:
        code, permits = offer.code, self._gatekeeper.permits
        return code is not None and not permits.code_folder(code.digest).exists()

    def _announce(self, verdicts: set[Verdict]) -> None:
        for verdict in verdicts - self._announced:
            if verdict.state == "waiting":
                command = f"{self._approve_command} {verdict.detail}"
                warn(
                    f"a run needs your approval. See what it would run or read with "
                    f"`{self._approve_command}`, and allow it with `{command}`"
                )
            elif verdict.state == "refused":
                warn(f"refused a run: {strictly_printable(verdict.detail)}")
        self._announced = verdicts

    def _store(self, agenda: Agenda, blob: Blob, piece: frames.Piece) -> None:
        final = agenda.final
        is_code = blob in [offer.code for offer in _offers_in(agenda)]
        if not (is_code or (final and blob == final.file)):
            return
        try:
            if is_code and blob.size > frames.LARGEST_CODE:
                raise ValueError(f"it is larger than {frames.LARGEST_CODE // 2**20} MiB")
            if not (file := self._downloads.add(blob, piece)):
                return
            if is_code:
                self._gatekeeper.permits.unpack(blob.digest, file)
                file.unlink()
            elif final:
                self._judge(final.offer)  # The owner can then approve the code that builds it.
                self._models.keep_final(file, Label.of(self._gatekeeper.clear(final.offer)))
                notify("received the final model")
        except (OSError, ValueError) as error:
            warn(f"cannot store a file from the server: {strictly_printable(str(error))}")
            self._downloads.note_failure(blob, str(error))

    def _tidy(self, agenda: Agenda) -> None:
        """Stop the processes of runs that have ended, and delete what nothing needs any more."""
        for run in self._processes.keys() - dict(agenda.runs).keys():
            self._processes.pop(run).stop()
        code = {offer.code.digest for offer in _offers_in(agenda) if offer.code}
        self._gatekeeper.permits.forget_unused_code(code)
        self._downloads.keep_only(code | {agenda.final.file.digest if agenda.final else ""})
        if not self._processes:
            self._models.forget_old_runs()

    async def _answer_requests(self) -> None:
        while True:
            await self._has_request.wait()
            self._has_request.clear()
            if request := self._request:
                started, stream = time.monotonic(), self.stream
                try:
                    reply = await self._answer(request)
                except OSError as error:
                    reply = failure(f"{type(error).__name__}: {error}")
                if stream is self.stream:
                    self._request = None
                    stream.send(reply)
                    notify(f"answered a request in {time.monotonic() - started:.1f} s")
                del request, reply

    async def _answer(self, request: Request) -> Reply:
        """Each request is judged anew, so a withdrawn approval holds from the next one on."""
        run, started = request.run, time.time()
        offer = dict(self._agenda.runs).get(run) if self._agenda else None
        verdict = self._judge(offer) if offer else None
        if offer is None or verdict != READY:
            if run in self._processes:
                self._processes.pop(run).stop()
            is_refused = verdict and verdict.state == "refused"
            return failure(verdict.detail if verdict and is_refused else "it is not in this run")
        clearance = self._gatekeeper.clear(offer)
        if run not in self._processes or not self._processes[run].is_alive:
            self._processes[run] = RunProcess(run, clearance)
        reply = await self._processes[run].answer(self._node, request)
        self._models.label_personal(Label.of(clearance), started)
        return reply


def _offers_in(agenda: Agenda) -> list[Offer]:
    return [offer for _, offer in agenda.runs] + ([agenda.final.offer] if agenda.final else [])
