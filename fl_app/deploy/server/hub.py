"""The parts of a running server, and the loop that keeps them in step with Flower."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable

from fl_app._flower.link_state import LinkState
from fl_app._util.printable import strictly_printable
from fl_app.deploy.server.catalogue import Catalogue
from fl_app.deploy.server.federation_folder import FederationFolder
from fl_app.deploy.server.reception import Reception
from fl_app.deploy.server.run_board import RunBoard
from fl_app.deploy.server.status import FleetStatus, Records, ServerStatus
from fl_app.deploy.server.traffic import CountingListener

MAIL_SECONDS = 0.02
REVIEW_SECONDS = 0.5
SAVE_SECONDS = 30


class Hub:
    def __init__(
        self,
        folder: FederationFolder,
        state: LinkState,
        listener: CountingListener,
        about: ServerStatus,
    ) -> None:
        self.folder, self.state, self._about = folder, state, about
        self.records, self.catalogue = Records.load(folder.records), Catalogue(folder.final)
        self.reception = Reception(folder, state, self.catalogue, self.records, listener)
        self.board = RunBoard(state, self.catalogue, self.records, self.reception)
        # For devices of the first release, whose polls are held open until they have mail.
        self.polls: defaultdict[bytes, asyncio.Event] = defaultdict(asyncio.Event)

    async def watch(self, goes_on: Callable[[], bool]) -> None:
        """Wake the devices that have mail, follow the runs, and drop devices that are gone."""
        reviewed = saved = 0.0
        saved_state = None
        while goes_on():
            await asyncio.sleep(MAIL_SECONDS)
            for key in self.state.keys_with_mail():
                session = self.reception.sessions.get(key)
                (session.has_mail if session else self.polls[key]).set()
            if (now := time.monotonic()) - reviewed > REVIEW_SECONDS:
                reviewed = now
                self.board.refresh()
                self.reception.end_lapsed()
                self._drop_revoked()
            run_state = self.records.run and self.records.run.state
            if now - saved > SAVE_SECONDS or run_state != saved_state:
                saved, saved_state = now, run_state
                self.records.save(self.folder.records)

    def status(self) -> FleetStatus:
        status = self.records.offline_status(self.folder).model_copy(update={"server": self._about})
        online, verdicts = self.state.online_names(), self.board.verdicts(self.board.shown)
        cut = {it.name for it in self.reception.sessions.values() if not it.is_connected}
        for device in status.devices:
            if device.name in online:
                device.state = "reconnecting" if device.name in cut else "online"
            if (verdict := verdicts.get(device.name)) and verdict.state == "waiting":
                device.awaits_approval = strictly_printable(verdict.detail)
            elif verdict and verdict.state == "refused":
                device.refusal = strictly_printable(verdict.detail)
        return status

    def _drop_revoked(self) -> None:
        for key in self.state.known_keys():
            if self.folder.is_revoked(key):
                self.reception.end(key, "was revoked")
                self.polls[key].set()
