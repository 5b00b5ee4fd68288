"""FedBuff (Nguyen et al., 2022): clients train all the time, and each full buffer is a round."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid

from fl_app.codecs import Arrays
from fl_app.errors import InputError, RunError
from fl_app.wire import CodecGrid, to_arrays, to_record
from fl_app.wire.lossy import rebased
from fl_app.wire.pipeline import Pipeline
from strategies.averaging import ModelMean
from strategies.base import CodedStrategy
from strategies.cohorts import drawn

LARGEST_DEFAULT_BUFFER = 10
# A run gives up after this many failures in a row for each client at work.
PATIENCE = 30


class FedBuff(CodedStrategy):
    """`fraction_train` of the clients are at work at any moment.

    The model moves by the mean of `buffer_size` changes, by default half as many as are at work
    and at most 10. Each counts by its examples, and is damped by 2^(-staleness / `half_life`).
    Tensors in `buffers` are measured and not learned, so they move towards the clients' values.
    """

    is_synchronous = False

    def __init__(
        self,
        *codecs: Any,
        buffer_size: int | None = None,
        staleness_bound: int = 10,
        half_life: float = 2.0,
        buffers: Collection[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(*codecs, **options)
        if (buffer_size is not None and buffer_size < 1) or staleness_bound < 0 or half_life <= 0:
            raise InputError("buffer_size and half_life must be above 0, staleness_bound >= 0")
        self.buffer_size, self.staleness_bound = buffer_size, staleness_bound
        self.half_life, self.buffers = half_life, set(buffers)
        self._pipeline: Pipeline | None = None
        # For each node at work, the round in which it began.
        self._busy: dict[int, int] = {}
        # Of the reply that is being read.
        self._staleness, self._started_from = 0, dict[str, Any]()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        raise InputError("FedBuff is asynchronous, so another strategy's start() cannot run it")

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        model = to_arrays(self.arrays)
        mean, damped_away = ModelMean(model), 0.0
        for update in self.updates(server_round, replies):
            weight = update.examples * 2 ** (-self._staleness / self.half_life)
            mean.add(self._carried_over(update.arrays, model), weight)
            damped_away += update.examples - weight
            self.report.details.setdefault("staleness", []).append(self._staleness)
        if damped_away:
            mean.add(model, damped_away)
        return to_record(mean.result()), self.report.train_metrics

    def _carried_over(self, arrays: Arrays, model: Arrays) -> Arrays:
        """Today's model plus the client's change."""
        measured = {name: arrays[name] for name in self.buffers & arrays.keys()}
        return rebased(arrays, self._started_from, model) | measured

    def collect(self, number: int, config: ConfigRecord, grid: CodecGrid) -> Iterator[Message]:
        at_work = self.cohort_size(self.fraction_train, len(self.clients(grid)))
        size = self.buffer_size or min(LARGEST_DEFAULT_BUFFER, max(1, at_work // 2))
        if self._pipeline is None:
            self._pipeline = grid.pipeline(size, self.timeout)
            self.cleanup.callback(self._stop)
        pipeline, asked, failed = self._pipeline, Counter[str](), 0
        self.report.details["rejected"] = 0
        while len(self.report.trained) < size:
            pipeline.add(self._new_requests(number, config, grid, asked))
            call = pipeline.wait(in_order=False)
            self._staleness = number - self._busy.pop(call.node)
            if not call.failure and self._staleness > self.staleness_bound:
                call.fail(f"its update is {self._staleness} rounds old, past the staleness bound")
                self.report.details["rejected"] += 1
            self._started_from = {} if call.failure else dict(pipeline.model_of(call))
            yield pipeline.finish(call)
            if (failed := failed + 1 if call.failure else 0) > PATIENCE * at_work:
                raise RunError(f"{failed} updates in a row failed. {self.reasons_for_failures()}")
        pipeline.prune()
        if number == self.last_round:
            self._stop()

    def may_evaluate(self, node: int) -> bool:
        """A client's state allows it one request at a time."""
        return node not in self._busy

    def _new_requests(
        self, number: int, config: ConfigRecord, grid: CodecGrid, asked: Counter[str]
    ) -> Iterator[Message]:
        clients = self.clients(grid)
        vacant = self.cohort_size(self.fraction_train, len(clients)) - len(self._busy)
        idle = [client for client, node in clients.items() if node not in self._busy]
        # One that has failed waits for the next model, unless nobody else could work.
        sound = [client for client in idle if client not in self.report.failures]
        idle = sound if sound or self._busy else idle
        # Those that have not had this model yet come first.
        queue = sorted(drawn(idle, (self.seed, "train", number)), key=asked.__getitem__)
        for client in queue[: max(vacant, 0)]:
            repeat = {"repeat": asked[client]} if asked[client] else {}
            asked[client] += 1
            self._busy[clients[client]] = number
            yield self.request(
                MessageType.TRAIN, clients[client], self.arrays, {**config, **repeat}
            )

    def _stop(self) -> None:
        if self._pipeline is not None:
            self._pipeline.close()
        self._pipeline, self._busy = None, {}
