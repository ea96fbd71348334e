"""The rest of what users call, at a usual size and at ten times that. There is no baseline."""

import csv
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import adversharing as ash
from adversharing import intent, samples
from adversharing.chat.samples import Corpus
from adversharing.data.chats import ChatLayout, read_chats
from adversharing.data.utterances import read_labelled
from benchmarks.speed import shapes
from benchmarks.speed.harness import OURS, Case, Setup, Work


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


def _python(*arguments: str | Path) -> Work:
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def _files(folder: Path, count: int) -> Iterator[Case]:
    layout = intent.Layout(label_columns=["topic"])
    sample = read_labelled(samples.UTTERANCES, layout)
    rows = [(f"{sample[i % len(sample)].text} {i}", "en", "a") for i in range(count)]
    header, table, lines, log = (
        ("text", "language", "topic"),
        *(folder / n for n in ("a.csv", "a.jsonl", "a.log")),
    )
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    lines.write_text(
        "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    )
    log.write_text(
        "".join(f"[10:01] <n{i % 9}> n{i % 7}: {row[0]}\n" for i, row in enumerate(rows)), "utf-8"
    )
    size = f"{count:,} rows"
    yield _case("reading CSV", size, partial(read_labelled, table, layout))
    yield _case("reading JSON Lines", size, partial(read_labelled, lines, layout))
    yield _case(
        "reading an IRC log",
        size,
        lambda: Corpus(read_chats(log, ChatLayout(), Counter()), Counter()),
    )
    yield _case(
        "intent predict",
        size,
        _python("-m", "adversharing", "intent", "predict", folder / "model", table),
    )


def cases(setup: Setup) -> Iterator[Case]:
    for count in (2, 10, 50):
        yield _grid(setup, count)
    if setup.quick:
        return
    for count in (1000, 10_000):
        work = partial(ash.probe, torch.randn(count, 64), torch.arange(count) % 3)
        yield _case("probe", f"{count:,} samples", work)
    for module in ("torch", "adversharing"):
        yield _case("import", module, _python("-c", f"import {module}"))
    with tempfile.TemporaryDirectory() as folder:
        layout = intent.Layout(label_columns=["topic"])
        intent.train(samples.UTTERANCES, layout=layout, epochs=1, quiet=True).save(
            Path(folder, "model")
        )
        for count in (5000, 50_000):
            yield from _files(Path(folder), count)
