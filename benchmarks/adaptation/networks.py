"""The encoder and the training loop that every neural method shares."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

import adversharing as ash
from adversharing.models.table_encoder import TableEncoder
from benchmarks.adaptation.tasks import Rows

WIDTH, STEPS, BATCH, RATE = 64, 400, 64, 3e-3


class SignalEncoder(nn.Module):
    """The mean of a BiLSTM's states."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.dropout, self.lstm = nn.Dropout(0.1), ash.BiLSTM(channels, WIDTH // 2)

    def forward(self, x: np.ndarray) -> Tensor:
        return self.lstm(self.dropout(torch.from_numpy(x))).mean(1)


class Method(nn.Module):
    """A linear classifier with no adaptation. The other methods add their loss to it."""

    reads_clean = False  # whether `loss` also gets the features without dropout

    def __init__(self, classes: int, domains: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(WIDTH, classes)

    def loss(self, features: Tensor, domain: Tensor, labels: Tensor) -> Tensor:
        """The first `BATCH` rows are the sources', and the others the target's."""
        return nn.functional.cross_entropy(self.classifier(features[:BATCH]), labels[:BATCH])

    def logits(self, features: Tensor) -> Tensor:
        return self.classifier(features)


def stacked(sources: list[Rows], target: Rows) -> tuple[Any, np.ndarray, np.ndarray]:
    """All rows, their labels and their domains. The target comes last, and its labels are -1."""
    parts = [*sources, Rows(target.x, np.full_like(target.y, -1))]
    join = sparse.vstack if sparse.issparse(target.x) else np.concatenate
    domain = np.repeat(np.arange(len(parts)), [len(part.y) for part in parts])
    return join([part.x for part in parts]), np.concatenate([part.y for part in parts]), domain


def train(
    make: Callable[[int, int], Method], sources: list[Rows], target: Rows, seed: int
) -> Callable[[Any], np.ndarray]:
    """Returns the function that predicts the target's rows."""
    x, y, domain = stacked(sources, target)
    labelled, rng = len(y) - len(target.y), np.random.default_rng(seed)
    torch.manual_seed(seed)
    encoder = SignalEncoder(x.shape[2]) if x.ndim == 3 else TableEncoder(x.shape[1], WIDTH)
    method = make(int(y.max()) + 1, len(sources) + 1)
    model = nn.ModuleList([encoder, method])
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.05, fused=True)
    ash.tie_ramps(model, optimizer)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = RATE * min(1, 2 * (1 - step / STEPS))
        rows = np.r_[rng.integers(labelled, size=BATCH), rng.integers(labelled, len(y), BATCH)]
        batch, extra = x[rows], {}
        if method.reads_clean:
            extra["clean"] = torch.no_grad()(encoder.eval())(batch)
        known = map(torch.from_numpy, (domain[rows], y[rows]))
        loss = method.loss(encoder.train()(batch), *known, **extra)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    return torch.no_grad()(lambda x: method.logits(encoder(x)).argmax(1).numpy())
