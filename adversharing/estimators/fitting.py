"""Trains a `TableEncoder` and an `AdaptiveHead` on arrays."""

import time
from functools import partial

import numpy as np
import torch
from torch import nn

from adversharing import AdaptiveHead, tie_ramps
from adversharing.estimators.clusters import MOST_CLASSES, Clusters
from adversharing.estimators.labels import Examples
from adversharing.models.table_encoder import TableEncoder
from adversharing.training.console import EpochBar, say

_SILENT_SECONDS = 5
# The shares of training after which the clusters are weighed, they give their hints, and the head
# adapts. Between the last two, the head takes the hints into its estimates of the class mixes.
_WEIGH, _HINT, START = 0.4, 0.55, 0.6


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
    pools = [np.flatnonzero(rows) for rows in (examples.labels >= 0, examples.labels < 0)]
    labelled, clusters, hints = pools[0], None, None
    adapts = (examples.domain[pools[1]] >= 0).any()
    if adapts and head.classes <= MOST_CLASSES:
        clusters = Clusters(examples, head.classes, rng)
        pools[0] = np.setdiff1d(labelled, clusters.held)
    predict, said = partial(_predict, encoder, head, examples), time.monotonic()
    with EpochBar("Fitting", steps, 0, quiet=not verbose) as bar:
        for step in range(steps):
            if clusters is not None and step == int(_WEIGH * steps):
                clusters.weigh(predict)
                pools[0] = labelled
            if clusters is not None and step == int(_HINT * steps):
                hints = clusters.hints(predict)
            optimizer.param_groups[0]["lr"] = learning_rate * min(1, 2 * (1 - step / steps))
            rows = np.concatenate(
                [pool[rng.integers(len(pool), size=batch_size)] for pool in pools if len(pool)]
            )
            x, extra = examples.x[rows], {}
            if adapts:
                with torch.no_grad():
                    extra["clean"] = encoder.eval()(x)
            if hints is not None:
                extra["hints"] = torch.from_numpy(hints[rows])
            labels, domain = (torch.from_numpy(part[rows]) for part in examples[1:])
            loss = head(encoder.train()(x), domain, labels, **extra).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            bar.advance()
            if verbose and not bar.shown and time.monotonic() - said > _SILENT_SECONDS:
                say(f"Fitting: step {step + 1} of {steps}, loss {loss.item():.3f}")
                said = time.monotonic()
    optimizer.zero_grad()
    model.eval()


@torch.no_grad()
def _predict(
    encoder: TableEncoder, head: AdaptiveHead, examples: Examples, rows: np.ndarray
) -> np.ndarray:
    features = encoder.eval()(examples.x[rows])
    logits = head.eval()(features, torch.from_numpy(examples.domain[rows])).logits
    head.train()
    return logits.log_softmax(1).numpy()
