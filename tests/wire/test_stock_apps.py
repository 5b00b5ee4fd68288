"""Flower's own strategies give the same model with the two lines as without them."""

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp import ServerApp, strategy

from fl_app.wire import CodecGrid, codec_mod, to_arrays, to_record
from tests.samples import assert_identical
from tests.wire.harness import START, Federation, ask, client_app, local_step


def private(wrapper, **options):
    return lambda: wrapper(
        strategy.FedAvg(), noise_multiplier=0.01, num_sampled_clients=2, **options
    )


FIXED, ADAPTIVE = {"clipping_norm": 0.05}, {"clipped_count_stddev": 1.0}
STOCK = {
    "FedAvg": (strategy.FedAvg, []),
    "FedProx": (lambda: strategy.FedProx(proximal_mu=0.1), []),
    "FedAdam": (strategy.FedAdam, []),
    "FedMedian": (strategy.FedMedian, []),
    "server, fixed": (private(strategy.DifferentialPrivacyServerSideFixedClipping, **FIXED), []),
    "server, adaptive": (
        private(strategy.DifferentialPrivacyServerSideAdaptiveClipping, **ADAPTIVE),
        [],
    ),
    "client, fixed": (
        private(strategy.DifferentialPrivacyClientSideFixedClipping, **FIXED),
        [fixedclipping_mod],
    ),
    "client, adaptive": (
        private(strategy.DifferentialPrivacyClientSideAdaptiveClipping, **ADAPTIVE),
        [adaptiveclipping_mod],
    ),
}


# Two clients, since a sum of two floats does not depend on the order of arrival.
@pytest.mark.parametrize("name", STOCK)
def test_message_api(name):
    def fit(arrays, client):
        moved, examples = local_step(START | arrays, client)
        return {"w": moved["w"].astype(np.float32)}, examples

    def result(grid):
        np.random.seed(0)  # Flower draws its noise from this.
        return kind().start(grid, to_record({"w": START["w"]}), num_rounds=3)

    kind, mods = STOCK[name]
    plain = result(Federation(client_app(fit, mods), 2))
    coded = result(grid := CodecGrid(Federation(client_app(fit, [codec_mod, *mods]), 2)))
    assert not np.array_equal(to_arrays(plain.arrays)["w"], START["w"])
    assert_identical(to_arrays(coded.arrays), to_arrays(plain.arrays))
    assert coded.evaluate_metrics_clientapp == plain.evaluate_metrics_clientapp
    assert grid.ledger.bytes_up < grid.ledger.raw_bytes_up * 0.8


def test_masked_values_survive_but_do_not_shrink():
    masked = {"w": np.random.RandomState(0).randint(2**32, size=(32, 64), dtype=np.uint32)}
    grid = CodecGrid(federation := Federation(client_app(lambda arrays, client: (masked, 1))))
    assert_identical(to_arrays(ask(grid, federation.nodes[0]).content["arrays"]), masked)
    assert grid.ledger.bytes_up > grid.ledger.raw_bytes_up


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
