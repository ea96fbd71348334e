"""The benchmark's results: one row for each method in each setting, summed over pairs and seeds."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import adversharing as ash
from benchmarks.adaptation.methods import baseline_of
from benchmarks.adaptation.predictions import predictions
from benchmarks.adaptation.tasks import SETS, tasks

HARM = 3  # points


def score(
    data: Path, cache: Path, methods: Sequence[str], seeds: Sequence[int]
) -> Iterator[dict[str, object]]:
    for name in SETS:
        listed = list(tasks(data, name))
        truths = [task.load(data)[2].y for task in listed]
        for method in methods:
            runs = defaultdict(list)
            for seed in seeds:
                both = (
                    predictions(data, cache, m, name, seed) for m in (baseline_of(method), method)
                )
                for task, truth, before, after in zip(listed, truths, *both, strict=True):
                    accuracy, plain = (100 * np.mean(guess == truth) for guess in (after, before))
                    flagged = bool(ash.check_adaptation(before, after, 0).suspect)
                    sources = "one" if len(task.sources) == 1 else "several"
                    runs[task.half, task.mix, sources].append((accuracy, accuracy - plain, flagged))
            for (half, mix, sources), own in sorted(runs.items()):
                accuracies, gains, flags = np.array(own).T
                yield {
                    **{"method": method, "half": half, "set": name, "mix": mix, "sources": sources},
                    "runs": len(own),
                    "accuracy": f"{accuracies.mean():.2f}",
                    "gain": f"{gains.mean():.2f}",
                    "lost": np.sum(gains < -HARM),
                    "lost_and_flagged": int(flags[gains < -HARM].sum()),
                    "gained": np.sum(gains > 0),
                    "gained_and_flagged": int(flags[gains > 0].sum()),
                }


def write(rows: list[dict[str, object]], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
