"""CodecGrid: a Flower Grid that codes the arrays in every message."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from flwr.app import Message
from flwr.serverapp import Grid

from fl_app.codecs import Codec
from fl_app.codecs.pairing import warm_up
from fl_app.errors import InputError, RunError
from fl_app.wire.server.call import Call
from fl_app.wire.server.exchange import Exchange
from fl_app.wire.server.ledger import Readings
from fl_app.wire.server.pipeline import Pipeline
from fl_app.wire.server.roll_call import RollCall
from fl_app.wire.server.roster import client_order
from fl_app.wire.server.settings import Settings
from fl_app.wire.server.snapshot import Snapshot
from fl_app.wire.server.wrapper import GridWrapper


class CodecGrid(GridWrapper):
    """Wraps the grid of any strategy. Its clients need `codec_mod`, and no setting.

    `error_feedback` is on by default for codecs that need it. Tensors named in `exact` travel
    losslessly. `seed` is for random codecs.

    Two facts about the app save bytes. `variances` names all of the model's variances; without
    it, any vector that could be one travels losslessly. `averages=True` says that the strategy
    only averages updates, so that noise in each cancels. Flower's FedAvg and ours need not say so.

    `window` limits the messages in flight. By default a simulation has enough to keep this
    machine's cores busy, and a deployment has no limit.

    A grid with a `folder` of its own can go on from a `snapshot`, which is then its `start`.
    """

    def __init__(
        self,
        grid: Grid,
        codec: str | Codec = "pcodec",
        downlink: str | Codec | None = None,
        window: int | None = None,
        *,
        error_feedback: bool | None = None,
        exact: Collection[str] = (),
        variances: Collection[str] | None = None,
        averages: bool | None = None,
        seed: int = 0,
        folder: Path | None = None,
        start: Snapshot | None = None,
    ) -> None:
        if isinstance(grid, CodecGrid):
            raise InputError("this grid is a CodecGrid already; wrap a grid only once")
        if window is not None and window < 1:
            raise InputError(f"window must be at least 1, not {window}")
        self.settings = Settings.choose(codec, downlink, error_feedback, exact, variances)
        self.codec, self.downlink = self.settings.codec, self.settings.downlink
        super().__init__(grid)
        self._window = window
        # What simulated clients will store besides, for `check_disk`.
        self.other_disk_bytes = 0
        self._folder = folder or Path(tempfile.mkdtemp(prefix="pressflower-"))
        self.close: Callable[[], object] = lambda: None
        if folder is None:
            self.close = weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._exchange = Exchange(grid, self.settings, seed, self._folder, start)
        self.ledger, self.is_simulated = self._exchange.ledger, self._exchange.is_simulated
        self._exchange.policy.aggregation.app_says = averages
        self._roll_call = RollCall(self._exchange, grid)
        self._pushed: dict[str, Call] = {}
        # The legacy API calls a grid from several threads.
        self._lock = threading.RLock()
        # Kernels compile here, once a machine, instead of in every simulated client at once.
        warm_up(self.settings.usual_specs)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        batch = list(messages)
        with self._lock:
            calls = [self._exchange.begin(message, len(batch)) for message in batch]
            pushed = {call.message.metadata.message_id: call for call in calls}
            self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        with self._lock:
            calls = {key: self._pushed[key] for key in message_ids if key in self._pushed}
            self._exchange.poll(calls.values())
            over = [self._pushed.pop(key) for key, call in calls.items() if call.is_over]
            replies = [self._exchange.finish(call) for call in over]
            self._exchange.prune()
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """A reply or an error for each message, in the order of the clients' ids."""
        replies = list(self.stream(messages, timeout))
        roster = self._exchange.roster
        replies.sort(key=lambda reply: client_order(roster.name_of(reply.metadata.src_node_id)))
        return replies

    def stream(
        self, messages: Iterable[Message], timeout: float | None = None
    ) -> Iterator[Message]:
        """Replies in the order of the messages, each decoded only when it is asked for."""
        batch = list(messages)
        with closing(self.pipeline(len(batch), timeout)) as pipeline:
            pipeline.add(batch)
            while pipeline:
                yield pipeline.finish(pipeline.wait(in_order=True))

    def pipeline(self, cohort: int, timeout: float | None = None) -> Pipeline:
        """For a strategy that sends more messages while others are on their way. Close it after."""
        return Pipeline(self._exchange, self._lock, self._window, cohort, timeout)

    @contextmanager
    def aggregating(self, averages: bool | None) -> Iterator[None]:
        """A strategy says whether it only averages the updates that it asks for in this block."""
        aggregation = self._exchange.policy.aggregation
        earlier, aggregation.strategy_says = aggregation.strategy_says, averages
        try:
            yield
        finally:
            aggregation.strategy_says = earlier

    def itemize_next_update(self) -> None:
        """Have the next client that trains also code each tensor alone, for `take_readings`."""
        self._exchange.itemize_next = True

    def take_readings(self) -> Readings:
        """What was measured since the last call."""
        readings, self._exchange.readings = self._exchange.readings, Readings()
        return readings

    def clients(
        self, at_least: int = 1, timeout: float = 3600, message_type: str | None = None
    ) -> dict[str, int]:
        """Each connected client's id and node, in id order.

        The first call waits for every node to answer its hello. Later calls wait only if too few
        have, so that a newcomer does not hold up a round. An app whose handlers all have named
        actions gives the `message_type` of one, such as `query.stats`.
        """
        with self._lock:
            return self._roll_call.take(at_least, timeout, message_type)

    @property
    def about(self) -> dict[str, str]:
        """What each client's `CodecMod(describe=...)` said of it."""
        return self._exchange.roster.about

    def brief(self, text: str) -> None:
        """Send `text` with every request, hellos too. Clients read it with `brief_of`."""
        self._exchange.brief = text

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """Store the snapshot within the block. The files behind it then stay until the next."""
        with self._lock:
            yield (snapshot := self._exchange.snapshot())
            self._exchange.pin(snapshot)
            self._exchange.prune()

    def require_whole_updates(self) -> None:
        """Also refuse updates without num-examples, or with other tensors than were sent."""
        self._exchange.strict = True

    def check_disk(self, model_bytes: int, clients: int, distinct_models: int) -> None:
        """Fail now if there is no room for the references, and for simulated clients' state."""
        self._folder.mkdir(parents=True, exist_ok=True)
        stored = sum(path.stat().st_size for path in self._folder.rglob("*"))
        # Behind a lossy downlink each client has its own view. They all keep two generations.
        views = clients if self.downlink.is_lossy else distinct_models
        held = views * (1 + 2 * self.is_simulated) if self.downlink.uses_reference else 0
        residuals = 2 * clients * (self.settings.error_feedback and self.is_simulated)
        needed = model_bytes * (held + residuals + 4) + self.other_disk_bytes
        free = shutil.disk_usage(self._folder).free
        if needed > free + stored:
            raise RunError(
                f"the clients' models need {needed / 1e9:.1f} GB, and {self._folder} "
                f"has {free / 1e9:.1f} GB free"
            )
