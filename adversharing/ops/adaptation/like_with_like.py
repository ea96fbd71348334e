"""Prepares rows so that matching the domains does not also match their class mixes.

A target that is 90% positive can look like a balanced source only if many of its positives look
negative. Each function here takes away one way in which an objective could ask for that.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adversharing._runtime import native
from adversharing._runtime.checks import full_precision
from adversharing._runtime.registry import define
from adversharing.ops.adaptation.rows import Rows, membership, spread_over, squared_distances
from adversharing.ops.losses.standardise import moments, shares

_MOST_COMPARED = 256  # rows that all others are compared with, which keeps the time linear
_TEMPERATURE = 0.1  # of a vote, against squared distances that average 2


def like_with_like(rows: Rows, roles: Tensor, sketch: Tensor | None, apart: bool) -> Rows:
    """Returns the rows that an objective should see, with their weights and any classes.

    Args:
        rows: A batch. If it has classes, the domains are matched within each.
        roles: The domains' `Survey.roles`.
        sketch: The `TaskState.sketch` of the task's gradients, if the task is to be spared.
        apart: Whether to move the classes apart, for an objective that does not read them.
    """
    x, weights, classes, *_ = _prepare(*rows, roles, sketch, apart)
    return Rows(x, rows.domain, weights, None if rows.classes is None else classes)


def _room(x: Tensor, domain: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The prepared x, weights and classes; the directions hidden; and 1 for each row that moves."""
    (rows, dim), rank = x.shape, 0 if rest[3] is None else rest[3].shape[0]
    out, weights, classes = x.new_empty(rows, dim), x.new_empty(rows), domain.new_empty(rows)
    return out, weights, classes, x.new_empty(rank, dim), x.new_empty(rows, 1)


def _run(*arguments: Any) -> tuple[Tensor, ...]:
    """One op, so that the compiler need not trace some hundred small steps."""
    rows, (roles, sketch, apart) = Rows(*arguments[:4]), arguments[4:]
    x, room = rows.x.detach(), _room(*arguments)
    out, weights, classes, basis, moving = room
    sketch = None if sketch is None else sketch.to(x.dtype)
    if len(x) and native.serves_batch(x, len(x), roles.shape[1]):
        weights.fill_(1) if rows.weights is None else weights.copy_(rows.weights)
        classes.fill_(-1) if rows.classes is None else classes.copy_(rows.classes)
        if sketch is None:
            moving.fill_(1)
        named = {
            "x": x.contiguous(),
            "domain": rows.domain.contiguous(),
            "roles": roles.contiguous(),
        }
        named |= {"out": out, "weights": weights, "basis": basis, "moving": moving}
        options = {"most_compared": _MOST_COMPARED, "temperature": _TEMPERATURE, "apart": apart}
        given = None if rows.classes is None else classes
        native.run("LikeWithLike", x, **named, **options, classes=given, sketch=sketch)
        return room
    with full_precision(x):
        found = reference(rows._replace(x=x), roles, sketch, apart)
        if sketch is not None:
            basis.copy_(_basis(sketch))
    out.copy_(found.x)
    weights.copy_(found.weights_or_ones())
    classes.fill_(-1) if found.classes is None else classes.copy_(found.classes)
    moving.copy_(~(_still(rows.domain, roles) & (sketch is not None))[:, None])
    return room


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*output[3:])


def _backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    """The prepared x is a projection of x, plus a constant."""
    basis, moving = ctx.saved_tensors
    if grad is not None and len(basis):
        grad = torch.addmm(grad, grad @ basis.T, basis, alpha=-1) * moving
    return grad, *[None] * 6


def _placeholder(x: Tensor, *rest: Any) -> Sequence[Tensor]:
    """A node that no runtime has. An export drops it, unless it returns the adversary's loss."""
    room = _room(x, *rest)
    described: dict[str, Any] = {
        "dtypes": [t.dtype for t in room],
        "shapes": [t.shape for t in room],
    }
    return torch.onnx.ops.symbolic_multi_out(
        "adversharing::LikeWithLike", (x,), **described, version=1
    )


_prepare = define(
    "like_with_like(Tensor x, Tensor domain, Tensor? weights, Tensor? classes, Tensor roles, "
    "Tensor? sketch, bool apart) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _run,
    _room,
    setup_context=_setup_context,
    backward=_backward,
    in_onnx=_placeholder,
)


def reference(rows: Rows, roles: Tensor, sketch: Tensor | None, apart: bool) -> Rows:
    """The specification."""
    rows = rows._replace(weights=rows.weights_or_ones() * (rows.domain >= 0))
    if rows.classes is not None:
        rows = _with_classes_guessed(rows)
    if sketch is not None:
        rows = _spare_the_task(rows, _basis(sketch.to(rows.x.dtype)), roles)
    return rows if rows.classes is None else _within_classes(rows, roles.shape[1], apart)


