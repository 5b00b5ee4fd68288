"""Models by name or by the user's own function."""

import math

import numpy as np
import torch
from torch import nn

from fl_app.errors import InputError
from fl_app.seeds import random_stream
from fl_app.tasks.models.custom import build_custom
from fl_app.tasks.models.networks import NETWORKS
from fl_app.tasks.seeding import seed_globals


def model_name(spec: str | None, input_shape: tuple[int, ...]) -> str:
    """`spec`, or the model that suits images, video or features."""
    return spec or {3: "cnn", 4: "tiny3d"}.get(len(input_shape), "mlp")


def build_model(
    spec: str | None, input_shape: tuple[int, ...], num_classes: int, seed: int
) -> nn.Module:
    spec = model_name(spec, input_shape)
    if spec in NETWORKS:
        model = NETWORKS[spec](input_shape, num_classes)
        _initialize_portably(model, seed)
        # A third quicker on CPUs. Users' models keep their order, since `view` may need it.
        return model.to(memory_format=torch.channels_last)
    if ":" not in spec:
        raise InputError(
            f"unknown model {spec!r}; valid: {', '.join(NETWORKS)}, "
            "module:function or file.py:function"
        )
    seed_globals(seed, "model")
    return build_custom(spec, input_shape, num_classes)


@torch.no_grad()
def _initialize_portably(model: nn.Module, seed: int) -> None:
    """Draw from torch's default distribution, but with the same bits on every CPU.

    A client that builds the very same starting model does not have to download it.
    """
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            stream = random_stream(seed, "model", name)
            bound = 1 / math.sqrt(layer.weight[0].numel())
            for tensor in layer.parameters():
                values = (stream.random_sample(tensor.shape) * 2 - 1) * bound
                tensor.copy_(torch.from_numpy(values.astype(np.float32)))
