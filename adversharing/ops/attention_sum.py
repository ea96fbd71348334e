"""Attention pooling. `csrc/attention_sum.h` has the mathematics."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from adversharing.ops import native, reverse_gradient
from adversharing.ops.checks import as_scale, autocast_dtype, check_sequence
from adversharing.ops.matmul import matmul
from adversharing.ops.registry import define, fake_rows, is_traced

_CPU_PARTS = 64  # the most partial sums of the query's gradient; fixed, so threads never show


@overload
def attention_sum(
    x: Tensor,
    query: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    reverse: float | Tensor | None = None,
    return_weights: Literal[False] = False,
) -> Tensor: ...
@overload
def attention_sum(
    x: Tensor,
    query: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    reverse: float | Tensor | None = None,
    return_weights: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def attention_sum(
    x: Tensor,
    query: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    reverse: float | Tensor | None = None,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Sums each row's real tokens, weighted by the softmax of their scores.

    A token's score is `query · tanh(x @ weight.T + bias)`, or without `weight`, `query · tanh(x)`.

    Args:
        x: `[batch, time, dim]`.
        query: `[key_dim]`, or `[dim]` without `weight`.
        weight: `[key_dim, dim]`.
        bias: `[key_dim]`.
        mask: `[batch, time]`, bool or integer, true on real tokens.
        reverse: If given, x's gradient is multiplied by `-reverse`. The other gradients are not.
        return_weights: Whether to return the `[batch, time]` softmax too.

    Returns:
        `[batch, dim]`, zero for a row without real tokens.
    """
    mask = check_sequence(x, mask)
    if weight is not None and (dtype := autocast_dtype(x)):
        x, weight, bias = x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    _check_parameters(x, query, weight, bias)
    scale = None if reverse is None else as_scale(reverse, x)
    if native.serves(x):
        query = query.to(native.accumulator(x.dtype))
        pooled, weights, _ = _attention_sum(x, query, weight, bias, mask, scale, is_traced())
    else:
        pooled, weights = reference(x, query, weight, bias, mask=mask, reverse=scale)
    return (pooled.to(x.dtype), weights.to(x.dtype)) if return_weights else pooled.to(x.dtype)


