"""The intent model on utterances in three languages and three tasks."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from adversharing import intent, probe
from adversharing.data.utterances import Utterance, read_labelled
from adversharing.intent.report import features_of
from benchmarks.accuracy.records import ENCODER, Record, Runs, percent

# Nine conditions at the paper's sizes and with its SGD would take a day on two cores.
SMALLER_PAPER: dict[str, Any] = {
    "preset": "paper",
    "embedding_size": 64,
    "hidden_size": 48,
    "epochs": 8,
    "batch_size": 64,
    "optimizer": "adamw",
    "learning_rate": 0.006,
    "table_optimizer": "adagrad",
    "schedule": "linear",
}


def _file(data: Path, part: str) -> Path:
    return data / "utterances" / f"{part}.jsonl.gz"


def _run(data: Path, seed: int, **changes: Any) -> Record:
    model = intent.train(
        _file(data, "train"), dev=_file(data, "dev"), seed=seed, quiet=True, **changes
    )
    rows = read_labelled(_file(data, "test"), intent.Layout())
    scores = model.score(rows, model.examples(rows, quiet=True))
    own = [row for row in rows if row.task == "intent"]
    vectors = features_of(model, model.examples(own, quiet=True)).upper
    return {
        "macro": percent(scores.macro),
        "cells": {f"{c.language} {c.task}": percent(c.accuracy) for c in scores.cells},
        "calibration_error": round(scores.calibration_error, 3),
        "probe": percent(probe(vectors, [row.language for row in own]).accuracy),
    }


def _svm(data: Path) -> Record:
    cells: dict[str, dict[str, list[Utterance]]] = defaultdict(lambda: defaultdict(list))
    for part in ("train", "test"):
        for row in read_labelled(_file(data, part), intent.Layout()):
            cells[f"{row.language} {row.task}"][part].append(row)
    scores = {}
    for cell, rows in sorted(cells.items()):
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
        train, test = (([r.text for r in part], [r.label for r in part]) for part in rows.values())
        scores[cell] = (
            make_pipeline(make_union(words, characters), LinearSVC()).fit(*train).score(*test)
        )
    return {
        "macro": percent(np.mean(list(scores.values()))),
        "cells": {cell: percent(score) for cell, score in scores.items()},
    }


def defaults(data: Path, seed: int) -> Runs:
    run = partial(_run, data, seed)
    return {
        "default": run,
        "no adversary": partial(run, language_adversary=0),
        "nothing shared": partial(run, condition=1),
    } | ({} if seed else {"TF-IDF and an SVM per cell": partial(_svm, data)})


def pretrained(data: Path, seed: int) -> Runs:
    return {"pretrained encoder": partial(_run, data, seed, encoder=ENCODER, align="distributions")}


def paper(data: Path, seed: int) -> Runs:
    return {"paper preset": partial(_run, data, seed, preset="paper")}


def table_3(data: Path, seed: int) -> Runs:
    return {str(n): partial(_run, data, seed, condition=n, **SMALLER_PAPER) for n in range(1, 10)}
