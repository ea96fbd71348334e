"""A classifier that also learns from rows without labels."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.functional import cross_entropy

from adversharing._runtime.checks import check_factor, check_rate
from adversharing._runtime.private import is_eager
from adversharing._runtime.transfers import upload
from adversharing.blocks.adversary import Adversary
from adversharing.blocks.batch import Batch, read_batch
from adversharing.blocks.buffers import Zeroed
from adversharing.blocks.domain_adversary import DomainAdversary
from adversharing.blocks.names import Choice, Names, checked_indices, plain
from adversharing.blocks.ramp import Ramp
from adversharing.blocks.wasserstein_critic import WassersteinCritic
from adversharing.ops.adaptation.self_training import Memory, Recipe, Scored, pseudo_label
from adversharing.ops.losses.standardise import shares
from adversharing.ops.masked_mean import pool

_ALIGNERS = {"adversary": DomainAdversary, "critic": WassersteinCritic}
_HELD = 1024  # unlabelled rows, whose logits the class mixes are estimated from
_CAUTIOUS_BOUND = 4.0  # The alignment does the work that the guesses are then not trusted with.
_RULED_OUT = -30  # stands for a hint of minus infinity
_UNTIED_AFTER = 300  # calls, which is more than any one step accumulates


class _Memory(Zeroed):
    """The buffers of a `Memory`."""

    def __init__(self, told: list[list[float]]) -> None:
        domains, classes = len(told), len(told[0])
        super().__init__(
            counts=torch.zeros(domains + 1, classes + 1, dtype=torch.int64),
            recent=torch.zeros(_HELD, classes),
            owners=torch.zeros(_HELD, dtype=torch.int64),
            clock=torch.zeros(2, dtype=torch.int64),
            told=torch.tensor(told),
            mix=torch.zeros(domains, classes),
            offsets=torch.zeros(domains, classes),
            biases=torch.zeros(domains + 1, classes),
        )
        self._told = told

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.read().told.copy_(torch.tensor(self._told))

    def read(self) -> Memory:
        return Memory(*(getattr(self, name) for name in Memory._fields))


class HeadOutput(NamedTuple):
    """What an `AdaptiveHead` returns."""

    loss: Tensor
    """The labelled rows' cross-entropy; and in training, the self-training and the alignment."""
    logits: Tensor
    """`[batch, classes]`, for each row's own domain."""


