"""Attention pooling in plain PyTorch, which the kernels are tested against."""

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing.ops import reverse_gradient


def reference(
    x: Tensor,
    query: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    reverse: float | Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the pooled vectors and the weights, in at least fp32."""
    real = x.new_ones(x.shape[:2], dtype=torch.bool) if mask is None else mask.bool()
    x = torch.where(real[..., None], x, 0)
    if reverse is not None:
        x = reverse_gradient.reference(x, reverse)
    keys = x if weight is None else torch.nn.functional.linear(x, weight, bias)
    wide = native.accumulator(x.dtype)
    scores = (keys.to(wide).tanh() * query).sum(-1)
    # A row of nothing but -inf would give NaN, so empty rows keep their scores until afterwards.
    scores = scores.masked_fill(~real & real.any(1, keepdim=True), -torch.inf)
    weights = scores.softmax(1) * real
    return (weights[..., None] * x).sum(1), weights
