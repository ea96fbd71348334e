"""Recurrent layers by way of torch's own, which on a GPU is cuDNN. It has no recurrent dropout."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing._runtime.checks import full_precision
from adversharing._runtime.private import is_eager
from adversharing.ops.recurrent.arguments import State
from adversharing.ops.recurrent.packing import Packing

_MOST_WEIGHTS = 200_000  # that a multiprocessor reads in a step of the scan; measured on an H100


@functools.cache
def _rows_at_once(device: int) -> int:
    """The scan gives four rows to a block, and a multiprocessor runs one block at a time."""
    return 4 * torch.cuda.get_device_properties(device).multi_processor_count


def scan_beats_cudnn(weight_hh: Tensor, directions: int, rows: float) -> bool:
    """Whether our scan is the faster on a GPU, for this many rows in the average step.

    cuDNN launches kernels at every step, and spreads each product over the whole chip. The scan is
    one launch, but each block reads all the recurrent weights at every step.
    """
    turns = max(1, directions * rows / _rows_at_once(weight_hh.get_device()))
    return turns * weight_hh.numel() <= _MOST_WEIGHTS


def suits_cudnn(x: Tensor, dtype: torch.dtype) -> bool:
    """`cudnn.is_acceptable` would refuse bf16, which ATen gives to cuDNN from Ampere on."""
    cudnn = torch.backends.cudnn
    if not (x.is_cuda and is_eager(x) and cudnn.enabled and cudnn.is_available()):
        return False
    return dtype != torch.bfloat16 or torch.cuda.get_device_capability(x.device) >= (8, 0)


def torch_packed(
    cell: str, x: Tensor, sizes: Tensor, parameters: Sequence[Tensor], start: State
) -> tuple[Tensor, State]:
    """The arguments and results are those of `packed_recurrent`."""
    directions, hidden = len(parameters) // 4, parameters[1].shape[1]
    # cuDNN wants one block of memory: all the weights, and then all the biases.
    order = sorted(range(len(parameters)), key=lambda i: i % 4 >= 2)
    block = torch.cat([parameters[i].reshape(-1) for i in order]).to(x.dtype)
    pieces = dict(zip(order, block.split([parameters[i].numel() for i in order]), strict=True))
    flat = [pieces[i].view_as(parameter) for i, parameter in enumerate(parameters)]

    zeros = x.new_zeros(directions, int(sizes[0]), hidden)
    h, c = (zeros if part is None else part.to(x.dtype) for part in start)
    settings = (True, 1, 0.0, torch.is_grad_enabled(), directions == 2)
    with full_precision(x):
        if cell == "lstm":
            output, *final = torch.lstm(x, sizes, (h, c), flat, *settings)
        else:
            output, *final = torch.gru(x, sizes, h, flat, *settings)
    return output, State(*final)


def cudnn_recurrent(
    cell: str, x: Tensor, parameters: Sequence[Tensor], mask: Tensor | None, last_only: bool
) -> Tensor:
    packing = Packing(x.shape[0], x.shape[1], x, mask)
    width, alive = len(parameters) // 4 * parameters[1].shape[1], packing.alive()
    if packing.count == 0:  # cuDNN refuses an empty batch; the result is zero, with zero gradients
        zero = torch.stack([tensor[:0].sum() for tensor in (x, *parameters)]).sum()
        return x.new_zeros(*x.shape[: 1 if last_only else 2], width) + zero.to(x.dtype)

    tokens, sizes = packing.tokens(), torch.tensor(alive, device="cpu")
    packed = x.flatten(0, 1).index_select(0, tokens)
    states, (last, _) = torch_packed(cell, packed, sizes, parameters, State())
    if last_only:
        assert last is not None
        rows = packing.order()[: alive[0]]
        return x.new_zeros(len(x), width).index_copy_(0, rows, last.transpose(0, 1).flatten(1))
    padded = states.new_zeros(x.shape[0] * x.shape[1], width)
    return padded.index_copy_(0, tokens, states).unflatten(0, x.shape[:2])
