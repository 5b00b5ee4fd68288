"""Ditto (Li et al., 2021): a second, personal model that is pulled towards the global one."""

from dataclasses import dataclass

import torch

from clients.personal import PersonalClient
from clients.torch_client import Config, Metrics
from fl_app.codecs.layout import Array
from fl_app.tasks.weights import set_weights


@dataclass
class DittoClient(PersonalClient):
    """The personal model v follows the gradient of F(v) + `pull` / 2 |v - w|^2."""

    pull: float = 0.5

    def fit(self, parameters: list[Array], config: Config) -> tuple[list[Array], int, Metrics]:
        result = super().fit(parameters, config)
        self.set_parameters(parameters)
        anchors = self._load_personal()

        @torch.no_grad()
        def add_pull() -> None:
            for weight, anchor in anchors.items():
                pull = self.pull * (weight - anchor)
                weight.grad = pull if weight.grad is None else weight.grad + pull

        self.train(config, before_step=add_pull)
        self.keep("personal", self.model.state_dict())
        return result

    def personalize(self, config: Config) -> Metrics:
        super().personalize(config)
        gaps = (weight.detach() - anchor for weight, anchor in self._load_personal().items())
        return {"distance": sum(float(gap.square().sum()) for gap in gaps) ** 0.5}

    def _load_personal(self) -> dict[torch.Tensor, torch.Tensor]:
        """Returns the weights that it replaces. A personal model starts as the global one."""
        trained = (weight for weight in self.model.parameters() if weight.requires_grad)
        anchors: dict[torch.Tensor, torch.Tensor] = {w: w.detach().clone() for w in trained}
        if personal := self.recall("personal"):
            set_weights(self.model, personal)
        return anchors