def _basis(sketch: Tensor) -> Tensor:
    """`[rank, dim]`: Q, such that `x QᵀQ` is the part of x that the head reads; at first 0."""
    gram = sketch @ sketch.T
    ridge = 0.01 * gram.diagonal().mean() + 1e-12
    gram = gram + ridge * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(gram).L, sketch, upper=False)


def _still(domain: Tensor, roles: Tensor) -> Tensor:
    """The rows of labelled domains, if any domain is unlabelled."""
    return (roles[1] & roles[2].any())[domain] & (domain >= 0)


def _spare_the_task(rows: Rows, basis: Tensor, roles: Tensor) -> Rows:
    """Hides the directions that the head reads, and moves only the domains without labels.

    If there are none, all move. Where the rows' classes are not known, it also weighs them to
    resemble those domains.
    """
    read = rows.x @ basis.T
    x, domain = torch.addmm(rows.x, read, basis, alpha=-1), rows.domain
    x = torch.where(_still(domain, roles)[:, None], x.detach(), x)
    if rows.classes is not None or not len(x):
        return rows._replace(x=x)
    voting = roles[2][domain] & (domain >= 0)
    return rows._replace(x=x, weights=_votes(read.detach(), rows, voting, roles.shape[1]))


def _votes(read: Tensor, rows: Rows, voting: Tensor, domains: int) -> Tensor:
    """Each unlabelled row votes, in every domain, for the rows that look most like it to the head.

    A class that the unlabelled domains lack gets few votes, so nothing is drawn towards it.
    """
    domain, weights = rows.domain, rows.weights_or_ones()
    mean, variance = moments(read, weights[:, None])
    z = (read - mean) * (_TEMPERATURE * variance.sum() + 1e-30).rsqrt()
    voters, column = spread_over(voting, _MOST_COMPARED), domain.clamp(min=0)
    liking = squared_distances(z, z[voters]).clamp(0, 60).neg().exp() * weights[:, None]
    totals = liking.new_zeros(domains, len(voters)).index_add(0, column, liking)
    abroad = torch.arange(domains, device=z.device)[:, None] != domain[voters]
    own = weights * voting
    ballots = shares(own[voters]) * abroad / totals.clamp(min=1e-30)
    votes = (liking * ballots[column]).sum(1) * own.sum() + own
    return torch.where(own.any(), votes, weights)


def _with_classes_guessed(rows: Rows) -> Rows:
    """Gives each row without a class that of the nearest row with one, if there is any."""
    assert rows.classes is not None
    if not len(rows.x):
        return rows
    x, known = rows.x.detach(), (rows.classes >= 0) & (rows.domain >= 0)
    examples = spread_over(known, _MOST_COMPARED)
    x = x - x[examples].mean(0)
    distances = torch.where(known[examples], squared_distances(x, x[examples]), torch.inf)
    guesses = rows.classes[examples][distances.argmin(1)]
    return rows._replace(
        classes=torch.where((rows.classes < 0) & known.any(), guesses, rows.classes)
    )


def _within_classes(rows: Rows, domains: int, apart: bool) -> Rows:
    """Weighs every domain to one class mix, and moves each class to a place of its own.

    An objective that matches the result as a whole has then matched it class by class. A class
    that only one domain has gets no weight.
    """
    assert rows.classes is not None
    classes, weights = rows.classes.contiguous(), rows.weights_or_ones()
    member = membership(rows.domain, domains, weights.dtype) * weights[:, None]
    group = torch.searchsorted(classes.sort().values, classes)
    mixes = torch.zeros_like(member).index_add(0, group, shares(member))
    # The harmonic mean follows the domain where a class is scarce, whose rows decide the precision.
    holders = (mixes > 0).sum(1)
    inverses = torch.where(mixes > 0, mixes.reciprocal(), 0)
    common = torch.where(holders > 1, holders / inverses.sum(1), 0)
    weights = common[group] * (inverses[group] * member).sum(1)

    spread = moments(rows.x.detach(), member)[1].mean().sqrt()
    c, j = (classes[:, None] + 1) % 251, torch.arange(1, rows.x.shape[1] + 1, device=classes.device)
    code = (97 * c * j * (c + j + 5) % 251).to(spread.dtype) / 72.5 - 1.73  # scattered, variance 1
    return rows._replace(x=torch.addcmul(rows.x, code, spread, value=int(apart)), weights=weights)
