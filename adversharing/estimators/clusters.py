"""A second opinion on unlabelled rows, from how they cluster in their own domain.

The network knows where the classes lay in the labelled domains. In a new domain they have moved,
but usually still form clusters. So each domain gets a mixture of Gaussians, one for each class and
all of one shape, which starts from the network's guesses and is fitted by expectation-maximisation
(EM) on the table's leading principal components. A row is always judged by a class mean that leaves
the row itself out, so that a wrong guess cannot confirm itself.

Many classes are nothing like Gaussians. The labelled rows show how far that is so in this table.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.utils.extmath import randomized_svd

from adversharing.estimators.labels import Examples

MOST_CLASSES = 400  # A mixture's memory grows as their square.
_COMPONENTS, _ROUNDS = 48, 12
_FEWEST_AT_ONCE, _EACH_CLASS_AT_ONCE = 4096, 40  # rows that one mixture is fitted to
_HOLD_EVERY, _MOST_HELD = 8, 1000
_BORROWED_ROWS = 2  # how much a class's place among the labelled rows counts towards its mean
_BORROWED_SHAPE, _ROUNDNESS = 0.3, 0.1  # the labelled rows' share of the covariance, and a ball's
_HOPELESS_ERROR = 1 / 6  # If classes overlap this much, EM wanders off to other clusters.
_LEAST_WEIGHT = 0.3  # below which the mixture gives no opinion
_FAR_BEHIND = 0.1  # the network's lead in accuracy, from which it gives none either
_SUREST = 8  # the largest log-odds that the mixture may claim


type Predict = Callable[[np.ndarray], np.ndarray]
"""From rows' indices to the network's log-probabilities, `[rows, classes]`."""


class Clusters:
    """Call `weigh` before the network has trained on the rows in `held`, and then `hints`."""

    def __init__(self, examples: Examples, classes: int, rng: np.random.Generator) -> None:
        x, self.labels, self.domain = examples
        self.classes, self.rng, self.weight = classes, rng, 1.0
        self.at_once = max(_FEWEST_AT_ONCE, _EACH_CLASS_AT_ONCE * classes)
        known = self.labels >= 0
        drawn = [rng.permutation(np.flatnonzero(rows)) for rows in (known, ~known)]
        sample = x[np.concatenate([rows[:_FEWEST_AT_ONCE] for rows in drawn])]
        seed = int(rng.integers(2**31))
        axes = randomized_svd(sample, min(_COMPONENTS, *sample.shape), n_iter=4, random_state=seed)
        self.points = x @ axes[2].T

        points, labels = self.points[known], self.labels[known]
        self.means = np.zeros((classes, points.shape[1]))
        np.add.at(self.means, labels, points)
        self.means /= np.bincount(labels, minlength=classes)[:, None]
        deviations = points - self.means[labels]
        self.covariance = deviations.T @ deviations / len(deviations)

        rows = drawn[0][: self.at_once]
        rows = rows[np.argsort(self.labels[rows], kind="stable")]
        labels = self.labels[rows]
        opinions = log_softmax(self._judge(rows, np.eye(classes)[labels]), axis=1)
        self.overlap = min(1, np.mean(opinions.argmax(1) != labels) / _HOPELESS_ERROR)
        place_in_class = np.arange(len(rows)) - np.searchsorted(labels, labels)
        spare = np.flatnonzero(place_in_class % _HOLD_EVERY == _HOLD_EVERY - 1)
        spare = rng.permutation(spare)[:_MOST_HELD]
        self.held, self._held_opinions = rows[spare], opinions[spare].clip(-_SUREST)

    def weigh(self, predict: Predict) -> None:
        """Finds what the mixture's opinion is worth beside the network's, from 0 to 1."""
        if not len(self.held):
            return
        opinions = np.stack([predict(self.held), self._held_opinions], axis=2)
        truth = np.arange(len(self.held)), self.labels[self.held]

        def loss(weights: np.ndarray) -> float:
            """The penalty keeps the two level unless the rows say otherwise."""
            pooled = log_softmax(opinions @ weights, axis=1)
            return 3 * np.square(weights - 0.7).sum() - pooled[truth].sum()

        network, mixture = minimize(loss, [0.7, 0.7], bounds=[(0.01, None), (0, None)]).x
        # A mixture that cannot tell the classes apart costs that loss nothing, whatever its weight.
        accuracies = np.mean(opinions.argmax(1) == truth[1][:, None], axis=0)
        self.weight = min(1, mixture / network) * (accuracies[0] - accuracies[1] < _FAR_BEHIND)

    def hints(self, predict: Predict) -> np.ndarray | None:
        """`[rows, classes]` for `AdaptiveHead`, and 0 in labelled rows; or None for no opinion."""
        if self.weight < _LEAST_WEIGHT:
            return None
        hints = np.zeros((len(self.labels), self.classes), np.float16)
        rows = self.rng.permutation(np.flatnonzero((self.labels < 0) & (self.domain >= 0)))
        rows = rows[np.argsort(self.domain[rows], kind="stable")]
        for domain in np.split(rows, np.flatnonzero(np.diff(self.domain[rows])) + 1):
            for part in np.array_split(domain, -(-len(domain) // self.at_once)):
                hints[part] = self._fit(part, predict(part))
        return hints

    def _fit(self, rows: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """The more the classes overlap, the closer EM is held to the network's guesses."""
        first = shares = softmax(2 * guesses, axis=1)  # Label smoothing has halved the logits.
        for _ in range(_ROUNDS):
            opinions = self.weight * self._judge(rows, shares + self.overlap * (first - shares))
            shares = softmax((2 - self.weight) * guesses + opinions, axis=1)
        return log_softmax(opinions, axis=1).clip(-_SUREST)

    def _judge(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The rows' logits, by Gaussians that are fitted to these shares of them in each class."""
        points = self.points[rows].astype(np.float64)
        counts, sums = shares.sum(0), shares.T @ points
        moved = self.means + points.mean(0) - counts @ self.means / len(rows)
        sizes = counts + _BORROWED_ROWS
        means = (sums + _BORROWED_ROWS * moved) / sizes[:, None]

        scatter = points.T @ points - sums.T @ means - means.T @ sums + (means.T * counts) @ means
        shape = (1 - _BORROWED_SHAPE) * scatter / len(rows) + _BORROWED_SHAPE * self.covariance
        ball = (_ROUNDNESS * shape.diagonal().mean() + 1e-9) * np.eye(len(shape))
        precision = np.linalg.inv((1 - _ROUNDNESS) * shape + ball)
        turned = points @ precision
        distances = (turned * points).sum(1, keepdims=True) - 2 * turned @ means.T
        distances += (means @ precision * means).sum(1)
        without_itself = distances * np.square(sizes / (sizes - shares))
        return np.log(counts + 1) - without_itself / 2
