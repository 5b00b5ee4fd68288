"""FedAvg on MNIST with `cnn`, written in the manner of Flower's PyTorch quickstart.

Like it, this transforms each image as a DataLoader asks for it. Unlike it, it reads torchvision's
files instead of a Hugging Face data set, and clients do not evaluate.
"""

from functools import cache

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import MNIST
from torchvision.transforms import Compose, Normalize, ToTensor

server = ServerApp()
client = ClientApp()


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)),
    )


@cache
def mnist(folder: str, train: bool) -> MNIST:
    return MNIST(folder, train, Compose([ToTensor(), Normalize(0.5, 0.5)]))


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config

    @torch.no_grad()
    def test(number: int, arrays: ArrayRecord) -> MetricRecord | None:
        if not number:
            return None
        (model := network()).load_state_dict(arrays.to_torch_state_dict())
        data, loss, correct = mnist(config["data-dir"], False), 0.0, 0
        for images, labels in DataLoader(data, batch_size=128):
            logits = model(images)
            loss += nn.functional.cross_entropy(logits, labels, reduction="sum").item()
            correct += int((logits.argmax(1) == labels).sum())
        print(f"round {number}: accuracy {correct / len(data)}")
        return MetricRecord({"accuracy": correct / len(data), "loss": loss / len(data)})

    cohort = round(config["fraction"] * config["clients"])
    strategy = FedAvg(config["fraction"], 0, cohort, min_available_nodes=config["clients"])
    strategy.start(grid, ArrayRecord(network().state_dict()), config["rounds"], evaluate_fn=test)


@client.train()
def train(message: Message, context: Context) -> Message:
    config, node = context.run_config, context.node_config
    (model := network()).load_state_dict(message.content["arrays"].to_torch_state_dict())
    data = mnist(config["data-dir"], True)
    own = Subset(data, range(node["partition-id"], len(data), node["num-partitions"]))
    optimizer = torch.optim.SGD(model.parameters(), config["lr"])
    for images, labels in DataLoader(own, config["batch-size"], shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(own)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
