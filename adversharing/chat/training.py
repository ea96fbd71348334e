"""Trains a chat model by any of the paper's four methods."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adversharing import WassersteinCritic
from adversharing.chat.batches import Batcher
from adversharing.chat.corpus import Corpus
from adversharing.chat.report import write_chat_report
from adversharing.chat.scoring import EvaluationSet
from adversharing.chat.selector import ChatSelector, load
from adversharing.chat.settings import PRESETS, ChatSettings
from adversharing.chat.splits import read_splits
from adversharing.chat.stage import ChatStage
from adversharing.chat.vocabulary import Subwords, Vocabulary, Words
from adversharing.data.chats import ChatLayout, Chats
from adversharing.errors import InputError
from adversharing.models.chat import ChatArchitecture, build_model
from adversharing.models.embeddings import SparseTable
from adversharing.models.pretrained import download
from adversharing.training.loop import Run, seeded
from adversharing.training.options import RunContext, RunOptions, fingerprint, run_id
from adversharing.training.settings import from_preset
from adversharing.training.workers import Device


def train(
    chats: Chats,
    *,
    dev: Chats | None = None,
    extra: Chats | None = None,
    out: str | os.PathLike[str] | None = None,
    language: str | None = None,
    layout: ChatLayout = ChatLayout(),
    vectors: Sequence[str] = (),
    embedding: str | None = None,
    start: ChatSelector | str | os.PathLike[str] | None = None,
    preset: str = "default",
    resume: bool = False,
    overwrite: bool = False,
    trackers: Sequence[str] = (),
    device: Device = None,
    quiet: bool = False,
    **changes: Any,
) -> ChatSelector:
    """Returns the model with the best dev score, and saves it with a report if there is an `out`.

    Args:
        chats: Files, folders or records. A string may be `LANG=PATH`.
        dev: Chats that choose the best epoch. A language without any has some of its own held out.
        extra: More to train on and never to hold out, such as machine translations.
        out: The folder for the model.
        language: The language of documents that name none, or `auto` to detect it.
        layout: How to read the files.
        vectors: Word vector files, each `LANG=PATH` or a path to one with `en:word` prefixes.
        embedding: A Hugging Face model whose embedding table serves as the word vectors.
        start: A model to use in place of the first stage. Its architecture is kept.
        preset: `default` or `paper`.
        resume: Whether to go on with the interrupted run in `out`.
        overwrite: Whether to replace a model in `out`, once the new one is finished.
        trackers: Accelerate's names for where else to send metrics, such as `tensorboard`.
        device: By default a GPU if there is one.
        quiet: Whether to show nothing.
        **changes: Any of `ChatSettings`.

    Example:
        >>> from adversharing import chat, demo_data
        >>> chats = demo_data.chats("train", 4)
        >>> model = chat.train(chats, method="source-only", epochs=1, quiet=True)
        >>> model.languages
        ['en', 'ja']
    """
    if start is not None:
        start = start if isinstance(start, ChatSelector) else load(start, device="cpu")
        changes = start.settings.model_dump(include=set(ChatArchitecture.model_fields)) | changes
    settings = from_preset(PRESETS, preset, changes)
    options = RunOptions(
        None if out is None else Path(out), resume, overwrite, trackers, device, quiet
    )
    with options.started() as context:
        splits = read_splits(
            chats, extra, dev, layout.with_language(language), settings, context.say
        )
        files = [vectors] if isinstance(vectors, str) else vectors
        return _train(*splits, settings, context, files, embedding, start)


def _train(
    corpus: Corpus,
    samples: dict[str, np.ndarray],
    evaluated: EvaluationSet,
    settings: ChatSettings,
    context: RunContext,
    files: Sequence[str],
    embedding: str | None,
    start: ChatSelector | None,
) -> ChatSelector:
    sources, targets = _roles(settings, samples, corpus.languages, start is not None)
    with seeded(settings.seed, context.workers.device):
        if earlier := context.earlier_format_to_resume():
            interrupted = load(earlier, device="cpu")
            vocabulary, table = interrupted.vocabulary, interrupted.model.table
        else:
            vocabulary, table = _embeddings(corpus, settings, files, embedding, start)
        given = [
            fingerprint(start.model if start else None),
            fingerprint(table if files or embedding else None),
        ]
        model = build_model(table, settings)
        if start is not None:
            try:
                model.load_state_dict(start.saved().weights | {"table.weight": table.weight})
            except RuntimeError as error:
                raise InputError(
                    "the settings or the vectors do not fit the model to start from"
                ) from error
        batcher = Batcher(corpus, vocabulary, start.rarities if start else {}, settings.max_words)
        batcher.tell_of_cuts(context.say)
        # A language that has vectors and no text yet gives all its words the same rarity.
        untrained = (
            {name: {"": 1.0} for name in vocabulary.words} if isinstance(vocabulary, Words) else {}
        )
        selector = ChatSelector(model, vocabulary, untrained | batcher.overlaps.rarities, settings)

        def stage(name: str, languages: list[str], pacing: list[str], epochs: int) -> ChatStage:
            pace = max(len(samples[language]) for language in pacing)
            own = [samples[language] for language in languages]
            return ChatStage(
                name,
                selector,
                batcher,
                own,
                evaluated,
                pace=pace,
                epochs=epochs,
                criticise=name == "wgan",
            )

        stages = [] if start and targets else [stage("source", sources, sources, settings.epochs)]
        if targets:
            languages = targets if settings.method == "fine-tune" else sources + targets
            stages.append(stage(settings.method, languages, targets, settings.transfer_epochs))
        if targets and settings.method == "wgan":
            with seeded(settings.seed + 1, context.workers.device):
                model.critic = build_critic(settings, corpus.languages, sources)

        data = [corpus.texts, corpus.text.tobytes(), corpus.addressee.tobytes(), corpus.languages]
        identity = run_id(settings, [*data, evaluated.lines.tobytes(), *given])
        run = Run(model, selector, settings, context, identity)
        history = run.fit(stages)
    model.critic = None
    run.conclude(
        "Dev scores",
        lambda: selector.score(batcher, evaluated),
        lambda out, scores: write_chat_report(out, selector, batcher, evaluated, scores, history),
    )
    return selector


def _roles(
    settings: ChatSettings, samples: dict[str, np.ndarray], known: list[str], started: bool
) -> tuple[list[str], list[str]]:
    """The source languages, and the targets that are to be trained on."""
    sources, targets = list(dict.fromkeys(settings.sources)), list(dict.fromkeys(settings.targets))
    needs_source = not (started and settings.method == "fine-tune")
    others = [name for name in samples if name not in targets]
    if not sources and others and (needs_source or len(others) > 1):
        sources = [max(others, key=lambda name: len(samples[name]))]
    targets = targets or [name for name in samples if name not in sources]
    if both := [name for name in sources if name in targets]:
        raise InputError(f"{both} are both sources and targets; expected one or the other")
    if settings.method == "source-only":
        targets = []
    if missing := [name for name in sources * needs_source + targets if name not in samples]:
        raise InputError(f"there are no training samples in {missing}; the files hold {known}")
    if needs_source and not sources:
        raise InputError(f"all of {list(samples)} are targets; expected a source language too")
    return sources, targets


def _embeddings(
    corpus: Corpus,
    settings: ChatSettings,
    files: Sequence[str],
    embedding: str | None,
    start: ChatSelector | None,
) -> tuple[Vocabulary, SparseTable]:
    vocabulary: Vocabulary
    frozen = not settings.train_vectors
    if files and embedding:
        raise InputError("there are both vector files and an embedding model; give one of them")
    if (
        files
        and start is not None
        and not (isinstance(start.vocabulary, Words) and start.vectors_frozen)
    ):
        raise InputError("vectors can be swapped only into a model that was trained on frozen ones")
    if files:
        vocabulary, rows = Words.read(
            files, corpus.texts, corpus.text_languages, settings.spare_words
        )
    elif start is not None:
        vocabulary, rows = start.vocabulary, start.model.table.weight.detach().cpu()
        frozen &= start.vectors_frozen
        rows = rows if frozen else rows.clone()
    elif embedding:
        pretrained = download(embedding)
        vocabulary, rows = (
            Subwords(pretrained.tokenizer, len(pretrained.table), folds=False),
            pretrained.table,
        )
    else:
        vocabulary, frozen = Subwords.learn(corpus.texts, settings.vocabulary_size), False
        rows = torch.randn(len(vocabulary), settings.embedding_size) * 0.1
    return vocabulary, SparseTable(rows, frozen=frozen)


def build_critic(
    settings: ChatSettings, languages: list[str], sources: list[str]
) -> WassersteinCritic:
    return WassersteinCritic(
        2 * settings.hidden_size,
        languages,
        align="distributions",
        sources=sources,
        lipschitz=settings.lipschitz,
        weight=settings.critic_weight,
        bound=settings.critic_bound,
        hidden=settings.hidden_size,
        shared=False,
        critic_steps=settings.critic_steps,
    )
