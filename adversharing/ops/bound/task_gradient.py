"""Bounds an adversary's gradient by the task's, and learns from the task's.

The gradient that the task sends back to the features gives away three things: how strong the task
is, which domains have labels, and which directions of the features the task's head reads.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.private import is_plain, needs_gradient

_DECAY = 0.9
_ROLL = 17  # rows a step, so that batches smaller than the sketch fill all of it in time


class TaskState(NamedTuple):
    strength: Tensor
    """The norm of the task's latest gradient, and the loss scale that it was taken at."""
    coverage: Tensor
    """`[2, domains]`: running counts of all rows, and of those that the task sent a gradient."""
    sketch: Tensor
    """`[rank, dim]`: running sums of the task's gradients, which span what the head reads."""


class BoundTerms(NamedTuple):
    """What one call of an adversary brings to the meeting, beside its gradient."""

    member: Tensor | None
    """`[rows, domains]`, with a row for each of the gradient's samples or positions, if known."""
    bound: float | Tensor
    """The most that the adversary's gradient may be, relative to the task's."""
    unit: Tensor | None
    """The loss scale, if it is known."""
    learns: bool


def meet_task(
    task: Tensor, sent: Tensor | None, state: TaskState, terms: BoundTerms
) -> Tensor | None:
    """Returns what is allowed of `sent`, the adversary's gradient. It may update the state."""
    member, bound, unit, learns = terms
    if not (
        member is not None
        and is_plain(task, sent, member, unit)
        and native.serves_batch(task, *member.shape)
        and task.dim() <= 3
        and not needs_gradient(task, sent)
        and native.accumulator(task.dtype) == state.sketch.dtype
    ):
        return reference(task, sent, state, terms)
    allowed = None if sent is None else native.empty(sent, *sent.shape)
    gradients = {"task": task.contiguous(), "sent": sent if sent is None else sent.contiguous()}
    numbers = {
        name: value.to(state.sketch) if isinstance(value, Tensor) else value or 0
        for name, value in (("bound", bound), ("unit", unit))
    }
    numbers |= {"decay": _DECAY, "roll": _ROLL, "learns": learns}
    buffers = state._asdict() | {"member": member, "allowed": allowed}
    native.run("MeetTask", task, **gradients, **numbers, **buffers)
    return allowed


def reference(
    task: Tensor, sent: Tensor | None, state: TaskState, terms: BoundTerms
) -> Tensor | None:
    """The specification. Without a gradient from the task, its latest one sets the bound."""
    norm = _norm(task)
    unit = torch.zeros_like(norm) if terms.unit is None else terms.unit.abs().to(norm)
    if sent is not None:
        remembered, old_unit = state.strength.to(norm.dtype).unbind()
        # A loss scale that has shrunk since has shrunk the task too.
        remembered = remembered * torch.where((unit > 0) & (unit < old_unit), unit / old_unit, 1)
        strength, size = torch.where(norm > 0, norm, remembered), _norm(sent)
        too_large = (size > terms.bound * strength) & (strength > 0)
        most = torch.where(too_large, terms.bound * strength, 1)
        sent = sent * (most / torch.where(too_large, size, 1))
    if terms.learns:
        _learn(state, task, norm, terms.member, unit)
    return sent


def _norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dtype=native.accumulator(x.dtype))


@torch.no_grad()
def _learn(
    state: TaskState, task: Tensor, norm: Tensor, member: Tensor | None, unit: Tensor
) -> None:
    strength, coverage, sketch = (buffer.data for buffer in state)  # A graph may have saved them.
    usable, (rank, dim) = (norm > 0) & (norm < math.inf), sketch.shape
    strength.copy_(torch.where(usable, torch.stack([norm, unit]), strength))
    rows = task.movedim(1, -1) if task.dim() > 3 else task
    if not rows.numel() or rows.shape[-1:] != (dim,):
        return
    rows = rows.reshape(len(rows if member is None else member), -1, dim).sum(1, dtype=norm.dtype)
    if member is not None:
        counts = torch.stack([member.sum(0), (member * rows.any(1, keepdim=True)).sum(0)])
        coverage.copy_(torch.where(counts[0] > 0, _DECAY * coverage + counts, coverage))
    slots = torch.arange(len(rows), device=rows.device) % rank
    updated = (_DECAY * sketch.roll(_ROLL, 0).to(rows)).index_add_(0, slots, rows / norm)
    sketch.copy_(torch.where(usable, updated, sketch))
