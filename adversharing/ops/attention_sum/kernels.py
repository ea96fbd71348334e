"""Drives the attention kernels, and the products around them."""

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.products import Operand, Product, multiply, rows_of

_CPU_PARTS = 64  # the most partial sums of the query's gradient; fixed, so threads never show


class _Tokens:
    """The tokens that get projected, and the arguments that the kernels have in common.

    On the CPU these are the real tokens. On a GPU they are so only if the host has counted them,
    and otherwise all are projected.
    """

    def __init__(self, x: Tensor, mask: Tensor | None, projected: bool, count: int | None) -> None:
        self.x, self.mask = x.contiguous(), None if mask is None else mask.contiguous()
        batch, time, dim = x.shape
        self.count, self.real, slots = batch * time, None, None
        if projected and self.mask is not None and not native.on_gpu(x):
            real = x.new_empty(self.count, dtype=torch.int64)
            numbers = torch.empty_like(real)
            count = native.run("RealTokens", x, mask=self.mask, real=real, slots=numbers)
            if count < self.count:
                self.count, self.real, slots = count, real[:count], numbers
        elif projected and self.mask is not None and count is not None and count < self.count:
            flat = self.mask.view(-1)
            self.count, self.real = count, flat.nonzero_static(size=count).view(-1)
            slots = flat.cumsum(0).sub_(1)
        self.arguments = {
            "batch": batch,
            "time": time,
            "dim": dim,
            "x": self.x,
            "mask": self.mask,
            "slots": slots,
            "count": self.count,
        }

    def rows(self, *, summed: bool = False) -> Operand:
        """Padding may hold NaN, so it is cleared for a product that is `summed` over the rows."""
        rows = self.x.flatten(0, 1)
        if summed and self.mask is not None and self.real is None and native.on_gpu(rows):
            return torch.where(self.mask.view(-1, 1), rows, 0)
        return rows_of(rows, self.real)


def pool_forward(
    x: Tensor,
    query: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    reverse: Tensor | None,
    count: int | None,
    static: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the pooled vectors, the weights and the keys. `count` is the mask's sum."""
    (batch, time, dim), tokens = x.shape, _Tokens(x, mask, weight is not None, count)
    if weight is None:
        keys = x.new_empty(0)
    else:
        keys = used = native.empty(x, batch * time if static else tokens.count, weight.shape[0])
        if static:
            used, _ = keys[: tokens.count], keys[tokens.count :].zero_()
        bias = None if bias is None else bias.contiguous()
        multiply([Product(used, [(tokens.rows(), weight.contiguous().t())], bias)], x)
    pooled, weights, scratch = query.new_empty(batch, dim), query.new_empty(batch, time), None
    if native.on_gpu(x):
        scratch = query.new_empty(batch, -(-time // native.kernels.attention_tile), dim + 2)
    native.run(
        "AttentionSumForward",
        x,
        **tokens.arguments,
        keys=None if weight is None else keys,
        query=query.contiguous(),
        pooled=pooled,
        weights=weights,
        scratch=scratch,
    )
    return pooled, weights, keys


def pool_backward(
    grad_pooled: Tensor,
    grad_weights: Tensor | None,
    x: Tensor,
    query: Tensor,
    weight: Tensor | None,
    mask: Tensor | None,
    reverse: Tensor | None,
    pooled: Tensor,
    weights: Tensor,
    keys: Tensor,
    wants_x: bool,
    wants_weight: bool,
    *,
    overwrite: bool = False,
) -> list[Tensor]:
    """Returns the query's gradient and, if wanted, x's and then the weight's and the bias's.

    `overwrite` spoils the keys.
    """
    (batch, time, dim), key_dim = x.shape, query.shape[0]
    tokens = _Tokens(x, mask, weight is not None, keys.shape[0])
    if grad_weights is not None:
        if mask is not None:
            grad_weights = torch.where(mask, grad_weights, 0)
        grad_weights = (grad_weights - (grad_weights * weights).sum(1, keepdim=True)).contiguous()
    span = native.kernels.attention_tile
    if not native.on_gpu(x):
        span = max(span, -(-batch * time // _CPU_PARTS))
    grad_query, grad_keys = pooled.new_empty(-(-batch * time // span), key_dim), None
    if weight is not None:
        keys = keys.contiguous()
        grad_keys = keys if overwrite else native.empty(x, tokens.count, key_dim)
    elif wants_x:
        grad_keys = native.empty(x, batch, time, dim)
    tokens.arguments.update(
        weights=weights.contiguous(), grad_pooled=grad_pooled.contiguous(), reverse=reverse
    )
    native.run(
        "AttentionSumBackward",
        x,
        **tokens.arguments,
        span=span,
        keys=None if weight is None else keys,
        query=query.contiguous(),
        pooled=pooled.contiguous(),
        grad_weights=grad_weights,
        grad_keys=grad_keys,
        grad_query=grad_query,
    )
    grads, products = [grad_query.sum(0)], []
    if weight is None or grad_keys is None:
        return grads if grad_keys is None else [*grads, grad_keys]

    if wants_x:
        grads.append(native.empty(x, batch, time, dim))
        through = (
            grads[1].flatten(0, 1) if tokens.real is None else native.empty(x, tokens.count, dim)
        )
        products.append(Product(through, [(grad_keys, weight.contiguous())]))
    if wants_weight:
        grads += [weight.new_empty(key_dim, dim), weight.new_empty(key_dim)]
        terms = [(grad_keys.t(), tokens.rows(summed=True))]
        products.append(Product(grads[-2], terms, None, grads[-1]))
    multiply(products, x)
    if wants_x:
        native.run(
            "AttentionSumSpread", x, **tokens.arguments, through_keys=through, grad_x=grads[1]
        )
    return grads
