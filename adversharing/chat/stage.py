"""One stretch of a chat model's training, on some of its languages."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from adversharing._runtime.transfers import download, upload
from adversharing.chat.batches import Batcher
from adversharing.chat.scoring import EvaluationSet
from adversharing.chat.selector import ChatSelector
from adversharing.models.chat import log_probabilities
from adversharing.training.loop import Backward, DevScore, Metrics
from adversharing.training.optimization import ParameterGroup, parameter_groups
from adversharing.training.workers import Workers

_WITHOUT_ADDRESSEE = 0.2  # the weight of choosing a response alone, which `predict` can need


class ChatStage:
    """Each step takes `batch_size` samples of every language; smaller ones come round more often.

    Args:
        samples: Each language's.
        pace: How many samples of each language make an epoch.
    """

    def __init__(
        self,
        name: str,
        selector: ChatSelector,
        batcher: Batcher,
        samples: list[np.ndarray],
        dev: EvaluationSet,
        *,
        pace: int,
        epochs: int,
        criticise: bool = False,
    ) -> None:
        self.name, self.selector, self.batcher = name, selector, batcher
        self.samples, self.pace, self.criticise = samples, pace, criticise
        self.settings, corpus = selector.settings, batcher.corpus
        own = np.isin(corpus.language[dev.lines], [corpus.language[lines[0]] for lines in samples])
        self.dev = EvaluationSet(*(part[own] for part in dev))
        self.steps_per_epoch = -(-pace // self.settings.batch_size)
        self.epochs = self.settings.epochs_for(self.steps_per_epoch, epochs)

    def plan(self, rng: np.random.Generator) -> list[np.ndarray]:
        def shuffled(lines: np.ndarray) -> np.ndarray:
            length = self.settings.run_length
            runs = (np.arange(len(lines)) + rng.integers(length)) // length
            return lines[np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")]

        streams = [
            np.concatenate([shuffled(lines) for _ in range(-(-self.pace // len(lines)))])[
                : self.pace
            ]
            for lines in self.samples
        ]
        return [
            part.flatten() for part in np.array_split(np.stack(streams), self.steps_per_epoch, 1)
        ]

    def parameter_groups(self) -> list[ParameterGroup]:
        return parameter_groups(self.selector.model, self.settings, self.selector.model.table)

    def compute_gradients(
        self, model: nn.Module, samples: np.ndarray, rng: np.random.Generator, backward: Backward
    ) -> Callable[[], Metrics]:
        corpus, settings, device = self.batcher.corpus, self.settings, self.selector.device
        windows = corpus.windows(samples, settings.context)
        candidates, truths = corpus.draw_candidates(
            samples, settings.candidates, settings.context, rng
        )
        batch = self.batcher.batch(windows, candidates, corpus.language[samples])
        pairs = windows.target * settings.candidates + truths
        truth, pair = upload(torch.from_numpy(np.stack([truths, pairs])), device)

        output = model(batch, criticise=self.criticise)
        # Half for the addressee and half for the response, as in the paper's code.
        loss = nn.functional.nll_loss(log_probabilities(output.scores, batch).flatten(1), pair) / 2
        means = {"train/loss": (download(loss), len(samples))}
        if settings.model == "joint":
            response_loss = nn.functional.cross_entropy(output.scores[:, 0], truth)
            loss = loss + _WITHOUT_ADDRESSEE * response_loss
        if output.critic_loss is not None:
            loss = loss + output.critic_loss
            means["train/distance"] = download(output.distance), 1
        backward(loss)
        return lambda: {name: (mean.item() * n, float(n)) for name, (mean, n) in means.items()}

    def score(self, workers: Workers) -> DevScore:
        scores = self.selector.score(self.batcher, self.dev, workers)
        parts = {f"{cell.language} ADR-RES": cell.systems["model"].adr_res for cell in scores.cells}
        return DevScore(scores.macro.adr_res, scores.loss, parts)

    def prepare_to_keep(self) -> None:
        """A chat model is kept as it is."""
