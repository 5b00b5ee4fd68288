"""A client that trains a torch classifier on its own examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flwr.client import NumPyClient
from torch import nn

from fl_app.codecs.layout import Array
from fl_app.seeds import derive_seed
from fl_app.tasks.data import Dataset, Indices
from fl_app.tasks.training import Recipe, evaluate, train
from fl_app.tasks.weights import get_weights, set_weights

Metrics = dict[str, Any]


@dataclass
class TorchClient(NumPyClient):
    model: nn.Module
    data: Dataset
    training: Indices
    held_out: Indices
    recipe: Recipe
    seed: int

    def get_parameters(self, config: Mapping[str, Any]) -> list[Array]:
        return list(get_weights(self.model).values())

    def set_parameters(self, parameters: list[Array]) -> None:
        set_weights(self.model, dict(zip(self.model.state_dict(), parameters, strict=True)))

    def fit(
        self, parameters: list[Array], config: Mapping[str, Any]
    ) -> tuple[list[Array], int, Metrics]:
        self.set_parameters(parameters)
        seed = derive_seed(self.seed, config["server-round"])
        loss = train(self.model, self.data, self.training, self.recipe, seed)
        return self.get_parameters(config), len(self.training), {"loss": loss}

    def evaluate(
        self, parameters: list[Array], config: Mapping[str, Any]
    ) -> tuple[float, int, Metrics]:
        if not len(self.held_out):
            return 0.0, 0, {}
        self.set_parameters(parameters)
        loss, accuracy = evaluate(self.model, self.data, self.held_out)
        return loss, len(self.held_out), {"accuracy": accuracy}
