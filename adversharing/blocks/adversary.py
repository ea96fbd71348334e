"""The call that `DomainAdversary` and `WassersteinCritic` share."""

import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from adversharing._runtime.checks import check_factor
from adversharing._runtime.native import accumulator
from adversharing._runtime.private import is_eager, is_transformed
from adversharing.blocks.batch import Batch, read_batch
from adversharing.blocks.names import Choice, Names
from adversharing.blocks.ramp import Ramp, checked_scale, current
from adversharing.blocks.recent_rows import RecentRows
from adversharing.blocks.samples import Samples
from adversharing.blocks.task_watcher import TaskWatcher
from adversharing.ops.adaptation.like_with_like import like_with_like
from adversharing.ops.adaptation.rows import Rows, membership
from adversharing.ops.adaptation.survey import Survey, survey
from adversharing.ops.masked_mean import pool

Align = Literal["classes", "distributions"]


class AdversaryOutput(NamedTuple):
    """What an adversary or a critic returns."""

    loss: Tensor
    """To add to the task's loss: a weighted mean over the samples, in at least fp32."""
    features: Tensor
    """The features as given, for the task's head to read."""
    logits: Tensor | None = None
    """`[batch, domains]` or `[batch, *positions, domains]`, if an objective guesses the domain."""
    distance: Tensor | None = None
    """A critic's detached estimate of the Wasserstein distance, summed over the pairs compared."""


class Verdict(NamedTuple):
    """What an objective returns: its loss before `weight`, and what it has to show."""

    loss: Tensor
    logits: Tensor | None = None
    distance: Tensor | None = None


class Views(NamedTuple):
    """One call's samples, in the forms that a block may judge."""

    own: Samples
    """The call's own, prepared for alignment."""
    compared: Samples
    """The same, followed by any that recent calls lend for the domains that this one lacks."""
    unprepared: Samples
    """Those again as they came, detached."""


class Adversary(nn.Module):
    """A block whose loss trains itself to tell domains apart, and the encoder to hide them.

    It is the base of `DomainAdversary` and `WassersteinCritic`, which describe its arguments.

    Example:
        >>> blocks = ash.DomainAdversary(8, 2), ash.WassersteinCritic(8, 2)
        >>> [isinstance(block, ash.Adversary) for block in blocks]
        [True, True]
    """

    reads_classes = False  # whether all of its objectives take `condition` into account themselves

    def __init__(
        self,
        dim: int,
        domains: int | Sequence[str],
        *,
        weight: float,
        scale: float | Ramp,
        bound: float | None,
        balanced: bool = True,
        align: Align = "classes",
        per_position: bool = False,
    ) -> None:
        super().__init__()
        self.dim, self.domains = operator.index(dim), Names(domains, "domain")
        if dim < 1 or len(self.domains) < 2:
            raise ValueError(
                f"dim is {dim} and there are {len(self.domains)} domains; expected a positive dim "
                "and at least 2 domains"
            )
        if align not in ("classes", "distributions"):
            raise ValueError(f"align is {align!r}; expected 'classes' or 'distributions'")
        self.align, self.balanced, self.per_position = align, balanced, per_position
        self.weight, self.scale = check_factor(weight, "weight"), checked_scale(scale)
        self.bound = None if bound is None else check_factor(bound, "bound")
        self.task = TaskWatcher(self.dim, len(self.domains))
        self.recent = RecentRows(self.dim, len(self.domains))

    def judge(self, views: Views) -> Verdict:
        raise NotImplementedError

    def forward(
        self,
        features: Tensor,
        domain: Choice,
        mask: Tensor | None = None,
        *,
        condition: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> AdversaryOutput:
        """Judges one batch.

        Args:
            features: `[batch, dim]`, `[batch, time, dim]` or `[batch, dim, height, width]`.
            domain: An index tensor, a list of names, or one name for the whole batch. A sample
                whose domain is -1 or None is left out.
            mask: `[batch, time]` or `[batch, height, width]`, true on real positions. A sample
                with none is left out.
            condition: The samples' classes, to align the domains within each: `[batch]` labels,
                or `[batch, classes]` predicted probabilities. A sample with a negative label
                takes that of the nearest labelled one.
            sample_weight: `[batch]`: how much each sample counts within its domain.

        With `per_position`, `condition` and `sample_weight` may also be given for each position.
        """
        batch = read_batch(
            *(features, self.dim, self.domains, domain, mask, sample_weight, condition),
            per_position=self.per_position,
        )
        return self.run(features, batch)

    def run(self, features: Tensor, batch: Batch) -> AdversaryOutput:
        """`forward`, for arguments that have been checked."""
        member, roles, partial = survey(
            batch.domain, self.task.coverage, accumulator(features.dtype)
        )
        if self.training and not is_transformed() and not member.is_meta:
            self.recent.tick()
            partial = None if batch.is_complete else partial
        else:
            partial = None
        seen, call = features, None
        if self.bound is not None or self.align == "classes":
            bound: float | Tensor | None = self.bound
            last = False
            if partial is not None:
                bound = self.bound and self.bound * torch.where(partial, self._share(roles), 1)
                # Reading a flag from another device would make the host wait.
                last = is_eager(roles) and roles.is_cpu and not (roles[0] & roles[1]).any()
            features, seen, call = self.task.fork(features, member, bound, last=last)

        views = self._views(batch.lay_out(seen), batch, Survey(member, roles, partial))
        loss, logits, distance = self.judge(views)
        loss = loss if self.weight == 1 else self.weight * loss
        if call is not None and loss.requires_grad:
            loss.register_hook(call.note_loss_scale)
        if logits is not None and (partial is not None or len(batch.shape) > 1):
            logits = logits[: len(member)].unflatten(0, batch.shape)
        return AdversaryOutput(loss, features, logits, distance)

    def _share(self, roles: Tensor) -> Tensor:
        """This call's part of the bound, so that the norm over all of a step's calls keeps it."""
        present, _, unlabelled = roles.unbind()
        moving = unlabelled | ~(unlabelled.any() & (self.align == "classes"))
        return ((present & moving).sum() / moving.sum()).sqrt()

    def _views(self, x: Tensor, batch: Batch, surveyed: Survey) -> Views:
        (member, roles, partial), condition = surveyed, batch.condition
        scale, size = current(self.scale), len(member)
        own = Samples(x, batch.mask, member, condition, scale, self.balanced, batch.weights)
        prepares = self.align == "classes" or condition is not None
        if not prepares and partial is None:
            return Views(own, own, own)

        rows = Rows(pool(x, batch.mask), batch.domain, batch.weights, batch.classes())
        if partial is not None:
            rows = self.recent(rows, roles[0], partial)
            member = membership(rows.domain, len(self.domains), member.dtype)
        unprepared = Samples(rows.x.detach(), None, member, None, 1.0, self.balanced, rows.weights)
        if prepares:
            sketch = self.task.sketch if self.align == "classes" else None
            rows = like_with_like(rows, roles, sketch, apart=not self.reads_classes)
            x, _, weights, classes = rows if partial is None else rows.first(size)
            own.vectors, own.sample_weight = x, weights
            if condition is not None and condition.dim() == 1:
                own.condition = classes
        if partial is None:
            return Views(own, own, unprepared)
        compared = Samples(rows.x, None, member, rows.classes, scale, self.balanced, rows.weights)
        return Views(own, compared, unprepared)

    def extra_repr(self) -> str:
        settings = f"align={self.align!r}, weight={self.weight}, bound={self.bound}"
        return f"{self.dim}, {self.domains.names}, {settings}"
