"""Turns labels and domains of any type into indices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from adversharing.data.records import is_missing


class Examples(NamedTuple):
    x: Any
    """float32: an array, or a CSR matrix."""
    labels: np.ndarray
    """Indices, and -1 where unknown."""
    domain: np.ndarray


def is_unknown(values: np.ndarray) -> np.ndarray:
    """A -1 among text labels has become "-1" by the time NumPy has made an array of them."""
    if values.dtype.kind in "biuf":
        return (values == -1) | np.isnan(values)
    return np.array([is_missing(v) or v in (-1, "-1") for v in values.tolist()], dtype=bool)


def _column(values: Any) -> np.ndarray:
    """A list keeps its None and NaN, which NumPy would turn into text beside text."""
    if isinstance(values, list | tuple) and any(isinstance(value, str) for value in values):
        values = np.array(values, dtype=object)
    return column_or_1d(np.asarray(values), warn=True)


def _encoded(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept = values[known]
    if kept.dtype == object and not any(isinstance(value, str) for value in kept):
        kept = np.array(kept.tolist())
    index = np.full(len(values), -1, dtype=np.int64)
    names, index[known] = np.unique(kept, return_inverse=True)
    return names, index


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's index among them or -1."""
    y = _column(y)
    known = ~is_unknown(y)
    if y.dtype.kind in "if" and set(np.unique(y).tolist()) == {-1, 1}:
        known[:] = True  # With nothing else to tell apart, these are an SVM's two classes.
    classes, index = _encoded(y, known)
    if len(classes):
        check_classification_targets(classes[index[known]])
    if len(classes) < 2:
        raise ValueError(
            f"the labelled rows have {len(classes)} class; expected at least 2. A label of -1, "
            "None or NaN means that it is unknown."
        )
    return classes, index


def encode_domains(
    domain: Any, names: np.ndarray | None, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The domains, found afresh unless `names` is given, and each row's index or -1."""
    values = np.repeat(np.array([domain]), rows) if np.ndim(domain) == 0 else _column(domain)
    if len(values) != rows:
        raise ValueError(f"domain has {len(values)} entries; expected one for each of {rows} rows")
    found, index = _encoded(values, ~np.array([is_missing(v) for v in values.tolist()]))
    if names is None:
        if not len(found):
            raise ValueError("no row has a domain; leave domain out")
        return found, index
    places = np.array([*(_position(name, names, "domain") for name in found.tolist()), -1])
    return names, places[index]


def _position(name: Any, names: np.ndarray, noun: str) -> int:
    if name not in names.tolist():
        raise ValueError(f"unknown {noun} {name!r}; fit was given {names.tolist()}")
    return names.tolist().index(name)


def read_mixes(
    mixes: Mapping[Any, Any] | None, domains: np.ndarray | None, classes: np.ndarray
) -> dict[int, Any]:
    """`class_mix` as `AdaptiveHead` takes it."""
    if mixes and domains is None:
        raise ValueError("class_mix names domains; pass domain= to fit")
    read = {}
    for domain, mix in (mixes or {}).items():
        assert domains is not None
        shares = mix
        if hasattr(mix, "items"):
            shares = [0.0] * len(classes)
            for label, share in mix.items():
                shares[_position(label, classes, "label")] = share
        read[_position(domain, domains, "domain")] = shares
    return read
