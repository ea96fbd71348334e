"""`meet_task` for compiled and exported graphs, which have no room for hooks with state.

Such a graph sees the task's gradient only through the copy of the features that it hands out.
"""

import math
from typing import Any

import torch
from torch import Tensor

from adversharing._runtime.private import assert_later
from adversharing._runtime.registry import define
from adversharing.ops.bound.task_gradient import BoundTerms, TaskState, meet_task

MEND = (
    "Let your head read out.features. If there is no task, or you want its gradient ignored, pass "
    "align='distributions' and bound=None."
)
_HOOKS_COMPILE = torch.__version__ >= "2.13"


def traced_fork(
    x: Tensor, member: Tensor, bound: float | Tensor | None, state: TaskState, learns: bool
) -> tuple[Tensor, Tensor]:
    """Returns x for the task, and x for the adversary. The arguments are those of `BoundTerms`."""
    limit, strength = member.new_ones(()) * (math.inf if bound is None else bound), state.strength
    for_task, for_adversary, receipt = _fork(x, member, limit, *state, learns)
    compiling = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    # A leaf has no encoder to protect, and would keep the hook for later backward passes.
    if learns and compiling and _HOOKS_COMPILE and x.requires_grad and not x.is_leaf:
        x.register_hook(lambda grad: _checked(grad, receipt, strength))
    return for_task, for_adversary


def _join(
    task: Tensor, sent: Tensor, member: Tensor, bound: Tensor, state: list[Tensor], learns: bool
) -> Tensor:
    """`state` is a `TaskState`, and then a receipt that gets a checksum of the result."""
    *buffers, receipt = state
    allowed = meet_task(task, sent, TaskState(*buffers), BoundTerms(member, bound, None, learns))
    assert allowed is not None
    total = (task + allowed).contiguous()
    if learns:
        receipt.data.copy_(_checksum(total))
    return total


def _checksum(grad: Tensor) -> Tensor:
    return grad.contiguous().sum(dtype=torch.float64 if grad.is_cpu else torch.float32)


def _differs(grad: Tensor, receipt: Tensor) -> Tensor:
    return (_checksum(grad).to(receipt) - receipt[0]).abs() > 0


def _check(total: Tensor, receipt: Tensor, strength: Tensor) -> Tensor:
    """Gradient that did not come through the fork, while none has, is a task that it cannot see."""
    message = (
        "under torch.compile this block sees the task's gradient only through out.features, "
        f"and your head reads the features that went in. {MEND}"
    )
    if total.is_cuda:
        assert_later((strength[0] > 0) | ~_differs(total, receipt), message)
    elif total.numel() and not total.is_meta and not strength[0] > 0 and _differs(total, receipt):
        raise RuntimeError(message)
    return total.clone(memory_format=torch.contiguous_format)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[1:-1], output[2].detach())
    ctx.learns = inputs[-1]


def _backward(ctx: Any, task: Tensor, sent: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    member, bound, *state = ctx.saved_tensors
    join = _opaque_join if ctx.learns else _join
    return join(task, sent, member, bound, state, ctx.learns), *[None] * 6


def _forked(x: Tensor, member: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return x.clone(), x.clone(), member.new_zeros(1)


_fork = define(
    "fork_gradient(Tensor x, Tensor member, Tensor bound, Tensor strength, Tensor coverage, "
    "Tensor sketch, bool learns) -> (Tensor, Tensor, Tensor)",
    _forked,
    _forked,
    setup_context=_setup_context,
    backward=_backward,
    in_onnx=_forked,
)
# The state changes behind the tracer's back, since two calls' graphs may both have saved it.
_opaque_join = define(
    "join_gradients(Tensor task, Tensor sent, Tensor member, Tensor bound, Tensor[] state, "
    "bool learns) -> Tensor",
    _join,
    lambda task, *_: task.new_empty(task.shape),
)
_checked = define(
    "checked_gradient(Tensor total, Tensor receipt, Tensor strength) -> Tensor",
    _check,
    lambda total, *_: total.new_empty(total.shape),
)