def reference(
    x: Tensor,
    query: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    reverse: float | Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The specification. Returns the pooled vectors and the weights, in at least fp32."""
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


def _check_parameters(x: Tensor, query: Tensor, weight: Tensor | None, bias: Tensor | None) -> None:
    dim = x.shape[2]
    if weight is None and bias is not None:
        raise ValueError("bias was given without weight; give both, or neither")
    if weight is not None and (weight.dim() != 2 or weight.shape[1] != dim or not weight.shape[0]):
        raise ValueError(f"weight has shape {list(weight.shape)}; expected [key_dim, {dim}]")
    key_dim = dim if weight is None else weight.shape[0]
    for name, vector in (("query", query), ("bias", bias)):
        if vector is not None and vector.shape != (key_dim,):
            raise ValueError(f"{name} has shape {list(vector.shape)}; expected [{key_dim}]")
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.dtype != x.dtype:
            raise TypeError(f"{name} is {tensor.dtype}; expected {x.dtype}, like x")


class _Tokens:
    """The tokens that get projected, and the fields that the kernels have in common.

    On the CPU these are the real tokens. A GPU would have to stop to count them, so there all are
    projected, with zeros in place of the padding.
    """

    def __init__(self, x: Tensor, mask: Tensor | None, projected: bool) -> None:
        self.x, self.mask = x.contiguous(), None if mask is None else mask.contiguous()
        batch, time, dim = x.shape
        self.count = batch * time
        self.real = self.slots = None
        if projected and self.mask is not None and not native.on_gpu(x):
            flat = self.mask.view(-1)
            real = flat.nonzero().view(-1)
            if len(real) < self.count:
                self.real, self.slots, self.count = real, flat.cumsum(0).sub_(1), len(real)
        self.fields = native.describe(
            x.device,
            dtype=native.DTYPES[x.dtype],
            batch=batch,
            time=time,
            dim=dim,
            x=(self.x, x.dtype, x.shape),
            mask=(self.mask, torch.bool, (batch, time)),
            slots=(self.slots, torch.int64, (batch * time,)),
        )

    def rows(self) -> Tensor:
        rows = self.x.flatten(0, 1)
        if self.real is not None:
            return native.select_rows(rows, self.real)
        if self.mask is not None and native.on_gpu(rows):
            return torch.where(self.mask.view(-1, 1), rows, 0)
        return rows

    def run(self, kernel: str, **fields: int | native.Buffer) -> None:
        native.run(kernel, self.x.device, self.fields | native.describe(self.x.device, **fields))


def _forward(
    x: Tensor,
    query: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    reverse: Tensor | None,
    static: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    (batch, time, dim), key_dim, wide = x.shape, query.shape[0], native.accumulator(x.dtype)
    tokens, query = _Tokens(x, mask, weight is not None), query.contiguous()
    if weight is None:
        keys, used, key_dim = x.new_empty(0), None, dim
    else:
        keys = (
            x.new_zeros(batch * time, key_dim) if static else native.empty(x, tokens.count, key_dim)
        )
        used = keys[: tokens.count] if static else keys
        matmul(tokens.rows(), weight.T, bias, out=used)
    pooled, weights = x.new_empty(batch, dim, dtype=wide), x.new_empty(batch, time, dtype=wide)
    scratch_size = batch * -(-time // native.kernels.attention_tile) * (dim + 2)
    tokens.run(
        "AttentionSumForward",
        key_dim=key_dim,
        keys=(used, x.dtype, (tokens.count, key_dim)),
        query=(query, wide, (key_dim,)),
        pooled=(pooled, wide, (batch, dim)),
        weights=(weights, wide, (batch, time)),
        scratch=(
            pooled.new_empty(scratch_size) if native.on_gpu(x) else None,
            wide,
            (scratch_size,),
        ),
    )
    return pooled, weights, keys


def _backward(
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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (batch, time, dim), wide = x.shape, native.accumulator(x.dtype)
    tokens = _Tokens(x, mask, weight is not None)
    key_dim = dim if weight is None else len(weight)
    key_shape = (tokens.count, key_dim)
    if grad_weights is not None:
        if mask is not None:
            grad_weights = torch.where(mask, grad_weights, 0)
        grad_weights = (grad_weights - (grad_weights * weights).sum(1, keepdim=True)).contiguous()
    span = native.kernels.attention_tile
    if not native.on_gpu(x):
        span = max(span, -(-batch * time // _CPU_PARTS))
    grad_query = pooled.new_empty(-(-batch * time // span), key_dim)
    grad_keys = native.empty(x, *key_shape) if wants_x or wants_weight else None
    shared: dict[str, native.Buffer] = {
        "weights": (weights.contiguous(), wide, (batch, time)),
        "grad_pooled": (grad_pooled.contiguous(), wide, (batch, dim)),
        "reverse": (reverse, wide, ()),
    }
    tokens.run(
        "AttentionSumBackward",
        key_dim=key_dim,
        span=span,
        keys=(None if weight is None else keys[: tokens.count].contiguous(), x.dtype, key_shape),
        query=(query.contiguous(), wide, (key_dim,)),
        pooled=(pooled.contiguous(), wide, (batch, dim)),
        grad_weights=(grad_weights, wide, (batch, time)),
        grad_keys=(grad_keys, x.dtype, key_shape),
        grad_query=(grad_query, wide, grad_query.shape),
        **shared,
    )
    if grad_keys is not None and wants_weight:
        grad_weight, grad_bias = matmul(grad_keys.T, tokens.rows()), grad_keys.sum(0)
    else:
        grad_weight, grad_bias = x.new_empty(0), x.new_empty(0)
    if grad_keys is None or not wants_x:
        grad_x = x.new_empty(0)
    elif weight is None:
        grad_x = grad_keys.view(batch, time, dim)
    else:
        grad_x = native.empty(x, batch, time, dim)
        tokens.run(
            "AttentionSumSpread",
            through_keys=(matmul(grad_keys, weight), x.dtype, (tokens.count, dim)),
            grad_x=(grad_x, x.dtype, x.shape),
            **shared,
        )
    return grad_x, grad_query.sum(0), grad_weight, grad_bias


def _fake_forward(
    x: Tensor, query: Tensor, weight: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    batch, time, dim = x.shape
    keys = x.new_empty(0 if weight is None else (fake_rows(x, static=rest[-1]), weight.shape[0]))
    return query.new_empty(batch, dim), query.new_empty(batch, time), keys


def _fake_backward(*args: Any) -> tuple[Tensor, ...]:
    _, _, x, query, weight, *_, wants_x, wants_weight = args
    return (
        x.new_empty(x.shape if wants_x else 0),
        query.new_empty(query.shape),
        x.new_empty(weight.shape if wants_weight else 0),
        x.new_empty(query.shape if wants_weight else 0),
    )


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, query, weight, _, mask, reverse, _ = inputs
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(output[2])
    ctx.save_for_backward(x, query, weight, mask, reverse, *output)


def _gradients(ctx: Any, grad_pooled: Tensor | None, grad_weights: Tensor | None, _: Any) -> Any:
    saved, wanted = ctx.saved_tensors, ctx.needs_input_grad
    if grad_pooled is None:
        grad_pooled = torch.zeros_like(saved[5])
    grads = _attention_sum_backward(
        grad_pooled, grad_weights, *saved, wanted[0], wanted[2] or wanted[3]
    )
    return *(grad if want else None for grad, want in zip(grads, wanted, strict=False)), *[None] * 3


_attention_sum_backward = define(
    "attention_sum_backward(Tensor grad_pooled, Tensor? grad_weights, Tensor x, Tensor query, "
    "Tensor? weight, Tensor? mask, Tensor? reverse, Tensor pooled, Tensor weights, Tensor keys, "
    "bool wants_x, bool wants_weight) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
_attention_sum = define(
    "attention_sum(Tensor x, Tensor query, Tensor? weight, Tensor? bias, Tensor? mask, "
    "Tensor? reverse, bool static) -> (Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
    setup_context=_setup_context,
    backward=_gradients,
)
