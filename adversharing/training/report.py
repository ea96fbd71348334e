"""The one-page HTML report of a run. It loads nothing, and users' text stays text."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from adversharing.diagnostics.probing import FEWEST, probe
from adversharing.settings import Settings
from adversharing.training.checkpoint import kept_epoch
from adversharing.training.console import Table
from adversharing.training.folder import REPORT, write_atomically

_MOST_POINTS = 800
_MOST_PROBED = 1000  # samples of each domain

History = list[dict[str, Any]]


class Picture(NamedTuple):
    title: str
    points: list[list[float]]
    groups: list[str]


def pictures(
    title: str, vectors: np.ndarray, colourings: dict[str, Sequence[str]]
) -> list[Picture]:
    """The same two principal components, coloured in several ways."""
    chosen = np.random.default_rng(0).permutation(len(vectors))[:_MOST_POINTS].tolist()
    centred = vectors[chosen] - vectors[chosen].mean(0)
    flat = np.pad(centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T, ((0, 0), (0, 1)))[
        :, :2
    ]
    points = ((flat - flat.min(0)) / np.ptp(flat, axis=0).clip(1e-9)).tolist()
    return [
        Picture(f"{title} by {by}", points, [groups[i] for i in chosen])
        for by, groups in colourings.items()
    ]


def probe_cells(vectors: np.ndarray, domains: Sequence[str]) -> list[str]:
    """The probe's accuracy, interval and chance, over the domains that have enough samples."""
    enough = [name for name, count in Counter(domains).items() if count >= FEWEST]
    if len(enough) < 2:
        return ["too few dev samples", "", ""]
    kept = np.isin(domains, enough)
    result = probe(vectors[kept], np.asarray(domains)[kept], max_per_domain=_MOST_PROBED)
    return [
        f"{result.accuracy:.1%}",
        "{:.1%} to {:.1%}".format(*result.interval),
        f"{result.chance:.1%}",
    ]


def adversary_accuracies(metrics: dict[str, float]) -> dict[str, float]:
    """Each adversary's balanced accuracy, from its recall of each domain."""
    recalls = defaultdict(list)
    for key, value in metrics.items():
        if key.startswith("adversary/"):
            recalls[key.removeprefix("adversary/").rpartition("/")[0]].append(value)
    return {name: float(np.mean(values)) for name, values in recalls.items()}


def write_report(
    out: Path,
    title: str,
    settings: Settings,
    history: History,
    tables: list[Table],
    drawn: list[Picture],
) -> None:
    curves: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for epoch, record in enumerate(history):
        for key, value in record["metrics"].items():
            if key in ("train/loss", "dev/loss"):
                curves["Loss"][key.removesuffix("/loss")].append((epoch, value))
            elif key.startswith("dev/"):
                curves["Dev accuracy"]["macro" if key == "dev/score" else key[4:]].append(
                    (epoch, value)
                )
            elif key == "train/distance":
                curves["The critic's distance"]["all pairs"].append((epoch, value))
        for name, value in adversary_accuracies(record["metrics"]).items():
            curves["Adversaries' balanced accuracy"][name].append((epoch, value))
    source = files(__package__).joinpath(REPORT).read_text("utf-8")
    page = (
        jinja2.Environment(autoescape=True)
        .from_string(source)
        .render(
            title=title,
            kept=kept_epoch(history),
            tables=tables,
            curves=curves,
            epochs=len(history),
            pictures=drawn,
            settings=settings.model_dump(),
            colour=lambda i: f"hsl({(215 + 137.5 * i) % 360:.0f} 65% {42 + 9 * (i // 8 % 3)}%)",
        )
    )
    write_atomically(out / REPORT, page.encode())
