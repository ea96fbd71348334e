"""A loss that makes an encoder's output say less about the domain."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from torch import nn

from adversharing.blocks.adversary import Adversary, Verdict
from adversharing.blocks.objectives.conditional import Conditional
from adversharing.blocks.objectives.confusion import Confusion
from adversharing.blocks.objectives.moments import MMD, Coral
from adversharing.blocks.objectives.reversal import Reversal
from adversharing.blocks.ramp import Ramp
from adversharing.blocks.samples import Samples

Objective = str | Callable[[int, int], nn.Module]
DEFAULT_OBJECTIVE = "confusion+mmd"
DEFAULT_BOUND = 0.5
OBJECTIVES: dict[str, Callable[..., nn.Module]] = {
    "confusion": Confusion,
    "reversal": Reversal,
    "cdan": Conditional,
    "mmd": MMD,
    "coral": Coral,
}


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
        objective: `"confusion"`, `"reversal"`, `"cdan"`, `"mmd"`, `"coral"`, or your own class.
            The losses of several, in a list or joined by `+`, are summed.
        balanced: Whether each domain in a batch counts equally, however few its samples.
        weight: Multiplies the whole loss (the first paper's α and β).
        scale: Multiplies only the gradient that reaches the encoder (DANN's λ).
        bound: The most that this gradient's norm may be, relative to that of the gradient which
            the task sends through `out.features`; or None for no bound. By default it is 0.5,
            except for plain `"reversal"`, which is left as published.
        classes: How many classes `condition` has, for `"cdan"`.
    """

    def __init__(
        self,
        dim: int,
        domains: int | Sequence[str],
        *,
        objective: Objective | Sequence[Objective] = DEFAULT_OBJECTIVE,
        balanced: bool = True,
        weight: float = 1.0,
        scale: float | Ramp = 1.0,
        bound: float | Literal["auto"] | None = "auto",
        classes: int | None = None,
    ) -> None:
        chosen = listed(objective)
        if bound == "auto":
            bound = None if chosen == ["reversal"] else DEFAULT_BOUND
        super().__init__(dim, domains, weight=weight, scale=scale, bound=bound, balanced=balanced)
        named = OBJECTIVES.copy()
        named["cdan"] = partial(Conditional, classes=classes or 0)
        if "cdan" in chosen and not classes:
            raise ValueError("the 'cdan' objective needs classes=, the number of classes")
        makers = [named[name] if isinstance(name, str) else name for name in chosen]
        self.objectives = nn.ModuleList(make(dim, len(self.domains)) for make in makers)

    def judge(self, samples: Samples) -> Verdict:
        verdicts = [objective(samples) for objective in self.objectives]
        guesses = [verdict.logits for verdict in verdicts if verdict.logits is not None]
        loss = sum((verdict.loss for verdict in verdicts[1:]), verdicts[0].loss)
        return Verdict(loss, guesses[0] if guesses else None)
