"""The tables and the chart of speed."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.manual.charts import save_chart
from benchmarks.speed.summary import summarise

RESULTS = Path(__file__).parents[1] / "results" / "speed.csv"
_CHARTED = ("ragged", "no padding", "fuse,", "step", "Critic", "default", "Head", "predicting")


def _runs() -> dict[tuple[str, str], list[dict[str, str]]]:
    """The rows of each instruction set and number of threads. The full run comes first."""
    runs = defaultdict(list)
    with RESULTS.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            runs[row["isa"], row["threads"]].append(row)
    return runs


def _rows() -> list[dict[str, str]]:
    return next(iter(_runs().values()))


def _ratios() -> Iterator[list[str]]:
    yield ["work", "shapes", "usual PyTorch", "fastest PyTorch", "worst shape", "memory", "floor"]
    for line in summarise(_rows()):
        ratios = (f"{ratio:.2f}×" for ratio in (line.usual, line.mean, min(line.ratios)))
        floor = f"{line.floor:.0%}" if line.floor else ""
        yield [
            line.work,
            str(len(line.ratios)),
            *ratios,
            f"{line.memory:.2f}" if line.memory else "",
            floor,
        ]


def _paths() -> Iterator[list[str]]:
    runs = list(_runs().items())[1:]
    yield ["work", *(f"{isa}, {n} thread{'s' * (n != '1')}" for (isa, n), _ in runs)]
    columns = [{line.work: line for line in summarise(rows)} for _, rows in runs]
    for work in columns[0]:
        if all(work in column for column in columns):
            yield [work, *(f"{c[work].usual:.1f}× / {c[work].mean:.1f}×" for c in columns)]


def _alone(commands: bool) -> Iterator[list[str]]:
    rows = _rows()
    compared = {line.work for line in summarise(rows)}
    yield ["command", "size", "seconds", "peak MB"] if commands else ["work", "size", "ms", "MB"]
    own = [r for r in rows if r["work"] not in compared and r["work"].startswith("`") == commands]
    works = [row["work"] for row in own]
    for row in sorted(own, key=lambda row: works.index(row["work"])):
        time, memory = float(row["median_ms"]) / (1000 if commands else 1), float(row["peak_mb"])
        shown = [f"{value:,.{int(value < 100)}f}" if value else "" for value in (time, memory)]
        yield [row["work"], row["shape"], *shown]


def _machine() -> Iterator[list[str]]:
    yield ["device", "threads", "torch", "fp32 GFLOP/s", "bf16 GFLOP/s", "copy GB/s", "seed"]
    row, keys = _rows()[0], ("threads", "torch", "fp32_gflops", "bf16_gflops", "copy_gb_s", "seed")
    row["bf16_gflops"] = row["bf16_gflops"] if float(row["bf16_gflops"]) else ""
    yield [f"{row['device']} ({row['isa']})", *(row[key] for key in keys)]


def draw_chart(path: Path) -> None:
    lines = [line for line in summarise(_rows()) if any(word in line.work for word in _CHARTED)]
    series = {
        "against the usual PyTorch": ("#2b5fa8", [line.usual for line in lines]),
        "against the fastest PyTorch we could write": ("#9dbbe3", [line.mean for line in lines]),
    }
    save_chart(path, [line.work for line in lines], series, "%.1f×", 1, "times as fast")


TABLES: dict[str, Callable[[], Iterable[list[str]]]] = {
    "speed": _ratios,
    "paths": _paths,
    "interfaces": partial(_alone, commands=False),
    "commands": partial(_alone, commands=True),
    "machine": _machine,
}
