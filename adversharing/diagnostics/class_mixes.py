"""Whether adaptation did harm: how it changed the classes that are predicted in each domain."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from adversharing.blocks.names import plain
from adversharing.diagnostics.probing import ProbeResult, probe

_MOST_DRAINED = 0.015  # chosen on the benchmark's dev pairs
_MOST_SHOWN = 8  # classes of a domain


@dataclass(frozen=True)
class MixChange:
    """One domain's share of each class, as predicted without adaptation and with it."""

    before: dict[Any, float]
    after: dict[Any, float]

    @property
    def drained(self) -> float:
        """How far predictions have left the classes that were common: `Σ before (before - after)`.

        A method that forces the source's class mix on a domain takes rows from that domain's
        commonest classes, and makes this positive.
        """
        return sum(share * (share - self.after[label]) for label, share in self.before.items())


@dataclass(frozen=True)
class AdaptationCheck:
    """What `check_adaptation` found. Print it for a summary."""

    mixes: dict[Any, MixChange]
    """For each domain, with the classes that were commonest first."""
    probe: ProbeResult | None
    """How well the domain can still be read, if features were given."""

    @property
    def suspect(self) -> list[Any]:
        """The domains where adaptation may have done harm."""
        return [name for name, mix in self.mixes.items() if mix.drained > _MOST_DRAINED]

    def __str__(self) -> str:
        lines, suspect = ["Predicted classes, unadapted -> adapted"], self.suspect
        for name, mix in self.mixes.items():
            shown = list(mix.before)[:_MOST_SHOWN]
            shares = ", ".join(f"{c!r} {mix.before[c]:.0%} -> {mix.after[c]:.0%}" for c in shown)
            verdict = " (suspect: its common classes have shrunk)" * (name in suspect)
            lines.append(f"  {name!r}: {shares}{verdict}")
        return "\n".join(lines + [f"Domain probe: {self.probe}"] * (self.probe is not None))


def check_adaptation(before: Any, after: Any, domain: Any, features: Any = None) -> AdaptationCheck:
    """Compares an adapted model's predictions with an unadapted one's, and flags likely harm.

    A falling `probe` is no proof of success, since the easiest way to make two domains look alike
    is to misclassify rows until their class mixes match. That shows here. A flag is a reason to
    label a sample of the domain and measure; it is not a verdict.

    Args:
        before: The labels that a model trained without adaptation predicts for some rows, or its
            `[rows, classes]` logits or probabilities.
        after: The same from the adapted model, for the same rows.
        domain: A name or an index for each row, or one for all.
        features: The adapted model's `[rows, dim]` features, for a `probe` of the domain.

    Example:
        >>> before, after = ["ok"] * 9 + ["fault"], ["ok"] * 6 + ["fault"] * 4
        >>> print(ash.check_adaptation(before, after, "field"))
        Predicted classes, unadapted -> adapted
          'field': 'ok' 90% -> 60%, 'fault' 10% -> 40% (suspect: its common classes have shrunk)
    """
    old, new, names = _labels(before), _labels(after), plain(domain)
    names = [names] * len(old) if isinstance(names, str | int) else list(names)
    if not 0 < len(old) == len(new) == len(names):
        raise ValueError(
            f"before, after and domain have {len(old)}, {len(new)} and {len(names)} rows; expected "
            "the same rows in each"
        )
    counts: dict[Any, tuple[Counter[Any], ...]] = defaultdict(lambda: (Counter(), Counter()))
    for name, first, second in zip(names, old, new, strict=True):
        counts[name][0][first] += 1
        counts[name][1][second] += 1
    mixes = {}
    for name, both in counts.items():
        classes, total = dict(both[0].most_common()) | both[1], both[0].total()
        mixes[name] = MixChange(*({c: count[c] / total for c in classes} for count in both))
    return AdaptationCheck(mixes, None if features is None else probe(features, names))


def _labels(predictions: Any) -> list[Any]:
    if isinstance(predictions, Tensor) and predictions.shape[1:] > (1,):
        predictions = predictions.argmax(1)
    rows = list(plain(predictions))
    if rows and isinstance(rows[0], list | tuple):
        rows = [row[0] if len(row) == 1 else row.index(max(row)) for row in rows]
    if any(isinstance(row, float) and not row.is_integer() for row in rows):
        raise ValueError("a prediction is a fraction; expected labels, or a column for each class")
    return rows
