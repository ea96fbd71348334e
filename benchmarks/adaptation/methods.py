"""Every method in the benchmark, as a function from a task's rows to predicted labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

import adversharing as ash
from benchmarks.adaptation.networks import STEPS, WIDTH, Method, stacked, train
from benchmarks.adaptation.tasks import Rows

Predict = Callable[[Any], np.ndarray]
Fit = Callable[[list[Rows], Rows, int], Predict]


class WithBlock(Method):
    """An adversary or a critic as it comes, beside a linear classifier."""

    def __init__(self, block: Callable[..., ash.Adversary], classes: int, domains: int) -> None:
        super().__init__(classes, domains)
        self.block = block(WIDTH, domains)

    def loss(self, features: Tensor, domain: Tensor, labels: Tensor) -> Tensor:
        out = self.block(features, domain)
        return super().loss(out.features, domain, labels) + out.loss


class WithHead(Method):
    """It starts from the unadapted network's weights and random state, so luck is no gain."""

    def __init__(self, classes: int, domains: int, clean: bool = False, **options: Any) -> None:
        super().__init__(classes, domains)
        self.target, self.reads_clean = domains - 1, clean
        with torch.random.fork_rng([]):
            self.head = ash.AdaptiveHead(WIDTH, classes, domains, total_steps=STEPS, **options)
        self.head.classifier = self.classifier

    def loss(self, features: Tensor, domain: Tensor, labels: Tensor, **extra: Tensor) -> Tensor:
        return self.head(features, domain, labels, **extra).loss

    def logits(self, features: Tensor) -> Tensor:
        return self.head(features, self.target).logits


def class_mix(rows: list[Rows], classes: int) -> list[float]:
    counts = np.bincount(np.concatenate([part.y for part in rows]), minlength=classes)[:classes]
    return (counts / counts.sum()).tolist()


def count_classes(sources: list[Rows]) -> int:
    return max(int(source.y.max()) for source in sources) + 1


def _columns(x: Any) -> Any:
    """A signal as a table's row: each channel's mean and deviation over time."""
    return np.concatenate([x.mean(1), x.std(1)], 1) if x.ndim == 3 else x


def _head(**options: Any) -> Fit:
    return partial(train, partial(WithHead, **options))


def _told_head(sources: list[Rows], target: Rows, seed: int) -> Predict:
    mix = class_mix([target], count_classes(sources))
    return _head(class_mix={len(sources): mix})(sources, target, seed)


def _estimator(adapt: bool, sources: list[Rows], target: Rows, seed: int) -> Predict:
    from adversharing.estimators import AdaptiveClassifier

    (x, y, domain), last = stacked(sources, target), len(sources)
    model = AdaptiveClassifier(random_state=seed, verbose=False)
    if not adapt:
        model.fit(_columns(x)[y >= 0], y[y >= 0])
        return lambda x: model.predict(_columns(x))
    model.fit(_columns(x), y, domain=domain)
    return lambda x: model.predict(_columns(x), domain=last)


def _logistic(sources: list[Rows], target: Rows, seed: int) -> Predict:
    x, y, _ = stacked(sources, target)
    model = LogisticRegression(max_iter=1000).fit(_columns(x)[y >= 0], y[y >= 0])
    return lambda x: model.predict(_columns(x))


def _peer(name: str, sources: list[Rows], target: Rows, seed: int) -> Predict:
    from benchmarks.adaptation.peers import Peer

    return train(partial(Peer, name), sources, target, seed)


def _block(block: Callable[..., ash.Adversary]) -> Fit:
    return partial(train, partial(WithBlock, block))


UNADAPTED, UNADAPTED_ESTIMATOR = "unadapted", "AdaptiveClassifier, unadapted"
METHODS: dict[str, Fit] = {
    UNADAPTED: partial(train, Method),
    UNADAPTED_ESTIMATOR: partial(_estimator, False),
    "AdaptiveClassifier": partial(_estimator, True),
    "AdaptiveHead, given clean features": _head(clean=True),
    "AdaptiveHead": _head(),
    "AdaptiveHead, told the mix": _told_head,
    "AdaptiveHead, never adapting": _head(start=1 - 0.5 / STEPS),
    "DomainAdversary": _block(ash.DomainAdversary),
    "WassersteinCritic": _block(ash.WassersteinCritic),
    **{f"skada {name}": partial(_peer, name) for name in ("DANN", "CDAN", "DeepCORAL", "MCC")},
    "logistic regression": _logistic,
}


def baseline_of(method: str) -> str:
    """The same network, unadapted."""
    return UNADAPTED_ESTIMATOR if method.startswith("AdaptiveClassifier") else UNADAPTED
