"""Recurrent layers by way of cuDNN, which has no recurrent dropout."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing.ops.checks import full_precision
from adversharing.ops.packing import Packing
from adversharing.ops.registry import is_plain


def suits_cudnn(x: Tensor) -> bool:
    return x.is_cuda and is_plain(x) and torch.backends.cudnn.is_acceptable(x)


def cudnn_recurrent(
    cell: str, x: Tensor, parameters: Sequence[Tensor], mask: Tensor | None, last_only: bool
) -> Tensor:
    packing = Packing(x.shape[0], x.shape[1], mask, x)
    directions, hidden, alive = len(parameters) // 4, parameters[1].shape[1], packing.alive()
    if packing.count == 0:  # cuDNN refuses an empty batch; the result is zero, with zero gradients
        zero = torch.stack([tensor[:0].sum() for tensor in (x, *parameters)]).sum()
        return x.new_zeros(*x.shape[: 1 if last_only else 2], directions * hidden) + zero

    # cuDNN wants one block of memory: all the weights, and then all the biases.
    order = sorted(range(len(parameters)), key=lambda i: i % 4 >= 2)
    block = torch.cat([parameters[i].reshape(-1) for i in order])
    pieces = dict(zip(order, block.split([parameters[i].numel() for i in order]), strict=True))
    flat = [pieces[i].view_as(parameter) for i, parameter in enumerate(parameters)]

    sizes = torch.tensor(alive, device="cpu")
    start = x.new_zeros(directions, alive[0], hidden)
    settings = (True, 1, 0.0, torch.is_grad_enabled(), directions == 2)
    packed = x.flatten(0, 1).index_select(0, packing.tokens())
    with full_precision(x):
        if cell == "lstm":
            states, last, _ = torch.lstm(packed, sizes, (start, start), flat, *settings)
        else:
            states, last = torch.gru(packed, sizes, start, flat, *settings)
    if last_only:
        rows = packing.order()[: alive[0]]
        return x.new_zeros(len(x), directions * hidden).index_copy(
            0, rows, torch.cat(last.unbind(), 1)
        )
    padded = states.new_zeros(x.shape[0] * x.shape[1], directions * hidden)
    return padded.index_copy_(0, packing.tokens(), states).unflatten(0, x.shape[:2])
