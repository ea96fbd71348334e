"""The DANN paper's benchmark: sentiment learned on one kind of product, and tested on another."""

import functools
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_svmlight_file
from torch import Tensor, nn

import adversharing as ash
from benchmarks.accuracy.records import Record, Runs, percent

DOMAINS = ["books", "dvd", "electronics", "kitchen"]
ADVERSARIES: dict[str, dict[str, Any] | None] = {
    "no adversary": None,
    "reversal": {"objective": "reversal", "scale": 0.1},
    "default": {},
}


@functools.cache
def _read(data: Path, domain: str, part: str) -> tuple[Tensor, Tensor]:
    path = data / "amazon-reviews" / f"{domain}_{part}.svmlight.gz"
    counts, labels = load_svmlight_file(path, n_features=5000)
    return torch.tensor(counts.toarray(), dtype=torch.float32), torch.tensor(labels > 0).long()


def _adapt(data: Path, seed: int, options: dict[str, Any] | None, pair: tuple[str, str]) -> Record:
    (x, labels), (unlabelled, _) = (_read(data, domain, "train") for domain in pair)
    torch.manual_seed(seed)
    encoder, head = nn.Sequential(nn.Linear(5000, 50), nn.Sigmoid()), nn.Linear(50, 2)
    orders = [torch.randperm(len(x)) for _ in range(10)]
    adversary = None if options is None else ash.DomainAdversary(50, pair, **options)
    model = nn.ModuleList([encoder, head, adversary or nn.Identity()])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for rows in (rows for order in orders for rows in order.split(64)):
        if adversary is None:
            loss = nn.functional.cross_entropy(head(encoder(x[rows])), labels[rows])
        else:
            features = encoder(torch.cat([x[rows], unlabelled[rows % len(unlabelled)]]))
            out = adversary(features, torch.arange(2).repeat_interleave(len(rows)))
            logits = head(out.features[: len(rows)])
            loss = nn.functional.cross_entropy(logits, labels[rows]) + out.loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    (source, _), (target, truth) = (_read(data, domain, "test") for domain in pair)
    with torch.no_grad():
        features = torch.cat([encoder(source), encoder(target)])
        right = head(features[len(source) :]).argmax(1) == truth
    domain = [0] * len(source) + [1] * len(target)
    return {
        "accuracy": percent(right.float().mean().item()),
        "probe": percent(ash.probe(features, domain, max_per_domain=1000).accuracy),
    }


def adaptation(data: Path, seed: int) -> Runs:
    def run(options: dict[str, Any] | None) -> Record:
        pairs = itertools.permutations(DOMAINS, 2)
        return {"pairs": {" to ".join(pair): _adapt(data, seed, options, pair) for pair in pairs}}

    return {name: partial(run, options) for name, options in ADVERSARIES.items()}
