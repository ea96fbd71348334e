"""Losses whose kernel works out their gradients along with their value."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.private import (
    direct_apply,
    is_last_backward,
    is_plain,
    may_be_forward_mode,
    needs_gradient,
    scale_all,
)
from adversharing._runtime.registry import gradients_of

Outputs = tuple[Tensor, ...]
Kernel = Callable[[Tensor, list[Tensor], Tensor | None, list[Tensor] | None], Outputs]
"""Takes x, the parameters, and room for any of their gradients."""
Reference = Callable[..., Outputs]
"""The same function of x and the parameters, in plain PyTorch."""


def fused_loss(
    name: str,
    reference: Reference,
    x: Tensor,
    parameters: Sequence[Tensor],
    member: Tensor,
    shapes: dict[str, tuple[int, ...]],
    **arguments: object,
) -> Outputs:
    """Runs a kernel of `csrc/domain_losses.h`. Returns its loss and the outputs in `shapes`.

    The reference serves all but a first derivative of the loss on plain tensors.
    """
    if not (
        is_plain(x, member, *parameters)
        and (x.is_cpu or (name in native.kernels.cuda and native.serves_batch(x, *member.shape)))
        and not may_be_forward_mode()
        and all(parameter.dtype == x.dtype for parameter in parameters)
    ):
        return reference(x, *parameters)

    def kernel(
        x: Tensor, parameters: list[Tensor], grad_x: Tensor | None, grads: list[Tensor] | None
    ) -> Outputs:
        outputs = {key: x.new_empty(shape) for key, shape in {"loss": (), **shapes}.items()}
        common = {"x": x, "member": member, "parameters": parameters}
        native.run(name, x, **common, **outputs, **arguments, grad_x=grad_x, grads=grads)
        return tuple(outputs.values())

    if needs_gradient(x, *parameters):
        return _apply(kernel, reference, x, *parameters)
    return kernel(x.contiguous(), [parameter.contiguous() for parameter in parameters], None, None)


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, reference: Reference, *inputs: Tensor) -> Outputs:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        (x, *parameters), wanted = [t.contiguous() for t in inputs], ctx.needs_input_grad[2:]
        grad_x = native.empty(x, *x.shape) if wanted[0] else None
        grads = [torch.empty_like(p) for p in parameters] if any(wanted[1:]) else None
        ctx.reference = reference
        ctx.grads = [grad_x, *grads] if grads else [grad_x, *[None] * len(parameters)]
        return kernel(x, parameters, grad_x, grads)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        (factor, *others), grads = upstream, ctx.grads
        simple = factor is not None and all(other is None for other in others) and is_plain(factor)
        if grads is None or not simple or torch.is_grad_enabled():
            wanted = ctx.needs_input_grad[2:]
            return None, None, *gradients_of(ctx.reference, ctx.saved_tensors, wanted, upstream)
        assert factor is not None
        if not is_last_backward():
            return None, None, *(None if grad is None else grad * factor for grad in grads)
        ctx.grads = None
        if not factor.is_cpu or factor.item() != 1:
            scale_all([grad for grad in grads if grad is not None], factor)
        return None, None, *grads


_apply = direct_apply(_FusedLoss)
