"""Matrix products: our own kernel's where that is faster, and otherwise torch's.

They are hidden from autograd and autocast. `csrc/products.h` has the contract.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from adversharing.ops import native

_always_ours = native.kernels.outruns_blas and "avx512" in native.kernels.isas[native.isa]
_SMALL = 2**22  # multiply-adds; under this, torch's calls and copies cost more than a BLAS gains

Operand = Tensor | tuple[Tensor, Tensor]
"""A matrix with contiguous rows or columns; or one with contiguous rows, and those to use."""


class Product(NamedTuple):
    """`out = bias + Σ a @ b`. Each tensor may have a dtype of its own."""

    out: Operand
    terms: list[tuple[Operand, Operand]]
    bias: Tensor | None = None
    sums: Tensor | None = None
    """Gets the sum of each row of the first a, whose columns must be contiguous."""


def rows_of(matrix: Tensor, index: Tensor | None) -> Operand:
    return matrix if index is None else (matrix, index)


def multiply(products: list[Product], like: Tensor) -> None:
    """Computes independent products, in at least the precision of `like` and on its device."""
    if not native.on_gpu(like) and (_always_ours or sum(map(_work, products)) < _SMALL):
        native.run("Products", like, products=products)
    else:
        _by_torch(products, like)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` for `[rows, width]`."""
    out = native.empty(x, x.shape[0], weight.shape[0])
    multiply([Product(out, [(x.contiguous(), weight.contiguous().t())], bias)], x)
    return out


def _shape(operand: Operand) -> tuple[int, ...]:
    if isinstance(operand, tuple):
        return operand[1].shape[0], operand[0].shape[1]
    return operand.shape


def _work(product: Product) -> int:
    rows, columns = _shape(product.out)
    return rows * columns * sum(_shape(a)[1] for a, _ in product.terms)


def _by_torch(products: list[Product], like: Tensor) -> None:
    made: dict[int, Tensor] = {}

    def dense(operand: Operand) -> Tensor:
        if id(operand) not in made:
            matrix = _select_rows(*operand) if isinstance(operand, tuple) else operand
            made[id(operand)] = matrix.to(like.dtype)
        return made[id(operand)]

    for out, terms, bias, sums in products:
        in_place = isinstance(out, Tensor) and out.dtype == like.dtype
        result = out if in_place else native.empty(like, *_shape(out))
        assert isinstance(result, Tensor)
        start = None if bias is None else bias.to(like.dtype)
        for a, b in terms:
            if start is None:
                start = torch.mm(dense(a), dense(b), out=result)
            else:
                start = torch.addmm(start, dense(a), dense(b), out=result)
        if isinstance(out, tuple):
            out[0].index_copy_(0, out[1], result.to(out[0].dtype))
        elif not in_place:
            out.copy_(result)
        if sums is not None:
            sums.copy_(dense(terms[0][0]).sum(1))


def _select_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    return torch.index_select(matrix, 0, rows, out=native.empty(matrix, len(rows), matrix.shape[1]))
