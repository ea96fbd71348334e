"""Boils the benchmark's rows down to a line for each piece of work."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.speed.harness import OURS

_UNUSUAL = ("flipped", "eager, real tokens")  # faster than the plain PyTorch that people write


class Summary(NamedTuple):
    work: str
    ratios: list[float]
    """For each shape, the fastest other contender's time over ours."""
    usual: float
    """The geometric mean against the usual plain PyTorch alone."""
    memory: float | None
    """Our peak over that of the fastest other contender."""
    floor: float | None

    @property
    def mean(self) -> float:
        return geometric_mean(self.ratios)

    def __str__(self) -> str:
        return (
            f"{self.work}: {self.mean:.2f}x the fastest (worst {min(self.ratios):.2f}x), "
            f"{self.usual:.2f}x the usual"
            + (f", {self.memory:.2f} of the memory" if self.memory else "")
            + (f", {self.floor:.0%} of the floor" if self.floor else "")
        )


def summarise(rows: Iterable[Mapping[str, Any]]) -> Iterator[Summary]:
    works: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        works[row["work"]][row["shape"]][row["contender"]] = row

    def time(row: Mapping[str, Any]) -> float:
        return float(row["median_ms"])

    for work, cases in works.items():
        ratios, usual, memory, floors = [], [], [], []
        for others in cases.values():
            ours = others.pop(OURS)
            if others:
                best = min(others.values(), key=time)
                common = [time(r) for name, r in others.items() if not name.startswith(_UNUSUAL)]
                ratios.append(time(best) / time(ours))
                usual.append(min(common) / time(ours))
                if float(best["peak_mb"]):  # torch cannot see what ONNX Runtime allocates.
                    memory.append(float(ours["peak_mb"]) / float(best["peak_mb"]))
                if ours["share_of_floor"]:
                    floors.append(max(float(ours["share_of_floor"]), 0.01))
        if ratios:
            floor = geometric_mean(floors) if floors else None
            yield Summary(
                work,
                ratios,
                geometric_mean(usual),
                geometric_mean(memory) if memory else None,
                floor,
            )
