"""torch's fused optimizer kernels, without the optimizer objects.

Those cost more in Python than a small model's update does, and import the compiler when made.
"""

import torch
from torch import Tensor

from adversharing.ops import native


def total_norm(tensors: list[Tensor]) -> float:
    """The norm of tensors of one dtype, taken together."""
    if tensors and tensors[0].is_cpu:
        dense = [tensor.contiguous() for tensor in tensors]
        return native.run("SquaredNorm", dense[0], tensors=dense) ** 0.5
    return float(torch.nn.utils.get_total_norm(tensors, foreach=True))


@torch.no_grad()
def sgd_step(values: list[Tensor], grads: list[Tensor], rate: float, decay: float) -> None:
    torch._fused_sgd_(
        values,
        grads,
        [],
        weight_decay=decay,
        momentum=0.0,
        lr=rate,
        dampening=0.0,
        nesterov=False,
        maximize=False,
        is_first_step=False,
    )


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
    torch._foreach_add_(steps, steps[0].new_ones(()), alpha=1)
    (torch._fused_adamw_ if decoupled else torch._fused_adam_)(
        values,
        grads,
        means,
        squares,
        [],
        steps,
        lr=rate,
        beta1=0.9,
        beta2=0.999,
        weight_decay=decay,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
        grad_scale=None if divisor == 1 else steps[0].new_tensor(divisor),
    )
