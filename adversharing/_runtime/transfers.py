"""Moves tensors between the host and a GPU without making the host wait for the GPU."""

import torch
from torch import Tensor


def upload(x: Tensor, device: torch.device) -> Tensor:
    """x on the device. The caller may change or free x at once."""
    if x.device == device:
        return x
    # Pageable memory is copied aside before the call returns, and pinned memory is not.
    later = (
        device.type == "cuda" and x.is_cpu and (torch.compiler.is_compiling() or not x.is_pinned())
    )
    return x.to(device, non_blocking=later)


def download(x: Tensor) -> Tensor:
    """x on the host. Its values are not there until something else has waited for the device."""
    return x.detach().to("cpu", non_blocking=x.is_cuda)
