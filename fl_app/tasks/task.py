"""A run's data, partition and model, built alike by the server and by every client."""

import copy
from functools import cached_property, lru_cache

import numpy as np
from torch import nn

from fl_app.codecs import Arrays
from fl_app.config import RunConfig
from fl_app.errors import InputError
from fl_app.seeds import random_stream
from fl_app.tasks.agreement import Form
from fl_app.tasks.brief import Brief
from fl_app.tasks.data import Dataset, Indices, partitions
from fl_app.tasks.models import build_model
from fl_app.tasks.models.quantized import quantized
from fl_app.tasks.site import Site
from fl_app.tasks.training import Recipe
from fl_app.tasks.weights import get_weights

HELD_OUT_SHARE = 0.2
RUN_SITE, NO_BRIEF = Site(), Brief()


class Task:
    def __init__(self, config: RunConfig, site: Site = RUN_SITE, brief: Brief = NO_BRIEF) -> None:
        self._config, self._site, self.brief = config, site, brief
        self._shares: dict[int, list[Indices]] = {}
        self.recipe = Recipe(
            epochs=config.local_epochs,
            batch_size=config.batch_size,
            optimizer=config.optimizer,
            lr=config.learning_rate,
            momentum=config.momentum,
            weight_decay=config.weight_decay,
        )

    @cached_property
    def data(self) -> Dataset:
        return self._site.load(self._config, self.brief.form)

    @cached_property
    def form(self) -> Form:
        return self.brief.form or Form.of(self.data)

    @property
    def has_test_set(self) -> bool:
        return bool(self._config.dataset) or not self.brief.form

    @property
    def test_set(self) -> Indices:
        """All of the server's own data, if that has no split and no device trains on it."""
        is_own = Site(self._config.dataset).has_own_data
        is_for_testing = is_own and self.brief.form and not self.brief.partitions
        is_all = is_for_testing and not self.data.has_test_split
        return self.data.everything if is_all else self.data.test

    @cached_property
    def _starting_model(self) -> nn.Module:
        config, form = self._config, self.form
        model = build_model(config.model, form.input_shape, len(form.classes), config.seed)
        return quantized(model) if config.algorithm == "oqfl" else model

    def new_model(self) -> nn.Module:
        """Simulated clients share a process, and must not share what a model remembers."""
        return copy.deepcopy(self._starting_model)

    def starting_weights(self) -> Arrays:
        return get_weights(self._starting_model)

    def exact_tensors(self) -> list[str]:
        """Buffers, where no gradient would mend a coding error, and single numbers."""
        state = self._starting_model.state_dict(keep_vars=True)
        return [
            name
            for name, tensor in state.items()
            if not (isinstance(tensor, nn.Parameter) and tensor.ndim)
        ]

    def examples_of(self, client: int, clients: int) -> tuple[Indices, Indices]:
        """The examples that a client trains on, and those it holds out to evaluate."""
        data, evaluates = self.data, self._config.client_eval_every or self.brief.clients_evaluate
        if self._site.has_own_data:
            is_split = data.has_test_split or evaluates
            return (data.train, data.test) if is_split else (data.everything, data.test[:0])
        if clients not in self._shares:
            self._shares[clients] = self._partition(clients)
        share = data.train[self._shares[clients][client % clients]]
        if not evaluates:
            return share, share[:0]
        shuffled = random_stream(self._config.seed, "held out", client).permutation(share)
        held_out, training = np.split(shuffled, [round(len(share) * HELD_OUT_SHARE)])
        return training, held_out

    def check(self, clients: int) -> None:
        """Raise InputError now for whatever would stop clients that share the run's data set."""
        if clients:
            self.examples_of(0, clients)
        self.starting_weights()

    def _partition(self, clients: int) -> list[Indices]:
        config, labels = self._config, self.data.labels[self.data.train]
        if clients > len(labels):
            raise InputError(
                f"there are more clients ({clients}) than training examples ({len(labels)})"
            )
        stream = random_stream(config.seed, "partition")
        if config.partition == "dirichlet":
            return partitions.dirichlet(labels, clients, stream, config.alpha)
        if config.partition == "shards":
            return partitions.shards(labels, clients, stream, config.shards_per_client)
        return partitions.iid(labels, clients, stream)


@lru_cache(maxsize=1)
def task_for(config: RunConfig, site: Site = RUN_SITE, brief: Brief = NO_BRIEF) -> Task:
    return Task(config, site, brief)
