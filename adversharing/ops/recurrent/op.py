"""Checks a recurrent layer's arguments, and chooses its back end."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.checks import autocast_dtype, check_mask
from adversharing._runtime.private import is_eager
from adversharing._runtime.registry import has_kernel
from adversharing._runtime.transfers import upload
from adversharing.ops.recurrent.arguments import Cell, Layout, State
from adversharing.ops.recurrent.cudnn import cudnn_recurrent, scan_beats_cudnn, suits_cudnn
from adversharing.ops.recurrent.onnx import onnx_recurrent
from adversharing.ops.recurrent.registration import fused_scan
from adversharing.ops.recurrent.specification import packed_reference, reference


def recurrent(
    cell: Cell,
    x: Tensor,
    parameters: Sequence[Tensor],
    *,
    index: Tensor | None = None,
    mask: Tensor | None = None,
    keep: Tensor | None = None,
    last_only: bool = False,
) -> Tensor:
    """Runs a recurrent layer along each row's real tokens, from a zero state.

    Args:
        cell: Which of PyTorch's cells to compute.
        x: `[batch, time, dim]`; or with `index`, a table `[rows, dim]`.
        parameters: `weight_ih, weight_hh, bias_ih, bias_hh`; and again, for a reverse direction.
        index: `[batch, time]`: each token's row of x. A row that repeats is projected only once.
        mask: `[batch, time]`, true on real tokens. It and `index` may stay on the CPU.
        keep: `[directions, batch, hidden]`: what multiplies the state entering `weight_hh`.
        last_only: Whether to return each direction's final state instead of all states.

    Returns:
        `[batch, time, directions * hidden]`, zero under the mask; with `last_only`, no time axis.
    """
    if index is None:
        mask = check_mask(x, mask)
    elif x.dim() != 2 or index.dim() != 2 or index.dtype != torch.int64:
        raise ValueError(
            f"x has shape {list(x.shape)} and index is {index.dtype} {list(index.shape)}; "
            "expected [rows, dim] and int64 [batch, time]"
        )
    else:
        mask = check_mask(x.new_empty(()).expand(*index.shape, x.shape[1]), mask)
    weight = parameters[0]
    narrow = autocast_dtype(x, weight)
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(f"x has shape {list(x.shape)}; expected a last size of {weight.shape[1]}")
    if x.device != weight.device or (x.dtype != weight.dtype and not narrow):
        raise TypeError(
            f"x is {x.dtype} on {x.device}; expected {weight.dtype} on {weight.device}, like the "
            "layer's weights"
        )
    dtype = narrow or x.dtype
    on_cudnn = keep is None and suits_cudnn(x, dtype)
    if mask is not None and mask.is_cuda and is_eager(x, mask):
        mask = mask.cpu()  # Both passes plan on the host, and this way only one waits.
    if on_cudnn and has_kernel(x):
        batch, time = (x if index is None else index).shape[:2]
        rows = batch if mask is None else int(mask.count_nonzero()) / max(time, 1)
        on_cudnn = not scan_beats_cudnn(parameters[1], len(parameters) // 4, rows)
    if not on_cudnn and has_kernel(x):
        wants = not last_only, last_only
        output, (last, _) = fused_scan(
            cell, x, parameters, State(), Layout(index, mask), keep, dtype, *wants
        )
        if not last_only:
            return output
        assert last is not None
        return last.transpose(0, 1).flatten(1).to(dtype)
    if index is not None:
        index = index if mask is None else index * upload(mask, index.device)
        x = torch.nn.functional.embedding(upload(index, x.device), x)
    if on_cudnn:
        return cudnn_recurrent(cell, x.to(dtype), parameters, mask, last_only)
    if narrow:
        x, parameters = x.to(narrow), [parameter.to(narrow) for parameter in parameters]
    if keep is None and native.is_exporting_onnx():
        return onnx_recurrent(cell, x, parameters, mask, last_only)
    return reference(cell, x, parameters, mask=mask, keep=keep, last_only=last_only)


def packed_recurrent(
    cell: Cell,
    x: Tensor,
    sizes: Tensor,
    parameters: Sequence[Tensor],
    start: State,
    keep: Tensor | None = None,
) -> tuple[Tensor, State]:
    """Runs a recurrent layer over a `PackedSequence`'s data, from a given state.

    Args:
        cell: Which of PyTorch's cells to compute.
        x: `[tokens, dim]`, step after step.
        sizes: `[time]`, on the CPU: how many rows have a token at each step.
        parameters: As for `recurrent`.
        start: The state before each row's first token, in at least fp32. It is zero if empty.
        keep: As for `recurrent`.

    Returns:
        `[tokens, directions * hidden]`, and the final state in at least fp32.
    """
    if not (is_eager(x) and native.serves(x)):
        return packed_reference(cell, x, sizes, parameters, start, keep)
    dtype = autocast_dtype(x, parameters[0]) or x.dtype
    return fused_scan(cell, x, parameters, start, Layout(sizes=sizes), keep, dtype, True, True)


def draw_keep(like: Tensor, rate: float, *shape: int) -> Tensor:
    """Recurrent dropout's factors: 0 at this rate, and otherwise what keeps their mean at 1."""
    noise = torch.rand(shape, device=like.device, dtype=native.accumulator(like.dtype))
    return noise.ge_(rate).div_(1 - rate)
