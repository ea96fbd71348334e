"""Keeps an adversary's gradient from outweighing the task's."""

from typing import Any

import torch
from torch import Tensor

from adversharing.ops import native
from adversharing.ops.registry import define, direct_apply, is_plain, needs_gradient, room_for


def bound_gradient(x: Tensor, bound: float) -> tuple[Tensor, Tensor]:
    """Returns x twice: for the task, and for the adversary.

    The second's gradient is shrunk to at most `bound` times the norm of the first's. Only their
    ratio matters, so loss scaling changes nothing. If the task sends none, it is left whole.
    """
    if not is_plain(x):
        return _fork(x, bound)
    return _fork_plainly(x, bound) if needs_gradient(x) else (x, x)


def _setup_context(ctx: Any, inputs: tuple[Tensor, float], output: Any) -> None:
    ctx.bound = inputs[1]


def _join(ctx: Any, task: Tensor, adversary: Tensor) -> tuple[Tensor, None]:
    wide = native.accumulator(task.dtype)
    allowed = torch.linalg.vector_norm(task, dtype=wide)
    sent = torch.linalg.vector_norm(adversary, dtype=wide)
    too_large = (sent > ctx.bound * allowed) & (allowed > 0)
    factor = torch.where(too_large, ctx.bound * allowed / torch.where(too_large, sent, 1), 1)
    return torch.addcmul(task, adversary, factor, out=room_for(task.shape, task, adversary)), None


class _Fork(torch.autograd.Function):
    """Only the task's is a copy, which its reader may change in place. An op has to copy both."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bound: float) -> tuple[Tensor, Tensor]:
        ctx.bound = bound
        return native.empty(x, *x.shape).copy_(x), x.view_as(x)

    backward = staticmethod(_join)


_fork_plainly = direct_apply(_Fork)
_fork = define(
    "bound_gradient(Tensor x, float bound) -> (Tensor, Tensor)",
    lambda x, bound: (x.clone(), x.clone()),
    lambda x, bound: (torch.empty_like(x), torch.empty_like(x)),
    setup_context=_setup_context,
    backward=_join,
)
