"""Finds the task's gradient for an adversary, however the training loop is written."""

import math

import torch
from torch import Tensor

from adversharing._runtime.private import is_eager, is_transformed, needs_gradient
from adversharing.blocks.buffers import Zeroed
from adversharing.ops.bound.hooks import divert
from adversharing.ops.bound.task_gradient import BoundTerms, TaskState, meet_task
from adversharing.ops.bound.traced_fork import MEND, traced_fork
from adversharing.ops.bound.upstream import watch_upstream


class TaskWatcher(Zeroed):
    """Holds a `TaskState`, which changes only in training."""

    strength: Tensor
    coverage: Tensor
    sketch: Tensor

    def __init__(self, dim: int, domains: int) -> None:
        rank = min(64, max(16, dim // 2))
        super().__init__(
            strength=torch.zeros(2), coverage=torch.zeros(2, domains), sketch=torch.zeros(rank, dim)
        )
        self.calls, self.patience = 0, min(6 + domains, 32)
        self.found = self.found_at_features = self.found_elsewhere = False

    def state(self) -> TaskState:
        return TaskState(self.strength, self.coverage, self.sketch)

    def may_read(self, grad: Tensor) -> bool:
        """Whether to look at a gradient. The host waits for a GPU only until the task is found."""
        if not grad.is_cuda:
            return True
        searching = self.training and not self.found and self.calls <= self.patience
        return searching and not torch.cuda.is_current_stream_capturing()

    def fork(
        self, x: Tensor, member: Tensor, bound: float | Tensor | None, *, last: bool
    ) -> tuple[Tensor, Tensor, "Call | None"]:
        """Returns x for the task, x for the adversary, and what to tell of the adversary's loss.

        Args:
            x: The features as the caller gave them.
            member: `[rows, domains]`, for x's samples or positions.
            bound: The most that the adversary's gradient may be, relative to the task's.
            last: Whether the task's gradient is expected at another call's features.
        """
        if not is_eager(x):
            learns = self.training and not is_transformed()
            return *traced_fork(x, member, bound, self.state(), learns), None
        if not needs_gradient(x):
            return x, x, None
        call, first = Call(self, len(x), member, bound), self.calls == 0
        if self.training and not self.found_at_features and not x.is_meta:
            self.calls += 1
            searching = not self.found and self.calls <= self.patience
            if self.found_elsewhere and not self.found and not searching:
                raise RuntimeError(
                    "the task's gradient reaches your encoder, but not through the features that "
                    f"this block was given, so it cannot keep the task from harm. {MEND}"
                )
            watch_upstream(x, id(self), call.note_upstream, whole=searching)
        # The task's is a copy, which its reader may change in place.
        return x.clone(), divert(x, id(self), call, last=last and not first), call


class Call:
    """One eager call of an adversary, as the backward passes see it."""

    def __init__(
        self, owner: TaskWatcher, batch: int, member: Tensor, bound: float | Tensor | None
    ) -> None:
        self.owner, self.batch = owner, batch
        self.terms = BoundTerms(member, math.inf if bound is None else bound, None, owner.training)
        self.unbounded: Tensor | None = None

    @property
    def members(self) -> Tensor:
        """`[batch, positions, domains]`."""
        assert self.terms.member is not None
        return self.terms.member.unflatten(0, (self.batch, -1))

    def note_loss_scale(self, grad: Tensor | None) -> None:
        self.terms = self.terms._replace(unit=grad)

    def allow(self, task: Tensor, sent: Tensor | None) -> Tensor | None:
        owner, state, plain = self.owner, self.owner.state(), is_eager(task) and not task.is_meta
        terms = self.terms if plain else self.terms._replace(learns=False)
        if not (plain and owner.may_read(task)) or (
            owner.found_at_features and self.unbounded is None
        ):
            return meet_task(task, sent, state, terms)

        arrived, early, self.unbounded = bool(task.any()), self.unbounded, None
        if arrived and terms.learns:
            owner.found = owner.found_at_features = True
        if sent is not None and not arrived and not state.strength[0] > 0:
            self.unbounded = sent.detach()
        elif sent is None and arrived and early is not None:
            # The first backward pass ever was the adversary's. Its excess is taken back.
            allowed = meet_task(task, early, state, terms)
            return None if allowed is None else allowed - early
        return meet_task(task, sent, state, terms)

    def note_upstream(self, task: Tensor, near: bool, rows: slice | None) -> None:
        owner = self.owner
        if owner.found_at_features or not is_eager(task):
            return
        if near:
            member = None if rows is None or not self.batch else self.members[rows].flatten(0, 1)
            meet_task(task, None, owner.state(), self.terms._replace(member=member))
            owner.found = owner.found or (owner.may_read(task) and bool(task.any()))
        elif not owner.found_elsewhere and owner.calls <= owner.patience and owner.may_read(task):
            owner.found_elsewhere = bool(task.any())
