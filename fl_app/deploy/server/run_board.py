"""The server's view of its runs: what each offers to devices, how far it is, and its traffic."""

import secrets
import time
from collections import deque
from statistics import fmean

from fl_app._flower.link_state import LinkState
from fl_app._util.notices import warn
from fl_app._util.printable import strictly_printable
from fl_app.config import AUTO
from fl_app.deploy.link.frames import Verdict
from fl_app.deploy.server.catalogue import Catalogue
from fl_app.deploy.server.offers import Package, package_of
from fl_app.deploy.server.reception import Reception
from fl_app.deploy.server.status import ACTIVE, Records, RunStatus
from fl_app.deploy.server.waiting_devices import describe_holdouts
from fl_app.runs.gateway_calls import RoundNews, RoundReceipt

# A proposal ends when the command that made it has not asked about it for this long.
LEASE_SECONDS = 15
# The time left is judged from this many rounds.
RECENT_ROUNDS = 20


class RunBoard:
    """A proposal is a run that has not started, which devices judge while `train` waits for them.

    The catalogue has it under an id of its own, beside the runs that are open in Flower.
    """

    def __init__(
        self, state: LinkState, catalogue: Catalogue, records: Records, reception: Reception
    ) -> None:
        self._state, self._catalogue = state, catalogue
        self._records, self._reception = records, reception
        self.proposal: int | None = None
        self._renewed = 0.0
        # The run or proposal that `records.run` describes.
        self.shown: int | None = None
        self._durations: deque[float] = deque(maxlen=RECENT_ROUNDS)
        self._counted = self._round_traffic()
        self._holdouts: list[str] = []

    def propose(self, package: Package, is_detached: bool) -> int:
        self.proposal, self._renewed = secrets.randbits(63), time.monotonic()
        self._open(self.proposal, package, "waiting", is_detached)
        return self.proposal

    def renew(self) -> None:
        self._renewed = time.monotonic()

    def withdraw(self) -> None:
        if self.proposal is not None:
            del self._catalogue.runs[self.proposal]
            self._close(self.proposal, "stopped", "")
            self.proposal = None
            self.publish()

    def refresh(self) -> None:
        """Follow the runs that have started or ended in Flower."""
        runs, in_flower = self._catalogue.runs, self._state.open_runs()
        if time.monotonic() - self._renewed > LEASE_SECONDS:
            self.withdraw()
        for run in runs.keys() - in_flower - {self.proposal}:
            del runs[run]
            self._close(run, *self._state.outcome_of(run))
            self.publish()
        for run in in_flower - runs.keys():
            earlier = self._records.run if self.proposal else None
            package = package_of(*self._state.about_run(run))
            self._open(run, package, "starting", bool(earlier and earlier.is_detached))
            self.withdraw()
        holdouts = describe_holdouts(self.verdicts(self.shown))
        for sentence in set(holdouts) - set(self._holdouts):
            warn(sentence)
        self._holdouts = holdouts

    def publish(self) -> None:
        for session in self._reception.sessions.values():
            session.update_agenda()

    def verdicts(self, run: int | None) -> dict[str, Verdict | None]:
        """Of each device that is online; None while it decides. A SuperNode runs anything."""
        if run is None or run not in self._catalogue.runs:
            return {}
        verdicts: dict[str, Verdict | None] = dict.fromkeys(
            self._state.online_names(), Verdict(state="ready")
        )
        return verdicts | {
            it.name: it.verdicts.get(run) for it in self._reception.sessions.values()
        }

    def note_round(self, run: int, news: RoundNews) -> RoundReceipt:
        if news.examples is None:
            for record in self._records.devices.values():
                record.examples = None
        for name, examples in (news.examples or {}).items():
            self._records.device(name).examples = examples
        for name, reason in news.failures.items():
            if name in self._records.devices:
                self._records.device(name).note_failure(reason)
        if (status := self._records.run) and run == self.shown:
            self._durations.append(news.seconds)
            status.state, status.out, status.detail = "training", news.out, ""
            status.round, status.rounds, status.scores = news.round, news.rounds, news.scores
            status.seconds_left = fmean(self._durations) * (news.rounds - news.round)
        # A delivery is tallied just before the socket takes it, so a difference may dip briefly.
        (up, down), (earlier_up, earlier_down) = self._round_traffic(), self._counted
        self._counted = up, max(down, earlier_down)
        return RoundReceipt(
            bytes_up=up - earlier_up,
            bytes_down=max(0, down - earlier_down),
            holdouts=describe_holdouts(self.verdicts(run)),
        )

    def _round_traffic(self) -> tuple[int, int]:
        records = self._records.devices.values()
        down = sum(record.bytes_down - record.delivery_bytes for record in records)
        return sum(record.bytes_up for record in records), down

    def _open(self, run: int, package: Package, state: str, is_detached: bool) -> None:
        if not self._catalogue.runs:
            self._counted = self._round_traffic()
        self._catalogue.runs[run], options = package, package.offer.options
        out, rounds = str(options.get("out", AUTO)), options.get("rounds")
        status = RunStatus(
            state=state,
            out=None if out == AUTO else out,
            is_detached=is_detached,
            rounds=rounds if isinstance(rounds, int) else None,
        )
        if options.get("resume") and (earlier := self._records.run) and earlier.out == status.out:
            status.round, status.scores = earlier.round, earlier.scores
        self._records.run, self.shown = status, run
        self._durations.clear()
        self.publish()

    def _close(self, run: int, state: str, detail: str) -> None:
        if (status := self._records.run) and run == self.shown and status.state in ACTIVE:
            status.state, status.detail, status.seconds_left = (
                state,
                strictly_printable(detail),
                None,
            )
