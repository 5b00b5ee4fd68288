"""Moving a model's state between torch and NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fl_app.codecs.dtypes import dtype_named, supported_name


def get_weights(model: nn.Module) -> dict[str, NDArray[Any]]:
    """A copy of every parameter and buffer."""
    return {name: _to_numpy(tensor).copy() for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    model.load_state_dict({name: _to_torch(array) for name, array in weights.items()})


def _to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy(force=True).view(dtype_named("bfloat16")))
    return tensor.numpy(force=True)


def _to_torch(array: NDArray[Any]) -> torch.Tensor:
    if supported_name(array.dtype) == "bfloat16":
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)
