"""Which of a model's tensors never leave a client."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fl_app.errors import InputError, first_few


def batchnorm_tensors(model: nn.Module) -> set[str]:
    """By the type of the module, since names need not tell."""
    names = {
        name
        for path, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, _BatchNorm)
        for name in module.state_dict(prefix=f"{path}." if path else "")
    }
    if not names:
        raise InputError("algorithm fedbn needs a model with BatchNorm layers, and this has none")
    return names


def matching_tensors(model: nn.Module, patterns: Iterable[str]) -> set[str]:
    """A pattern names a tensor or a layer, and may have wildcards."""
    names, chosen = list(model.state_dict()), set[str]()
    for pattern in patterns:
        found = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not found:
            layers = dict.fromkeys(name.rpartition(".")[0] or name for name in names)
            raise InputError(
                f"personalization-layers {pattern!r} matches nothing; the model's layers, last "
                f"first: {first_few(reversed(layers), 20)}"
            )
        chosen |= found
    return chosen


def private_tensors(model: nn.Module, patterns: Iterable[str], batchnorm: bool) -> frozenset[str]:
    chosen = matching_tensors(model, patterns) | (batchnorm_tensors(model) if batchnorm else set())
    # A tied tensor would otherwise leave under its other name.
    state = model.state_dict(keep_vars=True)
    tensors = {id(state[name]) for name in chosen}
    private = frozenset(name for name, tensor in state.items() if id(tensor) in tensors)
    if private and all(name in private for name, _ in model.named_parameters()):
        raise InputError("every layer would stay private, so the clients have nothing to share")
    return private
