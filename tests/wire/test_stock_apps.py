"""Flower's own strategies give the same model with the two lines as without them."""

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp import ServerApp, strategy

from fl_app.wire import CodecGrid, codec_mod, to_arrays, to_record
from tests.samples import assert_identical
from tests.wire.harness import START, Federation, client_app, local_step


# Two clients, since a sum of two floats does not depend on the order of arrival.
@pytest.mark.parametrize("kind", [strategy.FedAvg, strategy.FedAdam, strategy.FedMedian])
def test_message_api(kind):
    def fit(arrays, client):
        moved, examples = local_step(arrays, client)
        return {"w": moved["w"].astype(np.float32)}, examples

    def fit_weights(arrays, client):
        return fit(START | arrays, client)

    start = to_record({"w": START["w"]})
    plain = kind().start(Federation(client_app(fit_weights, mods=[]), 2), start, num_rounds=3)
    grid = CodecGrid(Federation(client_app(fit_weights), 2))
    coded = kind().start(grid, start, num_rounds=3)
    assert_identical(to_arrays(coded.arrays), to_arrays(plain.arrays))
    assert coded.evaluate_metrics_clientapp == plain.evaluate_metrics_clientapp
    assert grid.ledger.bytes_up < grid.ledger.raw_bytes_up / 2


def test_a_stock_strategy_is_spared_nan():
    def fit(arrays, client):
        return arrays | {"w": arrays["w"] * (np.nan if client else 2)}, 1

    grid = CodecGrid(Federation(client_app(fit), 2))
    result = strategy.FedAvg().start(grid, to_record({"w": START["w"]}), num_rounds=1)
    assert_identical(to_arrays(result.arrays), {"w": START["w"] * 2})


class LegacyClient(NumPyClient):
    def __init__(self, client):
        self.client = client

    def get_parameters(self, config):
        return [START["w"]]

    def fit(self, parameters, config):
        moved, examples = local_step(START | {"w": parameters[0]}, self.client)
        return [moved["w"]], examples, {}

    def evaluate(self, parameters, config):
        return float(parameters[0].sum()), 1, {}


def legacy_model(wrap, mods):
    models = []
    legacy = LegacyFedAvg(evaluate_fn=lambda number, arrays, config: models.append(arrays[0]))

    def client_fn(context):
        return LegacyClient(context.node_config["partition-id"]).to_client()

    def server_fn(context):
        return ServerAppComponents(strategy=legacy, config=ServerConfig(num_rounds=3))

    grid = wrap(Federation(ClientApp(client_fn, mods=mods), 2))
    ServerApp(server_fn=server_fn)(grid, Context(1, 1, {}, RecordDict(), {}))
    return {"w": models[-1]}, grid


def test_legacy_api():
    plain, _ = legacy_model(lambda grid: grid, [])
    coded, grid = legacy_model(CodecGrid, [codec_mod])
    assert not np.array_equal(plain["w"], START["w"])
    assert_identical(coded, plain)
    assert grid.ledger.bytes_up < grid.ledger.raw_bytes_up / 2
