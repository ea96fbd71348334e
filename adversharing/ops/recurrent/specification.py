"""Recurrent layers in plain PyTorch, which the kernels are tested against."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing.ops.recurrent.arguments import State


def reference(
    cell: str,
    x: Tensor,
    parameters: Sequence[Tensor],
    *,
    mask: Tensor | None = None,
    keep: Tensor | None = None,
    last_only: bool = False,
) -> Tensor:
    """The specification of `recurrent`."""
    output, final = scan(cell, x, parameters, mask, keep, State())
    assert final.hidden is not None
    return (final.hidden.transpose(0, 1).flatten(1) if last_only else output).to(x.dtype)


def packed_reference(
    cell: str,
    x: Tensor,
    sizes: Tensor,
    parameters: Sequence[Tensor],
    start: State,
    keep: Tensor | None = None,
) -> tuple[Tensor, State]:
    """The specification of `packed_recurrent`."""
    alive = torch.arange(int(sizes[0]), device=sizes.device) < sizes[:, None]
    places = alive.flatten().nonzero()[:, 0].to(x.device)
    padded = x.new_zeros(alive.numel(), x.shape[1]).index_copy(0, places, x)
    rows = padded.unflatten(0, alive.shape).transpose(0, 1)
    output, final = scan(cell, rows, parameters, alive.T, keep, start)
    return output.transpose(0, 1).flatten(0, 1)[places].to(x.dtype), final


def scan(
    cell: str,
    x: Tensor,
    parameters: Sequence[Tensor],
    mask: Tensor | None,
    keep: Tensor | None,
    start: State,
) -> tuple[Tensor, State]:
    """Every token's state and each row's final one, in at least fp32."""
    (batch, time, _), wide = x.shape, native.accumulator(x.dtype)
    real = x.new_ones(batch, time, dtype=torch.bool) if mask is None else mask.to(x.device).bool()
    inputs, outputs, finals = torch.where(real[..., None], x, 0).to(wide), [], []
    for direction in range(len(parameters) // 4):
        w_ih, w_hh, b_ih, b_hh = (p.to(wide) for p in parameters[4 * direction : 4 * direction + 4])
        projected, zeros = inputs @ w_ih.T + b_ih, inputs.new_zeros(batch, w_hh.shape[1])
        h, c = (zeros if part is None else part[direction].to(wide) for part in start)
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
        finals.append((h, c))
        if states:
            outputs.append(torch.stack(states[::-1] if direction else states, 1))
        else:
            outputs.append(projected[..., : h.shape[1]])
    hidden, carried = (torch.stack(parts) for parts in zip(*finals, strict=True))
    return torch.cat(outputs, -1), State(hidden, carried if cell == "lstm" else None)
