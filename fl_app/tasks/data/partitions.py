"""Dealing training examples to clients. Each function returns positions in `labels`."""

import numpy as np
from numpy.typing import NDArray

from fl_app.errors import InputError
from fl_app.tasks.data.dataset import Indices

Labels = NDArray[np.int64]
Stream = np.random.RandomState


def iid(labels: Labels, clients: int, stream: Stream) -> list[Indices]:
    return np.array_split(stream.permutation(len(labels)), clients)


def dirichlet(labels: Labels, clients: int, stream: Stream, alpha: float) -> list[Indices]:
    """Share out each class in proportions drawn from Dirichlet(alpha)."""
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = stream.permutation(np.flatnonzero(labels == label))
        # Gamma(a) = Gamma(a + 1) U^(1/a), in logarithms: small alphas underflow otherwise.
        logs = np.log(stream.gamma(alpha + 1, size=clients))
        logs += np.log1p(-stream.random_sample(clients)) / alpha
        shares = np.cumsum(np.exp(logs - logs.max()))
        ends = np.round(shares / shares[-1] * len(members))
        owners[members] = np.searchsorted(ends, np.arange(len(members)), side="right")
    _top_up(owners, clients, least=min(10, max(1, len(labels) // clients // 2)))
    counts = np.bincount(owners, minlength=clients)
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(counts)[:-1])


def _top_up(owners: Indices, clients: int, least: int) -> None:
    """Move examples from the largest clients until everyone has `least`."""
    counts = np.bincount(owners, minlength=clients)
    while counts.min() < least:
        poorest, richest = counts.argmin(), counts.argmax()
        moved = min(least - counts[poorest], counts[richest] - least)
        owners[np.flatnonzero(owners == richest)[:moved]] = poorest
        counts[poorest] += moved
        counts[richest] -= moved


def shards(labels: Labels, clients: int, stream: Stream, per_client: int) -> list[Indices]:
    """Sort by class, cut into equal shards and deal them out (McMahan et al., 2017)."""
    if clients * per_client > len(labels):
        raise InputError(
            f"{clients} clients with {per_client} shards each need more than the "
            f"{len(labels)} training examples"
        )
    shuffled = stream.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    pieces = np.array_split(by_class, clients * per_client)
    hands = stream.permutation(len(pieces)).reshape(clients, per_client)
    return [np.concatenate([pieces[piece] for piece in hand]) for hand in hands]
