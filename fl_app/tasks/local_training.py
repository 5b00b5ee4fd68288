"""Local training and evaluation."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.optim.sgd import sgd

from fl_app._util.seeds import random_stream
from fl_app.tasks.allocator import keeping_freed_memory
from fl_app.tasks.classification import CLASSIFICATION
from fl_app.tasks.data import Dataset, Indices
from fl_app.tasks.models.interface import as_tensors, first_trained, input_dtype
from fl_app.tasks.seeding import seeded
from fl_app.tasks.task import Metrics, Task


@dataclass(frozen=True)
class Recipe:
    """How a client trains in one round."""

    epochs: int = 1
    batch_size: int = 32
    optimizer: str = "sgd"
    lr: float = 0.01
    momentum: float = 0.0
    weight_decay: float = 0.0
    lr_decay: float = 1.0
    clip_norm: float = 0.0
    # Of the forward pass. Weights and the optimizer's state keep their own.
    precision: str = "float32"

    def in_round(self, number: int) -> Recipe:
        return replace(self, lr=self.lr * self.lr_decay ** (number - 1))

    def autocast(self, device: torch.device) -> AbstractContextManager[object]:
        if self.precision == "float32":
            return nullcontext()
        return torch.autocast(device.type, torch.bfloat16)

    def make_step(self, weights: Sequence[torch.Tensor]) -> Callable[[], object]:
        if self.optimizer != "sgd":
            return self._adam_step(weights)
        velocities: dict[torch.Tensor, torch.Tensor | None] = {}

        # The SGD class imports torch's compiler, which costs each process seconds and 100 MB.
        @torch.no_grad()
        def step() -> None:
            gradients = {weight: weight.grad for weight in weights if weight.grad is not None}
            buffers = list(map(velocities.get, gradients))
            sgd(
                *(list(gradients), list(gradients.values()), buffers),
                lr=self.lr,
                momentum=self.momentum,
                weight_decay=self.weight_decay,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
            velocities.update(zip(gradients, buffers, strict=True))

        return step

    def _adam_step(self, weights: Sequence[torch.Tensor]) -> Callable[[], object]:
        adam = torch.optim.AdamW if self.optimizer == "adamw" else torch.optim.Adam
        if not all(it.is_cpu and it.is_floating_point() and it.is_contiguous() for it in weights):
            return adam(weights, self.lr, weight_decay=self.weight_decay).step
        # On a CPU, the unfused kernels take a third of a small transformer's training time.
        fused = adam(weights, self.lr, weight_decay=self.weight_decay, fused=True)

        def step() -> None:
            # The fused kernel pairs values by their place in memory, and does not check strides.
            for weight in weights:
                if weight.grad is not None:
                    weight.grad = weight.grad.contiguous()
            fused.step()

        return step


class Progress(NamedTuple):
    """Means over the batches as they were trained on."""

    loss: float
    steps: int
    metrics: Metrics


@keeping_freed_memory()
def train(
    model: nn.Module,
    data: Dataset,
    indices: Indices,
    recipe: Recipe,
    seed: int,
    only: Container[str] | None = None,
    before_step: Callable[[], object] = lambda: None,
    task: Task = CLASSIFICATION,
) -> Progress:
    """Train the model, or `only` some tensors, in place. The result depends on the arguments."""
    every = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    weights = [weight for name, weight in every.items() if only is None or name in only]
    step = recipe.make_step(weights) if weights else lambda: None
    order, sampling = random_stream(seed, "shuffle"), random_stream(seed)
    device, dtype = first_trained(model).device, input_dtype(model)
    model.train()
    # Each step's figures are read only at the end, since reading one would wait for the GPU.
    figures, sizes = defaultdict[str, list[torch.Tensor | float]](list), list[int]()
    with seeded(seed, "dropout"):
        for _ in range(recipe.epochs):
            for batch in data.training_batches(indices, recipe.batch_size, order):
                inputs, truth = data.batch(batch, sampling)
                for weight in every.values():
                    weight.grad = None
                with recipe.autocast(device):
                    outputs = task.forward(model, as_tensors(inputs, device, dtype), data)
                    targets = as_tensors(truth, outputs.device)
                    loss = task.loss(outputs, targets)
                loss.backward()  # type: ignore[no-untyped-call]
                if recipe.clip_norm:
                    nn.utils.clip_grad_norm_(weights, recipe.clip_norm)
                before_step()
                step()
                metrics = task.training_metrics(outputs.detach(), targets)
                for name, value in {"loss": loss.detach(), **metrics}.items():
                    figures[name].append(value)
                sizes.append(len(batch))
    model.zero_grad()  # The last gradients are as large as the model.
    means = {name: fmean(map(float, values), sizes) for name, values in figures.items()}
    return Progress(means.pop("loss"), len(sizes), means)


@torch.no_grad()
@keeping_freed_memory()
def infer(
    model: nn.Module, data: Dataset, indices: Indices, task: Task = CLASSIFICATION
) -> torch.Tensor:
    """The task's row of outputs for each example, on the CPU."""
    model.eval()
    batches = data.evaluation_batches(indices)
    outputs = torch.cat([task.infer(model, data, batch).float().cpu() for batch in batches])
    # The batches may hold the examples in another order.
    return outputs[np.argsort(np.concatenate(batches))[np.argsort(np.argsort(indices))]]


def evaluate(
    model: nn.Module, data: Dataset, indices: Indices, task: Task = CLASSIFICATION
) -> Metrics:
    """The loss and the task's metrics, as a client reports them."""
    return task.score(infer(model, data, indices, task), data, indices, is_test=False)
