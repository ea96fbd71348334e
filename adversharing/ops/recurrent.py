"""LSTM and GRU layers over real tokens only. `csrc/recurrent.h` has the layout."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from adversharing.ops import native
from adversharing.ops.checks import autocast_dtype, check_sequence
from adversharing.ops.recurrent_cudnn import cudnn_recurrent, suits_cudnn
from adversharing.ops.recurrent_onnx import onnx_recurrent
from adversharing.ops.recurrent_scan import scan_backward, scan_forward, tape_width
from adversharing.ops.registry import (
    define,
    fake_rows,
    has_kernel,
    is_plain,
    is_traced,
    needs_gradient,
    take_over,
)


def recurrent(
    cell: Literal["lstm", "gru"],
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
        mask: `[batch, time]`, true on real tokens.
        keep: `[directions, batch, hidden]`: what multiplies the state entering `weight_hh`.
        last_only: Whether to return each direction's final state instead of all states.

    Returns:
        `[batch, time, directions * hidden]`, zero under the mask; with `last_only`, no time axis.
    """
    if index is None:
        mask = check_sequence(x, mask)
    elif x.dim() != 2 or index.dim() != 2 or index.dtype != torch.int64:
        raise ValueError(
            f"x has shape {list(x.shape)} and index is {index.dtype} {list(index.shape)}; "
            "expected [rows, dim] and int64 [batch, time]"
        )
    else:
        mask = check_sequence(x.new_empty(()).expand(*index.shape, x.shape[1]), mask)
    weight = parameters[0]
    narrow = autocast_dtype(x, weight)
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(f"x has shape {list(x.shape)}; expected a last size of {weight.shape[1]}")
    if x.device != weight.device or (x.dtype != weight.dtype and not narrow):
        raise TypeError(
            f"x is {x.dtype} on {x.device}; expected {weight.dtype} on {weight.device}, like the "
            "layer's weights"
        )
    on_cudnn = keep is None and suits_cudnn(x)
    if not on_cudnn and has_kernel(x):
        both = [*parameters, None, None, None, None][:8]
        save = needs_gradient(x, *parameters) if is_plain(x, weight) else torch.is_grad_enabled()
        settings = cell, narrow or x.dtype, last_only, save, is_traced()
        return _recurrent(x, *both, index, mask, keep, *settings)[0]
    if narrow:
        x, parameters = x.to(narrow), [parameter.to(narrow) for parameter in parameters]
    if index is not None:
        x = torch.nn.functional.embedding(index if mask is None else index * mask, x)
    if on_cudnn:
        return cudnn_recurrent(cell, x, parameters, mask, last_only)
    if keep is None and native.is_exporting_onnx():
        return onnx_recurrent(cell, x, parameters, mask, last_only)
    return reference(cell, x, parameters, mask=mask, keep=keep, last_only=last_only)


