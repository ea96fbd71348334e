"""Whether an adversary worked: how well fresh classifiers can still read the domain."""

import itertools
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from adversharing.errors import require

if TYPE_CHECKING:
    import numpy as np

FEWEST = 10  # samples of each domain


@dataclass(frozen=True)
class ProbeResult:
    """What `probe` found. Each accuracy is the mean of the domains' recalls, from 0 to 1."""

    accuracy: float
    """The accuracy of the strongest classifier."""
    chance: float
    interval: tuple[float, float]
    """The 95% confidence interval around `accuracy`."""
    linear: float
    """The accuracy of logistic regression."""
    nonlinear: float
    """The accuracy of an MLP or of boosted trees, whichever is higher."""
    a_distances: dict[tuple[Any, Any], float]
    """For each pair of domains, `2 (1 - 2 error)`: 0 if they look alike, 2 if always told apart."""

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.1%} ({low:.1%} to {high:.1%}), where chance is {self.chance:.1%}"


def probe(features: Any, domain: Any, *, seed: int = 0, max_per_domain: int = 4000) -> ProbeResult:
    """Fits three kinds of classifier to guess the domain, and scores them on unseen samples.

    An adversary at chance may only have been outrun by the encoder. Classifiers fitted afresh, to
    features of samples that the encoder was not trained on, show what is really left.

    Args:
        features: `[samples, dim]`, as a tensor or an array. Pool sequences first.
        domain: A name or an index for each sample, with at least 10 samples of each.
        seed: Chooses the two halves, each of which scores the classifiers fitted to the other.
        max_per_domain: Larger domains are sampled down to this, which bounds the time.

    Example:
        >>> features, domain = torch.randn(400, 4), ["lab", "field"] * 200
        >>> features[::2] += 3
        >>> ash.probe(features, domain).accuracy > 0.9
        True
    """
    require("sklearn", "train")
    import numpy as np

    if isinstance(features, torch.Tensor):
        features = features.detach().cpu().float()
    x = np.asarray(features, dtype=np.float32)
    labels = np.asarray(domain.cpu() if isinstance(domain, torch.Tensor) else domain)
    if x.ndim != 2 or labels.shape != x.shape[:1]:
        raise ValueError(
            f"features are {list(x.shape)} and domain is {list(labels.shape)}; expected "
            "[samples, dim] and [samples]"
        )
    if not np.isfinite(x).all():
        raise ValueError("features hold NaN or infinity; expected finite values")
    names, y, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(names) < 2 or min(int(counts.min()), max_per_domain) < FEWEST:
        found = dict(itertools.islice(zip(names.tolist(), counts.tolist(), strict=True), 20))
        raise ValueError(
            f"the domains' counts are {found}; expected 2 or more of at least {FEWEST}"
        )

    rng = np.random.default_rng(seed)
    groups = [rng.permutation(np.flatnonzero(y == k))[:max_per_domain] for k in range(len(names))]
    kept = np.concatenate(groups)
    x, y, counts = x[kept], y[kept], np.minimum(counts, max_per_domain)
    half, copies = _halves(x)
    if np.bincount(2 * y + half, minlength=2 * len(names)).min() == 0:
        half = np.arange(len(y)) % 2  # One point makes up a whole domain, so it cannot be unseen.
    guesses = _held_out_probabilities(x, y, half, seed)

    def recalls(probabilities: "np.ndarray") -> "np.ndarray":
        return np.bincount(y, probabilities.argmax(1) == y) / counts

    def a_distance(a: int, b: int) -> float:
        wins = (
            np.mean(p[y == a, a] > p[y == a, b]) + np.mean(p[y == b, b] >= p[y == b, a])
            for p in guesses
        )
        return max(0.0, 2 * (float(max(wins)) - 1))

    linear, *others = map(recalls, guesses)
    nonlinear = max(others, key=np.mean)
    distinct = np.bincount(y, 1 / copies)
    stronger = max(linear, nonlinear, key=np.mean)
    softened = (stronger * distinct + 1) / (distinct + 2)  # so that a perfect score has a width
    margin = 1.96 * float(np.sqrt(np.sum(softened * (1 - softened) / distinct))) / len(names)
    accuracy, listed = float(stronger.mean()), names.tolist()
    return ProbeResult(
        accuracy,
        1 / len(names),
        (max(0.0, accuracy - margin), min(1.0, accuracy + margin)),
        float(linear.mean()),
        float(nonlinear.mean()),
        {
            (listed[a], listed[b]): a_distance(a, b)
            for a, b in itertools.combinations(range(len(names)), 2)
        },
    )


def _halves(x: "np.ndarray") -> tuple["np.ndarray", "np.ndarray"]:
    """Each sample's half, and how many copies of it there are.

    Copies stay together, or a classifier would be scored on samples that it has memorised.
    """
    import numpy as np

    _, first, copy, copies = np.unique(x, True, True, True, axis=0)
    return (first.argsort().argsort() % 2)[copy], copies[copy]


def _held_out_probabilities(
    x: "np.ndarray", y: "np.ndarray", halves: "np.ndarray", seed: int
) -> "np.ndarray":
    """`[3, samples, domains]`: the linear classifier's, the MLP's and the trees'."""
    import numpy as np
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.class_weight import compute_sample_weight
    from threadpoolctl import threadpool_limits

    x = StandardScaler().fit_transform(x)
    guesses = np.empty((3, len(y), y[-1] + 1))
    for half in (0, 1):
        fitted = halves == half
        weights, size = compute_sample_weight("balanced", y[fitted]), int(fitted.sum())
        batch = min(128, size)
        mlp = MLPClassifier(
            (128,),
            alpha=0.03,
            batch_size=batch,
            learning_rate_init=3e-3,
            max_iter=max(10, 1000 * batch // size),  # about a thousand steps
            random_state=seed,
        )
        trees = HistGradientBoostingClassifier(
            learning_rate=0.2,
            max_iter=max(10, 100 // len(set(y))),
            max_leaf_nodes=15,
            max_features=min(1.0, 32 / x.shape[1]),
            max_bins=63,
            early_stopping=False,
            random_state=seed,
        )
        # These matrices are too small for threads to help.
        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore", ConvergenceWarning)
            for i, classifier in enumerate((LogisticRegression(max_iter=200), mlp, trees)):
                classifier.fit(x[fitted], y[fitted], sample_weight=weights)
                guesses[i, ~fitted] = classifier.predict_proba(x[~fitted])
    return guesses
