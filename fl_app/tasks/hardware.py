"""Where torch computes."""

import torch

from fl_app.errors import InputError


def compute_device(wanted: str | None) -> torch.device:
    """By default a GPU, if this machine has one."""
    if wanted == "cpu":
        return torch.device("cpu")
    found = torch.accelerator.current_accelerator(check_available=True)
    device = torch.device(wanted or found or "cpu")
    if device.type == "cpu":
        return device
    count = torch.accelerator.device_count() if found and found.type == device.type else 0
    if (device.index or 0) >= count:
        raise InputError(f"device is {wanted}, but torch finds {count} of that kind here")
    torch.backends.cudnn.deterministic = True
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    return device
