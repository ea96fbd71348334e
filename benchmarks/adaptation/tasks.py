"""The benchmark's data: which domains are paired, and how a target's class mix is changed."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

SETS = ("amazon", "office-surf", "office-googlenet", "gas-drift", "gestures")
MIXES = ("as it comes", "skewed", "classes missing")
_KEPT = {"as it comes": 1.0, "skewed": 0.15, "classes missing": 0.0}
_PRODUCTS = ("books", "dvd", "electronics", "kitchen")


class Rows(NamedTuple):
    x: Any
    """An array, or a sparse matrix."""
    y: np.ndarray


class Task(NamedTuple):
    """Labelled sources, one target without labels, and the target's rows that are scored."""

    set: str
    sources: tuple[str, ...]
    target: str
    mix: str
    half: str
    """`dev` for the pairs that the defaults were chosen on, and `test` for the others."""
    number: int
    """Chooses which half of the classes is thinned."""

    def load(self, data: Path) -> tuple[list[Rows], Rows, Rows]:
        domains = _domains(data, self.set)
        scored = domains.get(f"{self.target} test", domains[self.target])
        sources = [domains[name] for name in self.sources]
        return sources, self._thinned(domains[self.target]), self._thinned(scored)

    def _thinned(self, rows: Rows) -> Rows:
        rng, classes = np.random.default_rng(self.number), np.unique(rows.y)
        rare = rng.permutation(classes)[: len(classes) // 2]
        groups = [rng.permutation(np.flatnonzero(rows.y == label)) for label in classes]
        kept = np.concatenate(
            [
                group[: round(_KEPT[self.mix] * len(group))] if label in rare else group
                for label, group in zip(classes, groups, strict=True)
            ]
        )
        return Rows(rows.x[kept], rows.y[kept])


def tasks(data: Path, name: str) -> Iterator[Task]:
    """One set's tasks. Pairs go to `dev` and to `test` in turn."""
    names = [domain for domain in _domains(data, name) if not domain.endswith(" test")]
    if name == "gas-drift":  # in time order, as a sensor's owner would meet them
        one = [((names[0],), target) for target in names[1:]]
        one += [((source,), target) for source, target in itertools.pairwise(names[1:])]
        several = [(tuple(names[:i]), names[i]) for i in range(4, len(names))]
    elif name == "gestures":
        one = [((source,), target) for source, target in zip(names[1::2], names[::2], strict=True)]
        several = [((*names[i + 1 : i + 3], names[i - 1]), names[i]) for i in (1, 3, 5, 7)]
    else:
        one = [((source,), target) for source, target in itertools.permutations(names, 2)]
        one.sort(key=lambda pair: sorted([*pair[0], pair[1]]))
        one[2::4], one[3::4] = one[3::4], one[2::4]  # so that each half has every source
        several = [(tuple(n for n in names if n != target), target) for target in names]
    for pairs in (one, several):
        for number, (sources, target) in enumerate(pairs):
            for mix in MIXES[: 2 if name == "amazon" else 3]:
                yield Task(name, sources, target, mix, ("dev", "test")[number % 2], number)


@functools.cache
def _domains(data: Path, name: str) -> dict[str, Rows]:
    if name == "amazon":
        return _reviews(data / "amazon-reviews")
    file = np.load(data / "arrays" / f"{name}.npz")
    x, y, domain = file["x"].astype(np.float32), file["y"].astype(np.int64), file["domain"]
    if name == "office-surf":
        x = np.sqrt(normalize(x, "l1"))
    elif name == "office-googlenet":
        x = normalize(x)
    elif name == "gas-drift":  # The readings span orders of magnitude.
        x = np.sign(x) * np.log1p(np.abs(x))
        x = x / x.std(0)
    else:  # A muscle's effort is the signal's envelope: rectified, and smoothed over four samples.
        x = np.log1p(np.abs(x).reshape(len(x), -1, 4, x.shape[2]).mean(2))
        x = (x - x.mean()) / x.std()
    if x.ndim == 2:
        x = x - x.mean(0)
        x = x * 4 / np.sqrt(np.square(x).sum(1).mean())
    return {str(d): Rows(x[domain == d], y[domain == d]) for d in np.unique(domain)}


def _reviews(folder: Path) -> dict[str, Rows]:
    files = {name: f"{name}_train" for name in _PRODUCTS}
    files |= {f"{name} test": f"{name}_test" for name in _PRODUCTS}
    read = {
        name: load_svmlight_file(folder / f"{file}.svmlight.gz", n_features=5000)
        for name, file in files.items()
    }
    weigh = TfidfTransformer(sublinear_tf=True).fit(sparse.vstack([read[n][0] for n in _PRODUCTS]))
    return {
        name: Rows((4 * weigh.transform(x)).astype(np.float32), (y > 0).astype(np.int64))
        for name, (x, y) in read.items()
    }
