"""The tables and the chart of adaptation. A setting is one data set with one class mix."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.manual.charts import save_chart

RESULTS = Path(__file__).parents[1] / "results"
Rows = Iterator[list[str]]
_BY_SETTING = ("AdaptiveClassifier", "AdaptiveHead", "DomainAdversary", "WassersteinCritic")


def _read(name: str, **wanted: str) -> list[dict[str, str]]:
    with (RESULTS / f"{name}.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def _methods() -> list[str]:
    methods = dict.fromkeys(row["method"] for row in _read("adaptation"))
    return [method for method in methods if "unadapted" not in method]


def _settings(column: str, **wanted: str) -> dict[tuple[str, str], float]:
    """Each setting's mean over its runs."""
    rows = defaultdict(list)
    for row in _read("adaptation", **wanted):
        rows[row["set"], row["mix"]].append((float(row[column]), int(row["runs"])))
    return {
        key: float(np.average([v for v, _ in own], weights=[n for _, n in own]))
        for key, own in rows.items()
    }


def _mean_and_worst(**wanted: str) -> tuple[float, float]:
    gains = list(_settings("gain", **wanted).values())
    return float(np.mean(gains)), min(gains)


def _summary() -> Rows:
    yield ["method", "mean", "worst", "balanced Amazon", "mean on dev", "worst on dev"]
    for method in _methods():
        test, dev = (
            [f"{g:+.1f}" for g in _mean_and_worst(method=method, half=h)] for h in ("test", "dev")
        )
        amazon = _settings("accuracy", method=method, half="test", sources="one")
        yield [method, *test, f"{amazon['amazon', 'as it comes']:.1f}", *dev]


def _by_setting() -> Rows:
    methods = [*_BY_SETTING, "skada DANN", "skada MCC"]
    gains = [_settings("gain", method=method, half="test") for method in methods]
    yield ["set", "class mix", "unadapted", *methods]
    for key, accuracy in _settings("accuracy", method="unadapted", half="test").items():
        yield [*key, f"{accuracy:.1f}", *(f"{gain[key]:+.1f}" for gain in gains)]


def _by_sources() -> Rows:
    yield ["method", "one source: mean", "worst", "several sources: mean", "worst"]
    for method in _BY_SETTING:
        parts = (_mean_and_worst(method=method, half="test", sources=s) for s in ("one", "several"))
        yield [method, *(f"{gain:+.1f}" for part in parts for gain in part)]


def _check() -> Rows:
    yield ["runs", "lost over 3 points", "of those, flagged", "gained", "of those, flagged"]
    groups = {
        "our four defaults": lambda method: method in _BY_SETTING,
        "skada's": lambda method: "skada" in method,
    }
    for name, belongs in groups.items():
        rows, cells = (
            [row for row in _read("adaptation", half="test") if belongs(row["method"])],
            [],
        )
        for kind in ("lost", "gained"):
            runs, flagged = (
                sum(int(r[key]) for r in rows) for key in (kind, f"{kind}_and_flagged")
            )
            cells += [f"{runs:,}", f"{flagged / runs:.0%}"]
        yield [name, *cells]


def _as_it_is(name: str) -> Rows:
    rows = _read(name)
    yield from (list(rows[0]), *(list(row.values()) for row in rows))


def draw_chart(path: Path) -> None:
    methods = _methods()
    means, worsts = zip(*(_mean_and_worst(method=m, half="test") for m in methods), strict=True)
    series = {"mean of the settings": ("#2b5fa8", means), "worst setting": ("#d98c3f", worsts)}
    save_chart(path, methods, series, "%+.1f", 0, "points of accuracy gained over no adaptation")


TABLES: dict[str, Callable[[], Iterable[list[str]]]] = {
    "adaptation": _summary,
    "adaptation-settings": _by_setting,
    "adaptation-sources": _by_sources,
    "adaptation-check": _check,
    "hiding": partial(_as_it_is, "hiding"),
}
