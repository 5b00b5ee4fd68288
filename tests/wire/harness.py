"""Flower's own grid, link state and ClientApp in one process, with a hook for faults."""

import uuid

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import (
    HEARTBEAT_INTERVAL_INF,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
)
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.task_pb2 import Task
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.server.superlink.linkstate.in_memory_linkstate import RunRecord
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid

from fl_app.wire import codec_mod, to_arrays, to_record
from tests.samples import trained

START = {"w": trained((32, 64))[1], "steps": np.array(0)}


class Federation(InMemoryGrid):
    """Clients answer one at a time, last first, as the server polls."""

    def __init__(self, app, clients=3, **node_config):
        factory = LinkStateFactory(
            FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
        )
        super().__init__(factory, pull_interval=0.001)
        run = Run.create_empty(run_id=1)
        run.primary_task_id, run.federation_id = 1, NOOP_FEDERATION_ID
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, 1, SUPERLINK_NODE_ID
        self.state.run_ids[1] = RunRecord(run=run)
        self.state.task_store[1] = Task(task_id=1, run_id=1)
        self.set_run(run)
        self.app, self.contexts, self.node_config = app, {}, node_config
        self.requests, self.replies = [], []
        # Given each reply and its client's number; returns the reply, or None to lose it.
        self.tamper = lambda reply, client: reply
        self.nodes = [self.connect(client) for client in range(clients)]

    def connect(self, client):
        key, forever = uuid.uuid4().bytes, HEARTBEAT_INTERVAL_INF
        node = self.state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, forever)
        self.state.acknowledge_node_heartbeat(node, forever)
        node_config = {"partition-id": client, **self.node_config}
        self.contexts[node] = Context(1, node, node_config, RecordDict(), {})
        return node

    def disconnect(self, node):
        self.state.delete_node(NOOP_FLWR_AID, node)
        del self.contexts[node]

    def pull_messages(self, message_ids):
        for node, context in reversed(self.contexts.items()):
            for request in self.state.get_message_ins(node, limit=1):
                self.serve(request, context)
                return super().pull_messages(message_ids)
        return super().pull_messages(message_ids)

    def serve(self, request, context):
        self.requests.append(request)
        try:
            reply = self.app(over_the_network(request), context)
        except Exception as error:
            reply = Message(Error(2, repr(error)), reply_to=request)
        reply = self.tamper(over_the_network(reply), context.node_config["partition-id"])
        if reply is not None:
            self.replies.append(reply)
            reply.metadata.__dict__["_message_id"] = uuid.uuid4().hex
            self.state.store_message_res(reply)


def over_the_network(message):
    return message_from_proto(message_to_proto(message))


def local_step(arrays, client):
    """Client c trains on c + 1 examples and moves every weight by (c + 1) / 1024."""
    moved = {"w": arrays["w"] + np.float32((client + 1) / 1024), "steps": arrays["steps"] + 2}
    return moved, client + 1


def client_app(fit=local_step, mods=(codec_mod,)):
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        arrays = to_arrays(message.content["arrays"])
        arrays, examples = fit(arrays, context.node_config["partition-id"])
        metrics = MetricRecord({"num-examples": examples})
        return Message(
            RecordDict({"arrays": to_record(arrays), "metrics": metrics}), reply_to=message
        )

    @app.evaluate()
    def evaluate(message, context):
        client = context.node_config["partition-id"]
        metrics = MetricRecord({"num-examples": client + 1, "score": float(client)})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    return app


def request(node, arrays=START, kind="train", **records):
    content = RecordDict({"arrays": to_record(arrays), "config": ConfigRecord(), **records})
    return Message(content, node, kind)


def ask(grid, node, arrays=START, kind="train", timeout=None):
    [reply] = grid.send_and_receive([request(node, arrays, kind)], timeout=timeout)
    return reply
