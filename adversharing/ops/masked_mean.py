"""The mean of each row's real tokens, in at least fp32. An empty row's is zero."""

from typing import Any

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.private import direct_apply, is_plain, may_be_forward_mode
from adversharing.ops.attention_sum.kernels import pool_forward


def pool(x: Tensor, mask: Tensor | None) -> Tensor:
    """`masked_mean`, which also takes `[batch, dim]` that are pooled already."""
    if x.dim() == 3:
        return masked_mean(x, mask)
    return native.widened(x if mask is None else torch.where(mask.any(1, keepdim=True), x, 0))


def masked_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """For `[batch, time, dim]` and a bool mask. On plain tensors, padding is never read."""
    if mask is not None and is_plain(x, mask) and native.serves(x):
        return _mean(x, mask)
    return reference(x, mask)


def reference(x: Tensor, mask: Tensor | None) -> Tensor:
    """The specification."""
    wide = native.accumulator(x.dtype)
    if mask is None:
        return x.sum(1, dtype=wide) / max(x.shape[1], 1)
    total = torch.where(mask[..., None], x, 0).sum(1, dtype=wide)
    return total / mask.sum(1, keepdim=True).clamp(min=1)


class _Mean(torch.autograd.Function):
    """Attention with no preference is the mean."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor) -> Tensor:
        query = x.new_zeros(x.shape[2], dtype=native.accumulator(x.dtype))
        mean, weights, _ = pool_forward(x, query, None, None, mask, None, None, False)
        ctx.weights, ctx.dtype, ctx.shape = weights, x.dtype, x.shape
        return mean

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weights, grad = ctx.weights.unsqueeze(2).to(ctx.dtype), grad.unsqueeze(1).to(ctx.dtype)
        recorded = torch.is_grad_enabled() or may_be_forward_mode() or not is_plain(grad)
        out = None if recorded else native.empty(grad, *ctx.shape)
        return torch.mul(weights, grad, out=out), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Any) -> Tensor:
        return reference(tangent, ctx.weights > 0)


_mean = direct_apply(_Mean)
