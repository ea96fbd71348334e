"""The rest of what users call from Python, at a usual size and at ten times that. No baseline."""

import contextlib
import io
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import adversharing as ash
from adversharing import chat, intent
from adversharing.chat.corpus import Corpus
from adversharing.data.chats import ChatLayout, read_chats
from adversharing.data.utterances import read_labelled
from benchmarks.speed import files, shapes
from benchmarks.speed.harness import OURS, Case, Setup, gradients
from benchmarks.speed.timing import Work


def _case(work: str, shape: str, function: Work) -> Case:
    return Case(work, shape, {OURS: function}, {OURS: []})


def _grid(setup: Setup, count: int) -> Case:
    names, batch = [str(number) for number in range(count)], 256
    grid = ash.SharedEncoderGrid(
        {name: ash.BiLSTM(128, 64) for name in names},
        {"task": ash.AttentionSum(128)},
        column_adversaries={"task": ash.DomainAdversary(128, names)},
    ).to(setup.device)
    mask = shapes.mask_of(shapes.lengths(setup.rng, batch, shapes.UTTERANCES), setup.device)
    x, row = shapes.Shape(mask, 128).features(), torch.randint(count, (batch,))

    def work() -> None:
        out = grid(x, row, "task", mask)
        torch.autograd.grad(
            out.loss + out.features.sum(), [x, *grid.parameters()], allow_unused=True
        )

    return _case("grid of BiLSTMs, 256 utterances", f"{count} rows", work)


def _long(setup: Setup, time: int) -> Case:
    encoder, pool = ash.BiLSTM(128, 64).to(setup.device), ash.AttentionSum(128).to(setup.device)
    mask = shapes.mask_of(np.linspace(time, time // 10, 16, dtype=int), setup.device)
    x = shapes.Shape(mask, 128).features()
    inputs, upstream = [x, *encoder.parameters(), *pool.parameters()], torch.randn_like(x[:, 0])
    work = gradients(lambda: pool(encoder(x, mask), mask), inputs, upstream)
    return _case("BiLSTM and AttentionSum, 16 rows", f"{time:,} steps", work)


def _readers(setup: Setup, folder: Path, count: int) -> Iterator[Case]:
    size, rows = f"{count:,} rows", files.utterances(setup.rng, count)
    for name, path in (("CSV", "a.csv"), ("JSON Lines", "a.jsonl")):
        table = files.write(folder / path, rows)
        yield _case(f"reading {name}", size, partial(read_labelled, table, intent.Layout()))
    log = files.write_log(folder / "a.log", files.chat_lines(setup.rng, count))
    yield _case(
        "reading an IRC log",
        size,
        lambda: Corpus(read_chats(log, ChatLayout(), Counter()), Counter()),
    )


def _predictions(setup: Setup) -> Iterator[Case]:
    rows = files.utterances(setup.rng, 1000)
    classifier, texts = intent.train(rows, epochs=1, quiet=True), [row["text"] for row in rows]
    for count in (1, 100, 1000):
        work: Work = partial(classifier.predict, texts[:count], "en", "act")
        yield _case("the default intent model's predict", f"{count:,} at once", work)
    selector = chat.train(files.chat_lines(setup.rng, 1000), epochs=1, quiet=True)
    for count in (2, 20, 200):
        (request,) = files.requests(setup.rng, 1, count)
        with contextlib.redirect_stderr(io.StringIO()):  # Each call tells of the texts that it cut.
            work = partial(selector.predict, **request)
            yield _case("the default chat model's predict", f"{count} candidates", work)


def cases(setup: Setup) -> Iterator[Case]:
    for count in (2, 10, 50):
        yield _grid(setup, count)
    if setup.quick:
        return
    for time in (200, 2000):
        yield _long(setup, time)
    for count in (1000, 10_000):
        work = partial(ash.probe, torch.randn(count, 64), torch.arange(count) % 3)
        yield _case("probe", f"{count:,} samples", work)
    yield from _predictions(setup)
    with tempfile.TemporaryDirectory() as folder:
        for count in (5000, 50_000):
            yield from _readers(setup, Path(folder), count)
