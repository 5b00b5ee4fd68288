"""Somebody else's Flower app, on NumPy alone, in both generations of the API."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from fl_app.wire import CodecGrid, codec_mod

START = [np.arange(4096, dtype=np.float32).reshape(64, 64)]


def step(weights, context):
    return [weights[0] + 1 + 2 * context.node_config["partition-id"]]


def save(context, weights, grid):
    result = {"moved": np.unique(weights[0] - START[0]).tolist(), **asdict(grid.ledger)}
    Path(context.run_config["out"]).write_text(json.dumps(result))


server = ServerApp()
client = ClientApp(mods=[codec_mod])


@server.main()
def main(grid, context):
    grid = CodecGrid(grid, codec="pcodec")
    result = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord(START), num_rounds=3)
    save(context, result.arrays.to_numpy_ndarrays(), grid)


@client.train()
def train(message, context):
    arrays = ArrayRecord(step(message.content["arrays"].to_numpy_ndarrays(), context))
    metrics = MetricRecord({"num-examples": 1})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


class LegacyClient(NumPyClient):
    def __init__(self, context):
        self.node = context

    def get_parameters(self, config):
        return START

    def fit(self, parameters, config):
        return step(parameters, self.node), 1, {}


def client_fn(context):
    return LegacyClient(context).to_client()


legacy_server = ServerApp()
legacy_client = ClientApp(client_fn, mods=[codec_mod])


@legacy_server.main()
def legacy_main(grid, context):
    models, grid = [], CodecGrid(grid)
    strategy = LegacyFedAvg(fraction_evaluate=0, evaluate_fn=lambda _, w, __: models.append(w))
    components = ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=3))
    ServerApp(server_fn=lambda context: components)(grid, context)
    save(context, models[-1], grid)
