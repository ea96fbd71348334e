"""The trainers' own steps under their default settings, from making a batch to the update."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adversharing import chat, intent
from adversharing.chat.batches import Batcher
from adversharing.chat.corpus import Corpus
from adversharing.chat.scoring import evaluation_set
from adversharing.chat.stage import ChatStage
from adversharing.data.chats import read_chats
from adversharing.data.utterances import read_labelled
from adversharing.intent.stage import IntentStage
from adversharing.training.loop import backward
from adversharing.training.optimization import Optimization
from benchmarks.speed import files, plain
from benchmarks.speed.harness import OURS, Case, Setup
from benchmarks.speed.plain_blocks import in_plain_pytorch
from benchmarks.speed.steps import BATCHES

_ONE_EPOCH: dict[str, Any] = {"epochs": 1, "quiet": True}


def _case(
    work: str, shape: str, owner: Any, stage_of: Callable[[Any], Any], twins: dict[str, nn.Module]
) -> Case:
    """`owner` holds the model and its settings. Contenders agree on the loss, with dropout off."""
    contenders, results = {}, {}
    for name, model in ({OURS: owner.model} | twins).items():
        own = copy.copy(owner)
        own.model = model.train()
        stage = stage_of(own)
        optimization = Optimization(stage.parameter_groups(), owner.settings, 10**9)
        batches = stage.plan(np.random.default_rng(0))[:BATCHES]
        contenders[name] = partial(_steps, stage, model, batches, optimization)
        dropouts = [module for module in model.modules() if isinstance(module, nn.Dropout)]
        nn.ModuleList(dropouts).eval()
        results[name] = contenders[name]()
        model.train()
    return Case(work, f"{BATCHES} steps of {shape}", dict(contenders), dict(results))


def _steps(
    stage: Any, model: nn.Module, batches: list[Any], optimization: Optimization
) -> list[Tensor]:
    """Returns the last step's loss and its gradient's norm."""
    for batch in batches:
        read_metrics = stage.compute_gradients(model, batch, np.random.default_rng(0), backward)
        found = optimization.step(0, 0), read_metrics()["train/loss"][0]
    return [*torch.tensor(found)]


def _intent(setup: Setup, size: int) -> Case:
    records = files.utterances(setup.rng, 1000)
    classifier = intent.train(records, batch_size=size, device=setup.device, **_ONE_EPOCH)
    rows = read_labelled(records, intent.Layout())
    examples = classifier.examples(rows, quiet=True)
    twins = {
        name: in_plain_pytorch(classifier.model, not setup.quick, bilstm)
        for name, bilstm in plain.BILSTMS.items()
    }
    stage_of = partial(IntentStage, train=examples, dev_rows=rows, dev=examples)
    return _case("default intent step", str(size), classifier, stage_of, twins)


def _chat(setup: Setup, size: int) -> Case:
    lines = files.chat_lines(setup.rng, 2000)
    selector = chat.train(lines, batch_size=size, device=setup.device, **_ONE_EPOCH)
    corpus, settings = (
        Corpus(read_chats(lines, chat.ChatLayout(), Counter()), Counter()),
        selector.settings,
    )
    batcher = Batcher(corpus, selector.vocabulary, selector.rarities, settings.max_words)
    dev = evaluation_set(corpus, corpus.samples, 2, settings.context, Counter())
    samples = dev.lines[corpus.windows(dev.lines, settings.context).target > 0]

    def stage_of(own: chat.ChatSelector) -> ChatStage:
        return ChatStage("", own, batcher, [samples], dev, pace=size * BATCHES, epochs=1)

    twins = {"packed nn.GRU": in_plain_pytorch(selector.model)}
    return _case("default chat step", str(size), selector, stage_of, twins)


def cases(setup: Setup) -> Iterator[Case]:
    for make in (_intent, _chat):
        for size in (64,) if setup.quick else (64, 200):
            yield make(setup, size)
