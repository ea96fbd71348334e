"""Recurrent layers as ONNX's own `LSTM` and `GRU` operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}  # ONNX's, in terms of PyTorch's


def onnx_recurrent(
    cell: str, x: Tensor, parameters: Sequence[Tensor], mask: Tensor | None, last_only: bool
) -> Tensor:
    (batch, time, dim), directions, hidden = x.shape, len(parameters) // 4, parameters[1].shape[1]
    real = x.new_ones(batch, time, dtype=torch.bool) if mask is None else mask

    def stacked(kind: int) -> Tensor:
        gates = [parameter.split(hidden) for parameter in parameters[kind::4]]
        return torch.stack([torch.cat([own[i] for i in _GATE_ORDER[cell]]) for own in gates])

    # ONNX takes lengths, so real tokens move to the front and back again.
    lengths, rank = real.sum(1, keepdim=True), real.long().cumsum(1)
    places = torch.where(real, rank - 1, lengths + torch.arange(time, device=x.device) - rank)[
        ..., None
    ]
    front = torch.zeros_like(x).scatter(
        1, places.expand(-1, -1, dim), torch.where(real[..., None], x, 0)
    )
    attributes: dict[str, Any] = {"hidden_size": hidden}
    attributes["direction"] = "bidirectional" if directions == 2 else "forward"
    if cell == "gru":
        attributes["linear_before_reset"] = 1
    states, last = torch.onnx.ops.symbolic_multi_out(
        cell.upper(),
        (
            front.transpose(0, 1),
            stacked(0),
            stacked(1),
            torch.cat([stacked(2), stacked(3)], 1),
            lengths[:, 0].int(),
        ),
        attributes,
        dtypes=(x.dtype, x.dtype),
        shapes=((time, directions, batch, hidden), (directions, batch, hidden)),
    )
    if last_only:
        return torch.where(lengths > 0, last.transpose(0, 1).flatten(1), 0)
    states = (
        states.permute(2, 0, 1, 3).flatten(2).gather(1, places.expand(-1, -1, directions * hidden))
    )
    return torch.where(real[..., None], states, 0)
