"""torch's fused Adam as a function. Making an optimizer object would import the compiler."""

import torch
from torch import Tensor
from torch.optim.adam import adam


@torch.no_grad()
def adam_step(
    values: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    steps: list[Tensor],
    rate: float,
    *,
    decay: float = 0.0,
    decoupled: bool = False,
    divisor: float = 1.0,
) -> None:
    """`steps` are float32 counts, which advance. The gradients are first divided by `divisor`."""
    adam(
        *(values, grads, means, squares, [], steps),
        fused=True,
        grad_scale=None if divisor == 1 else steps[0].new_full((), divisor),
        decoupled_weight_decay=decoupled,
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=rate,
        weight_decay=decay,
        eps=1e-8,
        maximize=False,
    )
