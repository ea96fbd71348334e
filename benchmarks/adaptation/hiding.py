"""Hiding a person's sex from a model of income, on the Adult census extract."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from torch import nn

import adversharing as ash

_STEPS, _BATCH = 1500, 256
RECIPES: dict[str, tuple[int, dict[str, Any]]] = {
    "no adversary": (32, {"weight": 0}),
    '`align="distributions"`': (32, {}),
    "and `weight=10, bound=3`": (32, {"weight": 10, "bound": 3}),
    "and a vector of 2": (2, {"weight": 10, "bound": 3}),
}


def _read(data: Path) -> tuple[int, tuple[torch.Tensor, ...]]:
    """How many test rows come first; and all rows' other columns, their income and their sex."""
    parts = [pandas.read_csv(data / "adult" / f"{part}.csv.gz") for part in ("test", "train")]
    table = pandas.concat(parts, ignore_index=True)
    income, sex = (table.pop(name).astype("category").cat.codes for name in ("income", "sex"))
    numbers = np.log1p(table.select_dtypes("number"))
    table[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    x = pandas.get_dummies(table).to_numpy(np.float32)
    return len(parts[0]), tuple(map(torch.tensor, (x, *np.array([income, sex], np.int64))))


def _run(
    held: int, rows: tuple[torch.Tensor, ...], width: int, options: dict[str, Any], seed: int
) -> list[float]:
    x, income, sex = rows
    torch.manual_seed(seed)
    encoder = nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, width))
    head, adversary = (
        nn.Linear(width, 2),
        ash.DomainAdversary(width, 2, align="distributions", **options),
    )
    optimizer = torch.optim.AdamW(
        nn.ModuleList([encoder, head, adversary]).parameters(), fused=True
    )
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, 2 * (1 - step / _STEPS))
        batch = torch.randint(held, len(x), (_BATCH,))
        out = adversary(encoder(x[batch]), sex[batch])
        optimizer.zero_grad()
        (nn.functional.cross_entropy(head(out.features), income[batch]) + out.loss).backward()
        optimizer.step()
    features, income, sex = encoder(x[:held]).detach(), income[:held], sex[:held]
    high = head(features).argmax(1).float()
    gap = (high[sex == 0].mean() - high[sex == 1].mean()).abs().item()
    return [(high == income).float().mean().item(), gap, ash.probe(features, sex).accuracy]


def measure(data: Path, seeds: Sequence[int]) -> list[dict[str, object]]:
    torch.set_num_threads(1)
    rows, results = _read(data), []
    for name, (width, options) in RECIPES.items():
        means = 100 * np.mean([_run(*rows, width, options, seed) for seed in seeds], 0)
        figures = zip(("accuracy", "parity gap", "probe"), map("{:.1f}".format, means), strict=True)
        results.append({"recipe": name, **dict[str, object](figures)})
    return results
