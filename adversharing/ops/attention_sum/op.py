"""Checks the arguments of attention pooling, chooses a back end, and registers the op."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.checks import as_scale, autocast_dtype, check_sequence
from adversharing._runtime.private import is_plain, may_be_traced
from adversharing._runtime.registry import define, fake_rows, has_kernel, may_overwrite
from adversharing.ops.attention_sum.kernels import pool_backward, pool_forward
from adversharing.ops.attention_sum.specification import reference

_LEAST_GATHERED = 2**32  # multiply-adds in the projection of all positions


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

    Example:
        >>> x = torch.tensor([[[1.0, 0], [3, 4]]])
        >>> ash.functional.attention_sum(x, query=torch.zeros(2))
        tensor([[2., 2.]])
    """
    given, mask = mask, check_sequence(x, mask)
    narrow = None if weight is None else autocast_dtype(x, weight)
    x = x.to(narrow) if narrow else x
    _check_parameters(x, query, weight, bias, bool(narrow))
    scale = None if reverse is None else as_scale(reverse, x, is_plain(x))
    dtype, wide = x.dtype, native.accumulator(x.dtype)
    if has_kernel(x):
        query = query if query.dtype == wide else query.to(wide)
        count = _count_if_it_pays(x, query, weight, given) if native.on_gpu(x) else None
        options = mask, scale, count, may_be_traced()
        pooled, weights, _ = _attention_sum(x, query, weight, bias, *options)
        if pooled.requires_grad and dtype == wide:
            pooled = pooled.clone()  # The op has saved its own, and callers may change theirs.
    else:
        pooled, weights = reference(x, query, weight, bias, mask=mask, reverse=scale)
    pooled = pooled if dtype == wide else pooled.to(dtype)
    return (pooled, weights.to(dtype, copy=True)) if return_weights else pooled


def _count_if_it_pays(
    x: Tensor, query: Tensor, weight: Tensor | None, mask: Tensor | None
) -> int | None:
    """The number of real tokens, if a GPU should gather them and project only those.

    That takes a few more launches, and a wait for a mask that is on the GPU.
    """
    if weight is None or mask is None or not is_plain(x, query, weight, mask):
        return None
    if x.numel() * weight.shape[0] < _LEAST_GATHERED:
        return None
    captured = x.is_cuda and torch.cuda.is_current_stream_capturing()
    return None if captured else int(mask.count_nonzero())


def _check_parameters(
    x: Tensor, query: Tensor, weight: Tensor | None, bias: Tensor | None, autocast: bool
) -> None:
    key_dim = dim = x.shape[2]
    if weight is not None:
        if weight.dim() != 2 or weight.shape[1] != dim or not (key_dim := weight.shape[0]):
            raise ValueError(f"weight has shape {list(weight.shape)}; expected [key_dim, {dim}]")
        if weight.dtype != x.dtype and not autocast:
            raise TypeError(f"weight is {weight.dtype}; expected {x.dtype}, like x")
    if query.shape != (key_dim,):
        raise ValueError(f"query has shape {list(query.shape)}; expected [{key_dim}]")
    if bias is not None:
        if weight is None:
            raise ValueError("bias was given without weight; give both, or neither")
        if bias.shape != (key_dim,):
            raise ValueError(f"bias has shape {list(bias.shape)}; expected [{key_dim}]")
        if bias.dtype != x.dtype and not autocast:
            raise TypeError(f"bias is {bias.dtype}; expected {x.dtype}, like x")


def _fake_forward(
    x: Tensor, query: Tensor, weight: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    batch, time, dim = x.shape
    keys = x.new_empty(0 if weight is None else (fake_rows(x, static=rest[-1]), weight.shape[0]))
    return query.new_empty(batch, dim), query.new_empty(batch, time), keys


def _fake_backward(*args: Any) -> list[Tensor]:
    _, _, x, query, weight, *_, wants_x, wants_weight = args
    grads = [query.new_empty(query.shape), *[x.new_empty(x.shape)] * wants_x]
    if wants_weight:
        grads += [weight.new_empty(weight.shape), weight.new_empty(query.shape)]
    return grads


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, query, weight, _, mask, reverse, *_ = inputs
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(output[2])
    ctx.save_for_backward(x, query, weight, mask, reverse, *output)


def _gradients(ctx: Any, grad_pooled: Tensor | None, grad_weights: Tensor | None, _: Any) -> Any:
    saved, wanted = ctx.saved_tensors, ctx.needs_input_grad
    if grad_pooled is None:
        grad_pooled = torch.zeros_like(saved[5])
    arguments: Any = grad_pooled, grad_weights, *saved, wanted[0], wanted[2] or wanted[3]
    if may_overwrite(ctx, saved[7], grad_pooled, grad_weights):
        grad_query, *rest = pool_backward(*arguments, overwrite=True)
    else:
        grad_query, *rest = _attention_sum_backward(*arguments)
    return (
        rest[0] if wanted[0] else None,
        grad_query if wanted[1] else None,
        rest[-2] if wanted[2] else None,
        rest[-1] if wanted[3] else None,
        *[None] * 4,
    )


_attention_sum_backward = define(
    "attention_sum_backward(Tensor grad_pooled, Tensor? grad_weights, Tensor x, Tensor query, "
    "Tensor? weight, Tensor? mask, Tensor? reverse, Tensor pooled, Tensor weights, Tensor keys, "
    "bool wants_x, bool wants_weight) -> Tensor[]",
    pool_backward,
    _fake_backward,
)
_attention_sum = define(
    "attention_sum(Tensor x, Tensor query, Tensor? weight, Tensor? bias, Tensor? mask, "
    "Tensor? reverse, int? count, bool static) -> (Tensor, Tensor, Tensor)",
    pool_forward,
    _fake_forward,
    setup_context=_setup_context,
    backward=_gradients,
)
