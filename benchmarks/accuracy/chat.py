"""The chat model on Ubuntu's IRC logs, and on chats in three smaller languages."""

import functools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from adversharing import chat
from adversharing.data.tables import read_table
from benchmarks.accuracy.records import ENCODER, Record, Runs, percent

# Table 2 is 13 trainings for each seed, so it has a smaller model and a quarter of the English.
SMALLER_PAPER: dict[str, Any] = {"preset": "paper", "hidden_size": 64, "run_length": 4}
TARGETS = {"pt": 8, "ru": 8, "ja": 3, "pt ru ja": 3}  # and their epochs of transfer
Transfer = Callable[[str, str], Record]
"""Trains by a method for some targets, and scores the result."""


def _chats(data: Path, part: str, languages: list[str], every: int = 1) -> dict[str, Any]:
    rows = [row.values for row in read_table(data / "chats" / f"{part}.jsonl.gz", ["text"])]
    others = {name: [row for row in rows if row["language"] == name] for name in languages}
    return {"en": sorted((data / "ubuntu-irc" / part).iterdir())[::every]} | others


def scores_of(model: chat.ChatSelector, test: dict[str, Any]) -> Record:
    return {
        f"{count} candidates": {
            cell.language: {"samples": cell.samples}
            | {system: [*map(percent, scores)] for system, scores in cell.systems.items()}
            for cell in model.evaluate(test, candidates=count, quiet=True).cells
        }
        for count in (2, 10)
    }


def english(data: Path, seed: int) -> Runs:
    def run(**changes: Any) -> Record:
        train, dev, test = (_chats(data, part, []) for part in ("train", "dev", "test"))
        return scores_of(chat.train(train, dev=dev, seed=seed, quiet=True, **changes), test)

    return {
        "default": run,
        "paper preset": partial(run, preset="paper", embedding=ENCODER, epochs=3),
    }


def _transfers(data: Path, seed: int, settings: dict[str, Any], **first_stage: Any) -> Transfer:
    """All of the result's runs start from one model, which is trained on English."""

    def train(targets: str, **changes: Any) -> chat.ChatSelector:
        rows, dev = (_chats(data, part, targets.split(), every=4) for part in ("train", "dev"))
        options = settings | changes
        return chat.train(rows, dev=dev, sources=["en"], seed=seed, quiet=True, **options)

    source = functools.cache(partial(train, "pt ru ja", method="source-only", **first_stage))

    def run(method: str, targets: str) -> Record:
        model = source()
        if method != "source-only":
            model = train(targets, method=method, start=model, transfer_epochs=TARGETS[targets])
        return scores_of(model, _chats(data, "test", targets.split()))

    return run


def table_2(data: Path, seed: int) -> Runs:
    run = _transfers(data, seed, SMALLER_PAPER, embedding=ENCODER, epochs=5)
    return {"source-only: pt ru ja": partial(run, "source-only", "pt ru ja")} | {
        f"{method}: {targets}": partial(run, method, targets)
        for targets in TARGETS
        for method in ("fine-tune", "joint", "wgan")
    }


def default_transfer(data: Path, seed: int) -> Runs:
    run = _transfers(data, seed, {})
    return {method: partial(run, method, "pt ru ja") for method in ("joint", "wgan")}
