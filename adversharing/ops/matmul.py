"""The large products inside other ops. Not differentiable, and never touched by autocast."""

import torch
from torch import Tensor

from adversharing.ops import native


def matmul(
    a: Tensor, b: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None, add: bool = False
) -> Tensor:
    """`a @ b + bias`, or with `add`, `out += a @ b`."""
    if out is None:
        out = a.new_empty(a.shape[0], b.shape[1])
    if _own_kernel_wins() and a.is_cpu and a.dtype == torch.float32 and _fits(a, b, out):
        return fused_matmul(a, b, bias, out, add)
    if add or bias is not None:
        return torch.addmm(out if bias is None else bias, a, b, out=out)
    return torch.mm(a, b, out=out)


def _own_kernel_wins() -> bool:
    return native.kernels.outruns_blas and native.kernels.isas[native.isa] == "avx512"


def _fits(a: Tensor, b: Tensor, out: Tensor) -> bool:
    return a.numel() * b.numel() > 0 and 1 in a.stride() and 1 in b.stride() and out.stride(1) == 1


def fused_matmul(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, add: bool) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    bias = None if bias is None else bias.contiguous()
    fields = native.describe(native.CPU, m=m, n=n, k=k, accumulate=add, bias=(bias, torch.float32, (n,)))
    for name, matrix, shape in (("a", a, (m, k)), ("b", b, (k, n)), ("c", out, (m, n))):
        fields[name] = native.address(name, (matrix, torch.float32, shape), native.CPU, dense=False)
        fields[f"{name}_row"], fields[f"{name}_col"] = matrix.stride()
    native.run("Matmul", native.CPU, fields)
    return out
