"""The intent model on xSID, where Danish, German and Italian have few labels or none."""

from functools import partial
from pathlib import Path

from adversharing import intent
from benchmarks.accuracy.records import Record, Runs, percent


def _run(data: Path, seed: int, labelled: list[str], use_unlabelled: bool) -> Record:
    def file(name: str) -> Path:
        return data / "xsid" / f"{name}.jsonl.gz"

    unlabelled = file("unlabelled") if use_unlabelled else None
    model = intent.train([*map(file, labelled)], unlabelled=unlabelled, seed=seed, quiet=True)
    cells = model.evaluate(file("test"), quiet=True).cells
    return {"cells": {cell.language: percent(cell.accuracy) for cell in cells}}


def xsid(data: Path, seed: int) -> Runs:
    run = partial(_run, data, seed)
    return {
        "English alone": partial(run, ["train"], False),
        "with unlabelled rows": partial(run, ["train"], True),
        "with 50 labels each": partial(run, ["train", "few"], False),
        "with both": partial(run, ["train", "few"], True),
    }
