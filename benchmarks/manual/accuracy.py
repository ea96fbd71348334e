"""The tables of accuracy. Each ± is half of a 95% t-interval over seeds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from adversharing.intent.settings import PRESETS, table_3_condition
from benchmarks.accuracy.chat import TARGETS
from benchmarks.accuracy.distortion import STRENGTHS
from benchmarks.accuracy.records import Record, read_records

Rows = Iterator[list[str]]
_METHODS = ("source-only", "fine-tune", "joint", "wgan")


def _runs(*experiments: str) -> dict[str, list[Record]]:
    """Each run's records, by seed."""
    runs: dict[str, list[Record]] = {}
    for record in sorted(read_records(), key=lambda record: record["seed"]):
        if record["experiment"] in experiments:
            runs.setdefault(record["run"], []).append(record)
    return runs


def _mean(values: Sequence[float] | np.ndarray, sign: str = "") -> str:
    if len(values) < 2:
        return "".join(f"{value:{sign}.1f}" for value in values)
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):{sign}.1f} ± {margin:.1f}"


def _gain(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Paired by seed."""
    return _mean([a - b for a, b in zip(ours, theirs, strict=False)], "+")


def _column(records: list[Record], *keys: Any) -> list[Any]:
    values: list[Any] = records
    for key in keys:
        values = [value[key] for value in values]
    return values


def _intent() -> Rows:
    runs = _runs("intent") | _runs("pretrained") | _runs("intent-paper")
    yield ["model", "seeds", "macro accuracy", "language probe", "CPU minutes"]
    for name, records in sorted(runs.items(), key=lambda run: -np.mean(_column(run[1], "macro"))):
        probed = [record["probe"] for record in records if "probe" in record]
        seconds = np.mean(_column(records, "cpu_seconds"))
        minutes = "on a GPU" if "gpu" in records[0] else f"{seconds / 60:.1f}"
        yield [name, str(len(records)), _mean(_column(records, "macro")), _mean(probed), minutes]


def _intent_cells() -> Rows:
    runs, others = _runs("intent"), ("nothing shared", "no adversary")
    yield ["cell", "default", *(f"gain over {name}" for name in others)]
    for keys in [*(("cells", cell) for cell in runs["default"][0]["cells"]), ("macro",)]:
        ours = _column(runs["default"], *keys)
        yield [keys[-1], _mean(ours), *(_gain(ours, _column(runs[n], *keys)) for n in others)]


def _few_labels(experiment: str, *languages: str) -> Rows:
    def mean_score(records: list[Record]) -> float:
        return float(np.mean([_column(records, "cells", language) for language in languages]))

    yield ["trained on", "en", *languages, "mean without en", "worst seed"]
    for name, records in sorted(_runs(experiment).items(), key=lambda run: mean_score(run[1])):
        scores = [_column(records, "cells", language) for language in ("en", *languages)]
        means = np.mean(scores[1:], 0)
        yield [name, *(f"{np.mean(own):.1f}" for own in scores), _mean(means), f"{min(means):.1f}"]


def _table_3() -> Rows:
    parts = ["share_tasks", "share_languages", "task_adversary", "language_adversary"]
    yield ["#", *(part.replace("_", " ") for part in parts), "macro accuracy", "language probe"]
    for name, records in sorted(_runs("table-3").items()):
        settings = table_3_condition(int(name), PRESETS["paper"])
        ticks = ["✓" * bool(getattr(settings, part)) for part in parts]
        yield [name, *ticks, _mean(_column(records, "macro")), _mean(_column(records, "probe"))]
    ours = _runs("intent")["default"]
    yield ["our default", "✓", "✓", "", "✓", *(_mean(_column(ours, k)) for k in ("macro", "probe"))]


def _chat() -> Rows:
    runs = _runs("chat")
    yield ["system", "ADR-RES", "ADR", "RES", "ADR-RES of 10", "RES of 10"]
    systems = [(name, records, "model") for name, records in sorted(runs.items())]
    for system in ("last_addresser", "recent_speaker", "chance"):
        systems.append((system.replace("_", " "), runs["default"][:1], system))
    for name, records, system in systems:
        two, ten = (np.array(_column(records, f"{n} candidates", "en", system)) for n in (2, 10))
        yield [name, *map(_mean, (*two.T, *ten.T[::2]))]


def _table_2(candidates: int) -> Rows:
    runs = _runs("table-2")
    yield ["trained with", "scored on", *_METHODS, "wgan − joint"]
    for targets in TARGETS:
        languages = ["en", *targets.split()]
        shown = [*([name] for name in languages if len(languages) == 2), languages]
        for scored in shown:
            scores = []
            for method in _METHODS:
                records = runs[f"{method}: {'pt ru ja' if method == 'source-only' else targets}"]
                keys = ((f"{candidates} candidates", name, "model", 0) for name in scored)
                scores.append(np.mean([_column(records, *key) for key in keys], 0).tolist())
            name = scored[0] if len(scored) == 1 else "macro"
            yield [", ".join(languages), name, *map(_mean, scores), _gain(scores[3], scores[2])]


def _wgan_beside_joint(joint: list[Record], wgan: list[Record], *languages: str) -> list[str]:
    """ADR-RES with 2 candidates, as a mean over the languages."""
    theirs, ours = (
        np.mean([_column(records, "2 candidates", name, "model", 0) for name in languages], 0)
        for records in (joint, wgan)
    )
    return [_mean(theirs), _mean(ours), _gain(ours, theirs)]


def _chat_transfer() -> Rows:
    runs, languages = _runs("chat-transfer"), ("en", "pt", "ru", "ja")
    yield ["scored on", "joint", "wgan", "wgan − joint"]
    for name in languages:
        yield [name, *_wgan_beside_joint(runs["joint"], runs["wgan"], name)]
    yield ["macro", *_wgan_beside_joint(runs["joint"], runs["wgan"], *languages)]


def _distortion() -> Rows:
    runs = _runs("distortion")
    yield ["cosine between a word's two vectors", "joint", "wgan", "wgan − joint"]
    for strength in STRENGTHS:
        joint, wgan = runs[f"joint: {strength}"], runs[f"wgan: {strength}"]
        yield [f"{joint[0]['cosine']:.2f}", *_wgan_beside_joint(joint, wgan, "xx")]


TABLES: dict[str, Callable[[], Iterable[list[str]]]] = {
    "intent": _intent,
    "intent-cells": _intent_cells,
    "few-labels": partial(_few_labels, "xsid", "da", "de", "it"),
    "pretrained-unlabelled": partial(_few_labels, "pretrained-unlabelled", "de", "ja"),
    "table-3": _table_3,
    "chat": _chat,
    "chat-transfer": _chat_transfer,
    "distortion": _distortion,
    "table-2": partial(_table_2, 2),
    "table-2-of-10": partial(_table_2, 10),
}
