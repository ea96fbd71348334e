"""Trains one method on one set's tasks, and keeps its predictions so that a run can be resumed."""

from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.adaptation.methods import METHODS
from benchmarks.adaptation.tasks import tasks


def predictions(data: Path, cache: Path, method: str, name: str, seed: int) -> list[np.ndarray]:
    """The predicted labels for each of `tasks(data, name)`."""
    path = cache / method / f"{name}-{seed}.npz"
    if not path.exists():
        torch.set_num_threads(1)
        found = []
        with threadpool_limits(1):
            for task in tasks(data, name):
                sources, target, scored = task.load(data)
                found.append(METHODS[method](sources, target, seed)(scored.x).astype(np.int8))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(path.with_suffix(".part.npz"), *found)
        path.with_suffix(".part.npz").replace(path)
        print(f"{method}: {name}, seed {seed}", flush=True)
    with np.load(path) as file:
        return [file[f"arr_{i}"] for i in range(len(file))]
