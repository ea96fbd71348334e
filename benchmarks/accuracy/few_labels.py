"""The intent model on languages that have few labels or none."""

from functools import partial
from pathlib import Path
from typing import Any

from adversharing import intent
from adversharing.data.tables import read_table
from adversharing.intent.settings import WITH_BOTH
from benchmarks.accuracy.records import ENCODER, Record, Runs, percent


def _scores(model: intent.IntentClassifier, test: Any) -> Record:
    cells = model.evaluate(test, quiet=True).cells
    return {"cells": {cell.language: percent(cell.accuracy) for cell in cells}}


def _run(data: Path, seed: int, labelled: list[str], use_unlabelled: bool) -> Record:
    def file(name: str) -> Path:
        return data / "xsid" / f"{name}.jsonl.gz"

    unlabelled = file("unlabelled") if use_unlabelled else None
    model = intent.train([*map(file, labelled)], unlabelled=unlabelled, seed=seed, quiet=True)
    return _scores(model, file("test"))


def xsid(data: Path, seed: int) -> Runs:
    run = partial(_run, data, seed)
    return {
        "English alone": partial(run, ["train"], False),
        "with unlabelled rows": partial(run, ["train"], True),
        "with 50 labels each": partial(run, ["train", "few"], False),
        "with both": partial(run, ["train", "few"], True),
    }


def pretrained(data: Path, seed: int) -> Runs:
    """MASSIVE's intents on a pretrained encoder, with labels in English only."""

    def rows(part: str, *languages: str) -> list[dict[str, Any]]:
        table = (row.values for row in read_table(data / f"utterances/{part}.jsonl.gz", ["text"]))
        return [
            dict(row) for row in table if row["task"] == "intent" and row["language"] in languages
        ]

    def run(use_unlabelled: bool, **changes: Any) -> Record:
        others = [row | {"label": None} for row in rows("train", "de", "ja")]
        model = intent.train(
            rows("train", "en"),
            dev=rows("dev", "en"),
            unlabelled=others if use_unlabelled else None,
            encoder=ENCODER,
            seed=seed,
            quiet=True,
            **changes,
        )
        return _scores(model, rows("test", "en", "de", "ja"))

    alike = {name: WITH_BOTH[name] for name in ("word_dropout", "min_steps")}
    return {
        "English alone": partial(run, False),
        "English alone, with the same noise and steps": partial(run, False, **alike),
        "with unlabelled rows": partial(run, True),
    }
