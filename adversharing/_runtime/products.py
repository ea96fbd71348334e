"""Matrix products: our own kernel's where that is faster, and otherwise torch's.

They are hidden from autograd and autocast. `csrc/products.h` has the contract.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adversharing._runtime import native


def _most_work(narrow: bool) -> float:
    """The multiply-adds in one call up to which our kernel is used.

    It needs no copies, and fewer hand-overs between threads, so it wins on all but large products
    against a library of equal speed. Matrix units, which we do not use, are several times faster.
    """
    isa = native.kernels.isas[native.isa]
    if isa != "baseline" and native.kernels.is_amd:  # where MKL is slower at every size
        return math.inf
    return 2**22 if isa == "baseline" or (narrow and isa == "avx512bf16") else 2**28


_MOST_WORK = {dtype: _most_work(dtype.itemsize == 2) for dtype in native.DTYPES}

Operand = Tensor | tuple[Tensor, Tensor]
"""A matrix with contiguous rows or columns; or one with contiguous rows, and those to use."""


class Product(NamedTuple):
    """`out = bias + Σ a @ b`. Each tensor may have a dtype of its own."""

    out: Operand
    terms: Sequence[tuple[Operand, Operand]]
    bias: Tensor | None = None
    sums: Tensor | None = None
    """Gets the sum of each row of the first a, whose columns must be contiguous."""


def rows_of(matrix: Tensor, index: Tensor | None) -> Operand:
    return matrix if index is None else (matrix, index)


def multiply(products: list[Product], like: Tensor) -> None:
    """Computes independent products, in at least the precision of `like` and on its device."""
    most = _MOST_WORK[like.dtype]
    if not native.on_gpu(like) and (most == math.inf or sum(map(_work, products)) < most):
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
            torch.sum(dense(terms[0][0]), 1, dtype=sums.dtype, out=sums)


def _select_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    return torch.index_select(matrix, 0, rows, out=native.empty(matrix, len(rows), matrix.shape[1]))
