"""Gradient reversal: the identity, whose gradient is multiplied by -scale."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.checks import as_scale, check_floating
from adversharing._runtime.private import direct_apply, is_plain
from adversharing._runtime.registry import define


def reverse_gradient(x: Tensor, scale: float | Tensor = 1.0) -> Tensor:
    """Returns x unchanged, and multiplies the gradient that flows back to it by `-scale`.

    Args:
        x: Any floating-point tensor. The result is a view of it, not to be changed in place.
        scale: A number or a 0-d tensor, at least 0. Its value now is the one that backward uses.

    Example:
        >>> x = torch.ones(1, requires_grad=True)
        >>> ash.functional.reverse_gradient(x, 2.0).backward()
        >>> x.grad
        tensor([-2.])
    """
    check_floating(x)
    if native.is_exporting_onnx():
        return x
    plain = is_plain(x)
    factor = as_scale(scale, x, plain)
    if plain and (x.is_cpu or native.serves(x)):
        return _reverse(x, factor)
    # A tracer sees through a view and would record the plain identity, whose gradient is +1.
    return reference(x, factor)


def reference(x: Tensor, scale: float | Tensor = 1.0) -> Tensor:
    """The specification. Where x is infinite or NaN, its gradient is zero."""
    value = x.detach()
    zero = torch.where(value.isfinite(), x - value, 0)
    return value - (zero.to(native.accumulator(x.dtype)) * scale).to(x.dtype)


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor) -> Tensor:
        ctx.scale = scale
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        direct = is_plain(grad) and not torch.is_grad_enabled()
        return (_kernel if direct else _negate)(grad, ctx.scale), None


_reverse = direct_apply(_Reverse)


def _kernel(grad: Tensor, scale: Tensor) -> Tensor:
    grad = grad.contiguous()
    grad_x = torch.empty_like(grad)
    native.run("ReverseGradient", grad, grad=grad, scale=scale, grad_x=grad_x)
    return grad_x


_negate: Callable[[Tensor, Tensor], Tensor] = define(
    "reverse_gradient_backward(Tensor grad, Tensor scale) -> Tensor",
    _kernel,
    lambda grad, scale: grad.new_empty(grad.shape),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
    backward=lambda ctx, grad: (_negate(grad, ctx.saved_tensors[0]), None),
)