def reference(
    cell: str,
    x: Tensor,
    parameters: Sequence[Tensor],
    *,
    mask: Tensor | None = None,
    keep: Tensor | None = None,
    last_only: bool = False,
) -> Tensor:
    """The specification."""
    (batch, time, _), wide = x.shape, native.accumulator(x.dtype)
    real = x.new_ones(batch, time, dtype=torch.bool) if mask is None else mask.bool()
    inputs, outputs = torch.where(real[..., None], x, 0).to(wide), []
    for direction in range(len(parameters) // 4):
        w_ih, w_hh, b_ih, b_hh = (p.to(wide) for p in parameters[4 * direction : 4 * direction + 4])
        projected = inputs @ w_ih.T + b_ih
        h = c = inputs.new_zeros(batch, w_hh.shape[1])
        states, steps = [], projected.unbind(1)
        for t in reversed(range(time)) if direction else range(time):
            fed_back = (h if keep is None else h * keep[direction]) @ w_hh.T + b_hh
            is_real = real[:, t, None]
            if cell == "lstm":
                i, f, g, o = (steps[t] + fed_back).chunk(4, 1)
                c = torch.where(is_real, f.sigmoid() * c + i.sigmoid() * g.tanh(), c)
                new = o.sigmoid() * c.tanh()
            else:
                (x_r, x_z, x_n), (h_r, h_z, h_n) = steps[t].chunk(3, 1), fed_back.chunk(3, 1)
                z, n = (x_z + h_z).sigmoid(), (x_n + (x_r + h_r).sigmoid() * h_n).tanh()
                new = (1 - z) * n + z * h
            h = torch.where(is_real, new, h)
            states.append(torch.where(is_real, new, 0))
        if last_only:
            outputs.append(h)
        elif states:
            outputs.append(torch.stack(states[::-1] if direction else states, 1))
        else:
            outputs.append(projected[..., : h.shape[1]])
    return torch.cat(outputs, -1).to(x.dtype)


def _present(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


def _forward(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    return scan_forward(x, _present(*args[:8]), *args[8:])


def _backward(
    grad: Tensor, tape: Tensor, x: Tensor, *args: Any, overwrite: bool = False
) -> list[Tensor]:
    return scan_backward(grad, tape, x, _present(*args[:4]), *args[4:], overwrite=overwrite)


def _fake_forward(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    *_, index, _, keep, cell, dtype, last_only, save, static = args
    layout = x if index is None else index
    directions, hidden = len(_present(*args[:8])) // 4, args[1].shape[1]
    width = tape_width(cell, hidden, save, index is not None, keep is not None)
    return (
        x.new_empty(*layout.shape[: 1 if last_only else 2], directions * hidden, dtype=dtype),
        x.new_empty(fake_rows(layout, static=static), directions, width, dtype=dtype),
    )


def _fake_backward(grad: Tensor, tape: Tensor, x: Tensor, *args: Any) -> list[Tensor]:
    w_ih, w_hh, *_, wants_x, wants_parameters = args
    shapes = [w_ih.shape, w_hh.shape, w_hh.shape[:1], w_hh.shape[:1]] * tape.shape[1]
    return [x.new_empty(x.shape)] * wants_x + [w_ih.new_empty(s) for s in shapes * wants_parameters]


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, *parameters, index, mask, keep, ctx.cell, _, ctx.last_only, ctx.save, _ = inputs
    # The tape stays differentiable, so that a second derivative by way of a bias is refused too.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], x, *parameters[:2], *parameters[4:6], index, mask, keep)


def _gradients(ctx: Any, grad: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    if not ctx.save:
        raise RuntimeError("this layer was traced under no_grad; trace it again to train it")
    wanted, saved = ctx.needs_input_grad, ctx.saved_tensors
    grads: list[Tensor | None] = [None] * len(wanted)
    if grad is not None:
        arguments: Any = grad, *saved, ctx.cell, ctx.last_only, wanted[0], any(wanted[1:9])
        if take_over(ctx, saved[0], grad):
            found = _backward(*arguments, overwrite=True)
        else:
            found = _recurrent_backward(*arguments)
        for place, one in enumerate(found, not wanted[0]):
            grads[place] = one if wanted[place] else None
    return tuple(grads)


_recurrent_backward = define(
    "recurrent_backward(Tensor grad, Tensor tape, Tensor x, Tensor w_ih, Tensor w_hh, "
    "Tensor? w_ih_reverse, Tensor? w_hh_reverse, Tensor? index, Tensor? mask, "
    "Tensor? keep, str cell, bool last_only, bool wants_x, bool wants_parameters) -> Tensor[]",
    _backward,
    _fake_backward,
)
_recurrent = define(
    "recurrent(Tensor x, Tensor w_ih, Tensor w_hh, Tensor b_ih, Tensor b_hh, Tensor? w_ih_reverse, "
    "Tensor? w_hh_reverse, Tensor? b_ih_reverse, Tensor? b_hh_reverse, Tensor? index, "
    "Tensor? mask, Tensor? keep, str cell, ScalarType dtype, bool last_only, bool save, "
    "bool static) -> (Tensor, Tensor)",
    _forward,
    _fake_forward,
    setup_context=_setup_context,
    backward=_gradients,
)
