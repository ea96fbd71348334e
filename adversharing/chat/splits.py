"""The samples that a chat model trains on, and those that it is chosen by."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from adversharing.chat.corpus import Corpus
from adversharing.chat.scoring import EvaluationSet, describe_skipped, evaluation_set
from adversharing.chat.settings import ChatSettings
from adversharing.data.chats import ChatLayout, Chats, read_chats
from adversharing.errors import InputError

_HELD_OUT = 0.05


def read_splits(
    chats: Chats,
    extra: Chats | None,
    dev: Chats | None,
    layout: ChatLayout,
    settings: ChatSettings,
    say: Callable[[str], None],
) -> tuple[Corpus, dict[str, np.ndarray], EvaluationSet]:
    """One corpus of everything, each language's training samples, and the dev samples."""
    skipped = Counter[str]()
    parts = [
        [] if part is None else read_chats(part, layout, skipped) for part in (chats, extra, dev)
    ]
    corpus = Corpus([document for part in parts for document in part], skipped)
    part_of = np.repeat(["train", "extra", "dev"], [len(part) for part in parts])[
        corpus.document[corpus.samples]
    ]
    for index in range(len(corpus.languages)):
        own = corpus.language[corpus.samples] == index
        if not (own & (part_of == "dev")).any():
            eligible = np.flatnonzero(own & (part_of == "train"))
            part_of[eligible[_held_out(corpus.document[corpus.samples[eligible]])]] = "dev"

    lines = corpus.with_enough_candidates(
        corpus.samples[part_of != "dev"], settings.candidates, skipped
    )
    near = corpus.addressee_in_window(lines, settings.context)
    skipped[f"address someone who is silent in the last {settings.context} lines"] += int(
        (~near).sum()
    )
    lines = lines[near]
    if not len(lines):
        raise InputError(f"there is no sample to train on. {describe_skipped(skipped)}")
    samples = {
        corpus.languages[i]: lines[corpus.language[lines] == i]
        for i in np.unique(corpus.language[lines])
    }
    evaluated = evaluation_set(
        corpus, corpus.samples[part_of == "dev"], None, settings.context, skipped
    )
    if unscored := sorted(
        set(samples) - {corpus.languages[i] for i in np.unique(corpus.language[evaluated.lines])}
    ):
        raise InputError(f"{unscored} have too few samples to hold any out; give some with --dev")
    counts = ", ".join(f"{name} {len(lines):,}" for name, lines in samples.items())
    say(f"Training samples: {counts}; dev: {len(evaluated.lines):,}. {describe_skipped(skipped)}")
    trained = {tuple(document.lines) for document in parts[0] + parts[1]}
    if repeated := sum(tuple(document.lines) in trained for document in parts[2]):
        say(f"Warning: {repeated:,} dev documents also occur in training, so scores will flatter")
    return corpus, samples, evaluated


def _held_out(documents: np.ndarray) -> np.ndarray:
    """Whole documents where there are many, the same for every seed; and else the last samples."""
    distinct = np.unique(documents)
    if len(distinct) >= 1 / _HELD_OUT:
        return np.isin(
            documents,
            np.random.default_rng(0).permutation(distinct)[: int(len(distinct) * _HELD_OUT)],
        )
    return np.arange(len(documents)) >= max(1, int(len(documents) * (1 - 2 * _HELD_OUT)))
