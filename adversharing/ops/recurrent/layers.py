"""Several recurrent layers in one call, for predictions so small that Python's time would show."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.private import IN_USE, needs_gradient
from adversharing.ops.recurrent.arguments import GATES

_MOST_VALUES = 2**20  # of a layer's gates, over all tokens


def suits_one_call(x: Tensor, parameters: Sequence[Tensor], start: Sequence[Tensor]) -> bool:
    """For eager tensors outside autocast."""
    return (
        IN_USE
        and x.is_cpu
        and not needs_gradient(x, *parameters, *start)
        and x.dtype in (torch.float32, torch.float64)
        and x.shape[0] * parameters[0].shape[0] <= _MOST_VALUES
    )


def run_layers(
    cell: str,
    x: Tensor,
    sizes: Tensor,
    parameters: Sequence[Tensor],
    start: Sequence[Tensor],
    directions: int,
) -> tuple[Tensor, list[Tensor]]:
    """Returns what `packed_recurrent` would for layer after layer, with their states joined."""
    batch, hidden, scans = sizes.tolist()[0], parameters[1].shape[1], len(parameters) // 4
    result = x.new_empty(x.shape[0], directions * hidden)
    final = [x.new_empty(scans, batch, hidden) for _ in range(1 + (cell == "lstm"))]
    native.run(
        "RecurrentLayers",
        x,
        batch=batch,
        time=sizes.shape[0],
        sizes=sizes.contiguous(),
        cell=GATES[cell],
        hidden=hidden,
        directions=directions,
        layers=scans // directions,
        x=x.contiguous(),
        parameters=[parameter.contiguous() for parameter in parameters],
        start=[state.contiguous() for state in start],
        final=final,
        result=result,
    )
    return result, final
