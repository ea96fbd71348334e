"""The tables and the chart of speed."""

import csv
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmarks.speed.summary import summarise

RESULTS = Path(__file__).parents[1] / "results" / "speed.csv"
_CHARTED = ("ragged", "step", "Critic", "predicting")


def _rows() -> list[dict[str, str]]:
    with RESULTS.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _ratios() -> Iterator[list[str]]:
    yield ["work", "shapes", "usual PyTorch", "fastest PyTorch", "worst shape", "memory", "floor"]
    for line in summarise(_rows()):
        ratios = (f"{ratio:.2f}×" for ratio in (line.usual, line.mean, min(line.ratios)))
        floor = f"{line.floor:.0%}" if line.floor else ""
        yield [line.work, str(len(line.ratios)), *ratios, f"{line.memory:.2f}", floor]


def _interfaces() -> Iterator[list[str]]:
    rows = _rows()
    compared = {line.work for line in summarise(rows)}
    yield ["work", "size", "ms"]
    for row in rows:
        if row["work"] not in compared:
            yield [row["work"], row["shape"], f"{float(row['median_ms']):,.0f}"]


def _machine() -> Iterator[list[str]]:
    yield ["device", "threads", "torch", "fp32 GFLOP/s", "bf16 GFLOP/s", "copy GB/s", "seed"]
    row, keys = _rows()[0], ("threads", "torch", "fp32_gflops", "bf16_gflops", "copy_gb_s", "seed")
    yield [f"{row['device']} ({row['isa']})", *(row[key] for key in keys)]


def draw_chart(path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    lines = [line for line in summarise(_rows()) if any(word in line.work for word in _CHARTED)]
    figure = Figure((7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for shift, label, colour, ratios in (
        (-0.2, "against the usual PyTorch", "#2b5fa8", [line.usual for line in lines]),
        (
            0.2,
            "against the fastest PyTorch we could write",
            "#9dbbe3",
            [line.mean for line in lines],
        ),
    ):
        bars = axes.barh(
            [i + shift for i in range(len(lines))], ratios, 0.4, color=colour, label=label
        )
        axes.bar_label(bars, fmt="%.1f×", padding=2, fontsize=8)
    axes.set_yticks(range(len(lines)), [line.work for line in lines])
    axes.axvline(1, color="#333", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


TABLES: dict[str, Callable[[], Iterable[list[str]]]] = {
    "speed": _ratios,
    "interfaces": _interfaces,
    "machine": _machine,
}
