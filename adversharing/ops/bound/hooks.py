"""Parts the gradient at a tensor into the task's and an adversary's, and joins them again.

The joining is the caller's, who can bound the one by the other and learn from the task's.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from adversharing._runtime.private import direct_apply, run_last

_KEY = "adversharing.junction"


class Claim(Protocol):
    """One call of an adversary, waiting for the backward pass to reach its features."""

    def allow(self, task: Tensor, sent: Tensor | None) -> Tensor | None:
        """Takes the task's gradient and any that the adversary sent. Returns what to add."""


class _Junction:
    """Everything that waits at one tensor. Several adversaries may read the same features."""

    def __init__(self) -> None:
        self.claims: dict[object, Claim] = {}
        self.sent: dict[object, Tensor] = {}

    def hold(self, owner: object, grad: Tensor) -> None:
        self.sent[owner] = self.sent[owner] + grad if owner in self.sent else grad

    def join(self, task: Tensor) -> Tensor:
        total, sent, self.sent = task, self.sent, {}
        for owner, claim in self.claims.items():
            allowed = claim.allow(task, sent.get(owner))
            total = total if allowed is None else total + allowed
        return total


def _arrive(junction: "weakref.ref[_Junction]", grad: Tensor | None) -> Tensor | None:
    found = junction()
    return None if found is None or grad is None else found.join(grad)


def divert(x: Tensor, owner: object, claim: Claim, *, last: bool) -> Tensor:
    """Returns x for an adversary to read. All other gradient that reaches x counts as the task's.

    Args:
        x: A plain tensor that needs a gradient.
        owner: Tells this adversary from others on the same x.
        claim: Is asked in each backward pass that reaches x, with or without the adversary's loss.
        last: Whether to wait until the backward pass has done all else that it can.
    """
    edge: Any = get_gradient_edge(x)
    junctions = edge.node.metadata.setdefault(_KEY, {})  # They live as long as the graph does.
    if edge.output_nr not in junctions:
        junctions[edge.output_nr] = junction = _Junction()
        handle = x.register_hook(functools.partial(_arrive, weakref.ref(junction)))
        if x.is_leaf:  # which outlives its graphs
            weakref.finalize(junction, handle.remove)
    junction = junctions[edge.output_nr]
    junction.claims[owner] = claim
    diverted = _hold(x, functools.partial(junction.hold, owner))
    if last:
        run_last(diverted.grad_fn)
    return diverted


class _Hold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Callable[[Tensor], None]) -> Tensor:
        ctx.keep = keep
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ctx.keep(grad)
        # A hook cannot put a gradient where none arrived.
        zero = torch.zeros((), dtype=grad.dtype, device=grad.device)
        return zero.expand(grad.shape), None


_hold = direct_apply(_Hold)
