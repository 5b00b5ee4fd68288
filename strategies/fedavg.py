"""Federated averaging (McMahan et al., 2017)."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, Message, MetricRecord

from fl_app.wire import to_arrays, to_record
from fl_app.wire.protocol import model_first
from strategies.averaging import MetricsMean, ModelMean
from strategies.base import CodedStrategy


class FedAvg(CodedStrategy):
    """The new model is the mean of the clients' models, weighted by their examples."""

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        model, metrics = ModelMean(to_arrays(self.arrays)), MetricsMean()
        for content, examples in self.updates(server_round, replies):
            _, update = model_first(content)[0]
            model.add(to_arrays(update), examples)
            metrics.add(content, examples)
        return to_record(model.result()), metrics.result()
