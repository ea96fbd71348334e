"""Fixes the candidates of the samples to be scored, and runs a chat model over them."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch

from adversharing.chat.batches import PAIRS_AT_ONCE, Batcher
from adversharing.chat.corpus import Corpus
from adversharing.chat.scores import SYSTEMS, Accuracies, ChatScores, LanguageScore, correctness
from adversharing.chat.settings import MAX_CANDIDATES
from adversharing.errors import InputError
from adversharing.models.chat import DynamicModel, log_probabilities
from adversharing.training.workers import Workers


class EvaluationSet(NamedTuple):
    """Samples with fixed candidates."""

    lines: np.ndarray
    candidates: np.ndarray
    truth: np.ndarray


def describe_skipped(skipped: Counter[str]) -> str:
    causes = "; ".join(f"{count:,} {cause}" for cause, count in skipped.most_common() if count)
    return f"{skipped.total():,} lines give no sample" + f": {causes}" * bool(causes)


def evaluation_set(
    corpus: Corpus,
    lines: np.ndarray,
    count: int | None,
    context: int,
    skipped: Counter[str],
    seed: int = 0,
) -> EvaluationSet:
    """With no `count`, there are as many candidates as the files fix, or else 2."""
    if count is None:
        count = min((len(corpus.fixed.get(line, "..")) for line in lines.tolist()), default=2)
    if not 2 <= count <= MAX_CANDIDATES:
        raise InputError(f"there are {count} candidates; expected 2 to {MAX_CANDIDATES:,}")
    lines = corpus.with_enough_candidates(lines, count, skipped)
    if not len(lines):
        raise InputError(f"there is no sample to score. {describe_skipped(skipped)}")
    return EvaluationSet(lines, *corpus.fixed_candidates(lines, count, context, seed))


@torch.no_grad()
def score(
    model: DynamicModel, batcher: Batcher, evaluated: EvaluationSet, context: int, workers: Workers
) -> ChatScores:
    corpus, count, results = batcher.corpus, evaluated.candidates.shape[1], []
    size = max(1, PAIRS_AT_ONCE // (count * context))
    for start in workers.share(range(0, len(evaluated.lines), size)):
        lines, candidates, truth = (part[start : start + size] for part in evaluated)
        windows = corpus.windows(lines, context)
        batch = batcher.batch(windows, candidates, corpus.language[lines])
        logs = log_probabilities(model(batch).scores, batch).cpu().numpy()
        agent, response = np.divmod(logs.reshape(len(lines), -1).argmax(1), count)
        losses = -logs[np.arange(len(lines)), windows.target.clip(0), truth][windows.target > 0]
        right = correctness(windows, truth, batch.overlaps.numpy(), agent, response)
        results.append((corpus.language[lines], right, losses))
    language, right, losses = map(np.concatenate, zip(*workers.gather(results), strict=True))
    cells = []
    for index in np.unique(language):
        own = right[language == index]
        systems = dict(zip(SYSTEMS, map(Accuracies._make, own.mean(0).tolist()), strict=True))
        cells.append(LanguageScore(corpus.languages[index], len(own), systems))
    return ChatScores(cells, count, float(losses.sum() / max(len(losses), 1)))