class AdaptiveHead(nn.Module):
    """Takes the place of a linear layer and its cross-entropy, and adapts to unlabelled rows.

    For most of training it learns from the labels alone, and notes which classes it predicts in
    each domain. Then it also trains on its surest guesses, held to that class mix, and aligns the
    domains class by class. Call `tie_ramps`, which tells it how far training has come.

    Args:
        dim: The features' width.
        classes: How many there are.
        domains: A count, or a list of names. Each may have all, some or none of its labels.
        total_steps: How many steps your optimizer will take.
        class_mix: For any domains, the share of each class among the unlabelled rows, if you know
            it. That is worth more than anything that the head can estimate.
        start: The share of training after which it adapts. An earlier start gains more where the
            encoder has learnt the labels by then, and fixes its mistakes in place where it has not.
            A domain whose mix is given starts after an eighth at the latest.
        cautious: Whether to rely less on the guesses and the estimated mixes, and more on the
            alignment. By default it is cautious unless `class_mix` is given.
        alignment: What aligns the domains: a `DomainAdversary`, a `WassersteinCritic`, or nothing.
        label_smoothing: The share of each label's weight that is spread over all classes.

    Example:
        >>> head = ash.AdaptiveHead(16, 3, ["lab", "field"], total_steps=1000)
        >>> optimizer = torch.optim.AdamW(head.parameters())
        >>> handle = ash.tie_ramps(head, optimizer)
        >>> features, labels = torch.randn(4, 16), torch.tensor([0, 2, -1, -1])
        >>> head(features, ["lab", "lab", "field", "field"], labels).loss.backward()
        >>> head.eval()(features, "field").logits.shape
        torch.Size([4, 3])
    """

    def __init__(
        self,
        dim: int,
        classes: int,
        domains: int | Sequence[str],
        *,
        total_steps: int = 1000,
        class_mix: Mapping[Any, Sequence[float]] | None = None,
        start: float = 0.7,
        cautious: bool | None = None,
        alignment: Literal["adversary", "critic"] | None = "adversary",
        label_smoothing: float = 0.1,
    ) -> None:
        super().__init__()
        self.dim, self.classes = operator.index(dim), operator.index(classes)
        self.domains = Names(domains, "domain")
        count = len(self.domains)
        if dim < 1 or classes < 2 or count < 1:
            raise ValueError(
                f"dim is {dim}, and there are {classes} classes and {count} domains; expected a "
                "positive dim, at least 2 classes and a domain"
            )
        if alignment is not None and alignment not in _ALIGNERS:
            raise ValueError(f"alignment is {alignment!r}; expected one of {[*_ALIGNERS, None]}")
        self.classifier, self.progress = nn.Linear(self.dim, self.classes), Ramp(total_steps)
        cautious = not class_mix if cautious is None else cautious
        self.aligner: Adversary | None = None
        if alignment is not None and count > 1:
            self.aligner = _ALIGNERS[alignment](self.dim, domains, align="distributions")
            if cautious and alignment == "adversary":
                self.aligner.bound = _CAUTIOUS_BOUND
        told = [[0.0] * self.classes] * count
        for name, mix in (class_mix or {}).items():
            told[self.domains.position(plain(name))] = _checked_mix(name, mix, self.classes)
        self.memory, self.calls = _Memory(told), 0
        self.recipe = Recipe.starting_at(check_rate(start, "start"), cautious)
        self.label_smoothing = check_factor(label_smoothing, "label_smoothing")

    @property
    def class_mix(self) -> Tensor:
        """`[domains, classes]`: each domain's share of each class, by its labels and guesses."""
        memory = self.memory.read()
        counts = memory.counts[1:].float()
        return shares((counts[:, :-1] + counts[:, -1:] * memory.mix.float()).T).T

    def forward(
        self,
        features: Tensor,
        domain: Choice | None = None,
        labels: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        sample_weight: Tensor | None = None,
        clean: Tensor | None = None,
        hints: Tensor | None = None,
    ) -> HeadOutput:
        """Classifies one batch.

        Args:
            features: `[batch, dim]`. A sequence or an image is pooled, as by `DomainAdversary`.
            domain: An index tensor, a list of names, or one name for the whole batch. Rows whose
                domain is -1 or None teach only by their labels, and get the labels' class mix.
            labels: `[batch]`, negative where unknown. Without them, all are unknown.
            mask: True on real positions. A sample with none is left out.
            sample_weight: `[batch]`: how much each sample's loss counts.
            clean: The same samples' features without dropout or augmentation, if you can afford
                them. Guesses made from these are better, and teach the encoder to ignore the noise.
            hints: `[batch, classes]`: log-probabilities from some other source, such as a rule or
                another model. They are added to the logits to guess labels, and never to predict.
                A domain whose mix is given does without them.
        """
        batch = read_batch(features, self.dim, self.domains, domain, mask, sample_weight, None)
        x, domain = pool(batch.lay_out(features), batch.mask), batch.domain
        labels = self._checked_labels(labels, x)
        weights = x.new_ones(len(x)) if batch.weights is None else batch.weights
        if batch.mask is not None:
            weights = weights * batch.mask.any(1)
        memory = self.memory.read()
        if not self.training:
            logits = self._classify(x)
            losses = cross_entropy(logits + memory.biases[0], labels.clamp(min=0), reduction="none")
            loss = (losses * shares(weights * (labels >= 0))).sum()
            return HeadOutput(loss, logits + memory.biases[domain + 1])

        self._check_tied(x)
        with torch.no_grad():
            logits = self._classify(x if clean is None else pool(batch.lay_out(clean), batch.mask))
            if hints is not None:
                # A given mix is met by offsets that predictions share, and those get no hints.
                told = memory.told.any(1)[domain, None]
                logits = logits + _checked_hints(hints, logits).masked_fill(told, 0)
            scored, progress = Scored(logits, domain, labels, weights), self.progress
            pseudo = pseudo_label(scored, memory, progress.steps, progress.total_steps, self.recipe)
        aligned, alignment = pseudo.aligned, None
        if aligned is None and distributed.is_available() and distributed.is_initialized():
            aligned = torch.full_like(domain, -1)  # DDP expects a gradient for every parameter.
        if self.aligner is not None and aligned is not None:
            rows = Batch(batch.shape, None, aligned, batch.weights, pseudo.targets)
            alignment, x = self.aligner.run(x, rows)[:2]
        if torch.is_grad_enabled() or clean is not None or hints is not None:
            logits = self._classify(x)
        losses = cross_entropy(
            logits + pseudo.loss_biases,
            pseudo.targets,
            reduction="none",
            label_smoothing=self.label_smoothing,
        )
        loss, logits = (losses * pseudo.loss_weights).sum(), logits + memory.biases[domain + 1]
        return HeadOutput(loss if alignment is None else loss + alignment, logits)

    def _classify(self, x: Tensor) -> Tensor:
        return self.classifier(x.to(self.classifier.weight.dtype)).to(x.dtype)

    def _checked_labels(self, labels: Tensor | None, x: Tensor) -> Tensor:
        if labels is None:
            return torch.full((len(x),), -1, device=x.device)
        labels = torch.as_tensor(labels)
        if labels.is_floating_point() or labels.shape != x.shape[:1]:
            raise ValueError(
                f"labels are {labels.dtype} {list(labels.shape)}; expected [{len(x)}] integers, "
                "negative where unknown"
            )
        known = f"there are {self.classes} classes"
        labels = checked_indices(labels.long().clamp(min=-1), self.classes, known, True)
        return upload(labels, x.device)

    def _check_tied(self, x: Tensor) -> None:
        if is_eager(x):
            self.calls += 1
            if self.calls == _UNTIED_AFTER and not self.progress.has_stepped():
                raise RuntimeError(
                    f"after {self.calls} training calls this head has seen no optimizer step, so "
                    "it would never adapt. Call adversharing.tie_ramps(model, optimizer) first."
                )

    def extra_repr(self) -> str:
        return f"{self.dim}, {self.classes}, {self.domains.names}"


def _checked_hints(hints: Tensor, logits: Tensor) -> Tensor:
    if hints.shape != logits.shape:
        raise ValueError(f"hints are {list(hints.shape)}; expected {list(logits.shape)}")
    return upload(hints, logits.device).to(logits.dtype).clamp(min=_RULED_OUT)


def _checked_mix(name: Any, mix: Sequence[float], classes: int) -> list[float]:
    values = plain(mix)
    if len(values) != classes or not all(0 <= v < float("inf") for v in values) or not any(values):
        raise ValueError(
            f"the class mix of {name!r} is {values}; expected {classes} shares or counts of at "
            "least 0"
        )
    return [value / sum(values) for value in values]
