"""Large matrix products: torch's, except on processors where our own kernel is faster."""

from typing import Any

import torch
from torch import Tensor

from adversharing.ops import native
from adversharing.ops.registry import is_plain

_own_kernel_wins = native.kernels.outruns_blas and "avx512" in native.kernels.isas[native.isa]
_SMALLEST_BATCHED = 2**21  # multiply-adds; under this, a call per matrix costs more than it saves


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
    add: bool = False,
) -> Tensor:
    """`a @ b + bias`, or with `add`, `out += a @ b`. Hidden from autograd and autocast."""
    if out is None:
        out = native.empty(a, a.shape[0], b.shape[1])
    if _own_kernel_wins and a.is_cpu and a.dtype == torch.float32 and _fits(a, b, out):
        return fused_matmul(a, b, bias, out, add)
    if add or bias is not None:
        return torch.addmm(out if bias is None else bias, a, b, out=out)
    return torch.mm(a, b, out=out)


def _fits(a: Tensor, b: Tensor, out: Tensor) -> bool:
    return a.numel() * b.numel() > 0 and 1 in a.stride() and 1 in b.stride() and out.stride(1) == 1


def fused_matmul(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, add: bool) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    (a_row, a_col), (b_row, b_col), cpu = a.stride(), b.stride(), native.CPU
    bias = None if bias is None else bias.contiguous()
    fields = {
        "m": m,
        "n": n,
        "k": k,
        "accumulate": add,
        "a_row": a_row,
        "a_col": a_col,
        "b_row": b_row,
        "b_col": b_col,
        "c_row": out.stride(0),
        "a": native.address("a", (a, torch.float32, (m, k)), cpu, dense=False),
        "b": native.address("b", (b, torch.float32, (k, n)), cpu, dense=False),
        "c": native.address("c", (out, torch.float32, (m, n)), cpu, dense=False),
        "bias": native.address("bias", (bias, torch.float32, (n,)), cpu),
    }
    native.run("Matmul", native.CPU, fields)
    return out


def batched_product(a: Tensor, b: Tensor) -> Tensor:
    """`torch.bmm`, differentiable, on our own kernel where that is faster."""
    own = _own_kernel_wins and a.is_cpu and a.dtype == b.dtype == torch.float32 and is_plain(a, b)
    if own and a.shape[1] * a.shape[2] * b.shape[2] >= _SMALLEST_BATCHED:
        return _BatchedProduct.apply(a, b)
    return torch.bmm(a, b)


class _BatchedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        out = native.empty(a, a.shape[0], a.shape[1], b.shape[2])
        for left, right, result in zip(
            a.detach().unbind(), b.detach().unbind(), out.unbind(), strict=True
        ):
            matmul(left, right, out=result)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), grad_a, grad_b = ctx.saved_tensors, None, None
        if ctx.needs_input_grad[0]:
            grad_a = batched_product(grad, b.mT)
        if ctx.needs_input_grad[1]:  # In b's own layout, so that nothing has to transpose it.
            grad_b = (
                batched_product(a.mT, grad) if b.is_contiguous() else batched_product(grad.mT, a).mT
            )
        return grad_a, grad_b
