"""Dropout that on a CPU draws one number from torch's generator, and saves no mask."""

from typing import Any

import torch
from torch import Tensor

from adversharing.ops import native
from adversharing.ops.registry import direct_apply, is_plain


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zeroes each value with this chance, and scales the rest up to match."""
    if not (is_plain(x) and x.is_cpu and 0 < rate < 1):
        return torch.nn.functional.dropout(x, rate)
    return _drop(x, rate, x.new_empty((), dtype=torch.int64).random_())


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, seed: Tensor) -> Tensor:
        ctx.draw, output = (rate, seed), native.empty(x, *x.shape)
        native.run("Dropout", x, x=x.contiguous(), rate=rate, seed=seed, output=output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if is_plain(grad):
            return _drop(grad, *ctx.draw), None, None
        return grad * _drop(torch.ones(grad.shape, dtype=grad.dtype), *ctx.draw), None, None


_drop = direct_apply(_Drop)
