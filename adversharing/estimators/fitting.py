"""Trains a `TableEncoder` and an `AdaptiveHead` on arrays."""

import time
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from adversharing import AdaptiveHead, tie_ramps
from adversharing.models.table_encoder import TableEncoder
from adversharing.training.console import EpochBar, say

_SILENT_SECONDS = 5


class Examples(NamedTuple):
    x: Any
    """float32: an array, or a CSR matrix."""
    labels: np.ndarray
    """Indices, and -1 where unknown."""
    domain: np.ndarray


def fit(
    encoder: TableEncoder,
    head: AdaptiveHead,
    examples: Examples,
    batch_size: int,
    learning_rate: float,
    rng: np.random.Generator,
    verbose: bool,
) -> None:
    """Each step draws `batch_size` labelled rows, and as many unlabelled ones if there are any."""
    model, steps = nn.ModuleList([encoder, head]), head.progress.total_steps
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=0.05, fused=True)
    tie_ramps(model, optimizer)
    labelled = examples.labels >= 0
    pools = [np.flatnonzero(rows) for rows in (labelled, ~labelled) if rows.any()]
    said = time.monotonic()
    with EpochBar("Fitting", steps, 0, quiet=not verbose) as bar:
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = learning_rate * min(1, 2 * (1 - step / steps))
            rows = np.concatenate(
                [pool[rng.integers(len(pool), size=batch_size)] for pool in pools]
            )
            x, clean = examples.x[rows], None
            if len(pools) > 1:
                with torch.no_grad():
                    clean = encoder.eval()(x)
            labels, domain = (torch.from_numpy(part[rows]) for part in examples[1:])
            loss = head(encoder.train()(x), domain, labels, clean=clean).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            bar.advance()
            if verbose and not bar.shown and time.monotonic() - said > _SILENT_SECONDS:
                say(f"Fitting: step {step + 1} of {steps}, loss {loss.item():.3f}")
                said = time.monotonic()
    optimizer.zero_grad()
    model.eval()
