"""A loss that makes an encoder's output say less about the domain."""

from collections.abc import Callable, Sequence
from typing import Literal

from torch import nn

from adversharing.blocks.adversary import Adversary, Align, Verdict, Views
from adversharing.blocks.objectives.conditional import Conditional
from adversharing.blocks.objectives.confusion import Confusion, OwnConfusion
from adversharing.blocks.objectives.moments import MMD, Coral
from adversharing.blocks.objectives.reversal import OwnReversal, Reversal
from adversharing.blocks.ramp import Ramp

Objective = str | Callable[[int, int], nn.Module]
DEFAULT_OBJECTIVE = "confusion+mmd"
DEFAULT_BOUNDS = {"classes": 0.25, "distributions": 0.5}
OBJECTIVES: dict[str, Callable[..., nn.Module]] = {
    "confusion": Confusion,
    "reversal": Reversal,
    "cdan": Conditional,
    "mmd": MMD,
    "coral": Coral,
}
_WITH_OWN_NETWORK = {"confusion": OwnConfusion, "reversal": OwnReversal}
# These standardise the batch or compare within it, so they need the other domains beside it.
_COMPARING = (Confusion, OwnConfusion, MMD, Coral)


def listed(objective: Objective | Sequence[Objective]) -> list[Objective]:
    """The objectives that this argument names, checked."""
    if isinstance(objective, str):
        objective = objective.split("+")
    chosen: list[Objective] = list(objective) if isinstance(objective, Sequence) else [objective]
    if not chosen or any(isinstance(name, str) and name not in OBJECTIVES for name in chosen):
        raise ValueError(f"objective is {chosen}; expected one or more of {list(OBJECTIVES)}")
    return chosen


class DomainAdversary(Adversary):
    """Add its loss to yours: it learns the domain, and your encoder learns to hide it.

    Args:
        dim: The features' width.
        domains: A count, or a list of names.
        align: With `"classes"`, the domains may keep different class mixes: the block leaves alone
            what your task reads, and compares like with like. `"distributions"` matches the
            domains as wholes, to hide an attribute or where you know that the mixes agree. The
            default is `"classes"`, except for plain `"reversal"`, which is left as published.
        objective: `"confusion"`, `"reversal"`, `"cdan"`, `"mmd"`, `"coral"`, or your own class.
            The losses of several, in a list or joined by `+`, are summed.
        discriminator: Your own network for `"confusion"` or `"reversal"`, from `[rows, dim]` to
            `[rows, domains]` logits. For two domains, one logit is enough.
        per_position: Whether to align every token or pixel, in place of each sample's mean.
        balanced: Whether each domain in a batch counts equally, however few its samples.
        weight: Multiplies the whole loss (the first paper's α and β).
        scale: Multiplies only the gradient that reaches the encoder (DANN's λ).
        bound: The most that this gradient's norm may be, relative to that of the task's gradient
            at the features; or None for no bound. By default it is 0.25 for `"classes"`, 0.5 for
            `"distributions"`, and None for plain `"reversal"`.
        classes: How many classes `condition` has, for `"cdan"`.

    Example:
        >>> adversary = ash.DomainAdversary(16, ["lab", "field"])
        >>> out = adversary(torch.randn(4, 16), ["lab", "lab", "field", "field"])
        >>> out.loss.backward()  # with your task's loss on out.features added
        >>> out.logits.shape
        torch.Size([4, 2])
    """

    def __init__(
        self,
        dim: int,
        domains: int | Sequence[str],
        *,
        align: Align | None = None,
        objective: Objective | Sequence[Objective] = DEFAULT_OBJECTIVE,
        discriminator: nn.Module | None = None,
        per_position: bool = False,
        balanced: bool = True,
        weight: float = 1.0,
        scale: float | Ramp = 1.0,
        bound: float | Literal["auto"] | None = "auto",
        classes: int | None = None,
    ) -> None:
        chosen = listed(objective)
        align = align or ("distributions" if chosen == ["reversal"] else "classes")
        if bound == "auto":
            as_published = chosen == ["reversal"] and align == "distributions"
            bound = None if as_published else DEFAULT_BOUNDS.get(align)
        super().__init__(
            dim,
            domains,
            weight=weight,
            scale=scale,
            bound=bound,
            balanced=balanced,
            align=align,
            per_position=per_position,
        )
        if "cdan" in chosen and not classes:
            raise ValueError("the 'cdan' objective needs classes=, the number of classes")
        if discriminator is not None and sum(name in _WITH_OWN_NETWORK for name in chosen) != 1:
            raise ValueError(
                f"objective is {chosen}; with a discriminator, expected either 'confusion' or "
                "'reversal' among them"
            )

        def make(name: Objective) -> nn.Module:
            if not isinstance(name, str):
                return name(self.dim, len(self.domains))
            if discriminator is not None and name in _WITH_OWN_NETWORK:
                return _WITH_OWN_NETWORK[name](discriminator)
            extra = [int(classes)] if classes and name == "cdan" else []
            return OBJECTIVES[name](self.dim, len(self.domains), *extra)

        self.reads_classes = chosen == ["cdan"]
        self.objectives = nn.ModuleList(map(make, chosen))

    def judge(self, views: Views) -> Verdict:
        verdicts = [
            objective(views.compared if isinstance(objective, _COMPARING) else views.own)
            for objective in self.objectives
        ]
        guesses = [verdict.logits for verdict in verdicts if verdict.logits is not None]
        loss = sum((verdict.loss for verdict in verdicts[1:]), verdicts[0].loss)
        return Verdict(loss, guesses[0] if guesses else None)
