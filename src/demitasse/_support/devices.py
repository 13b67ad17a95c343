"""A device that a user names."""

import torch

from demitasse._support.errors import InputError


def usable_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # Each kind of missing device has its own kind of error.
        reason = str(error).partition("\n")[0]
        raise InputError(f"device {str(name)!r} cannot be used: {reason}") from None
    return device
