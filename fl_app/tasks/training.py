"""Local training and evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fl_app.seeds import random_stream
from fl_app.tasks.data import Dataset, Indices
from fl_app.tasks.seeding import seed_globals

# Evaluation batches hold about this many input values, whatever the image size.
EVALUATION_VALUES = 2**18


@dataclass(frozen=True)
class Recipe:
    """How a client trains in one round."""

    epochs: int = 1
    batch_size: int = 32
    optimizer: str = "sgd"
    lr: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            return torch.optim.SGD(
                model.parameters(), self.lr, self.momentum, weight_decay=self.weight_decay
            )
        adam = torch.optim.AdamW if self.optimizer == "adamw" else torch.optim.Adam
        return adam(model.parameters(), self.lr, weight_decay=self.weight_decay)


def train(model: nn.Module, data: Dataset, indices: Indices, recipe: Recipe, seed: int) -> float:
    """Train in place and return the mean loss. The result depends on the arguments alone."""
    seed_globals(seed, "dropout")
    stream = random_stream(seed, "shuffle")
    optimizer = recipe.make_optimizer(model)
    model.train()
    total_loss = 0.0
    for _ in range(recipe.epochs):
        for inputs, labels in _batches(model, data, stream.permutation(indices), recipe.batch_size):
            optimizer.zero_grad()
            loss = cross_entropy(model(inputs), labels)
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            total_loss += loss.item() * len(labels)
    return total_loss / (len(indices) * recipe.epochs)


@torch.no_grad()
def evaluate(model: nn.Module, data: Dataset, indices: Indices) -> tuple[float, float]:
    """Mean loss and accuracy."""
    model.eval()
    total_loss, correct = 0.0, 0
    batch_size = max(1, EVALUATION_VALUES // data.inputs[0].size)
    for inputs, labels in _batches(model, data, indices, batch_size):
        logits = model(inputs).float()
        total_loss += cross_entropy(logits, labels, reduction="sum").item()
        correct += int((logits.argmax(1) == labels).sum())
    return total_loss / len(indices), correct / len(indices)


def _batches(
    model: nn.Module, data: Dataset, indices: Indices, batch_size: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    dtype = next(weight for weight in model.parameters() if weight.requires_grad).dtype
    # BatchNorm cannot train on one example, so a last one joins the batch before it.
    end = len(indices) - (batch_size > 1)
    for batch in np.split(indices, range(batch_size, end, batch_size)):
        inputs, labels = data.batch(batch)
        yield torch.from_numpy(inputs).to(dtype), torch.from_numpy(labels)
