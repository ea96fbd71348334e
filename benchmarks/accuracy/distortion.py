"""A simulated language: held-out English logs, whose word vectors are turned out of alignment."""

import functools
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import expm
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from adversharing import chat
from adversharing.data.chats import read_chats
from adversharing.portable.words import fold, split_words
from benchmarks.accuracy.chat import SMALLER_PAPER, scores_of
from benchmarks.accuracy.records import Record, Runs

STRENGTHS = (0.0, 0.5, 1.0, 1.5)
_WIDTH = 64


def _logs(data: Path, part: str) -> list[Path]:
    return sorted((data / "ubuntu-irc" / part).iterdir())


@functools.cache
def _word_vectors(data: Path) -> tuple[list[str], np.ndarray]:
    """Unit vectors, from the positive pointwise mutual information of words that share a line."""
    documents = read_chats(_logs(data, "train")[::4], chat.ChatLayout(), Counter())
    counter = CountVectorizer(analyzer=lambda text: split_words(fold(text)), min_df=5, binary=True)
    lines = counter.fit_transform(line.text for log in documents for line in log.lines)
    pairs = (lines.T @ lines).astype(float).tocoo()
    totals = np.asarray(pairs.sum(0))[0]
    pairs.data = np.log(pairs.data * totals.sum() / totals[pairs.row] / totals[pairs.col]).clip(0)
    vectors = TruncatedSVD(_WIDTH, random_state=0).fit_transform(pairs.tocsr())
    return list(counter.get_feature_names_out()), normalize(vectors - vectors.mean(0))


def _rotation(strength: float) -> np.ndarray:
    noise = np.random.default_rng(0).normal(size=(_WIDTH, _WIDTH))
    return expm(strength * (noise - noise.T) / np.sqrt(2 * _WIDTH))


def _train(data: Path, strength: float, **options: Any) -> chat.ChatSelector:
    (words, vectors), train, dev = _word_vectors(data), _logs(data, "train"), _logs(data, "dev")
    with tempfile.TemporaryDirectory() as folder:
        for language, table in (("en", vectors), ("xx", vectors @ _rotation(strength))):
            rows = (" ".join([w, *map(str, v.round(4))]) for w, v in zip(words, table, strict=True))
            Path(folder, language).write_text("\n".join(rows), "utf-8")
        return chat.train(
            {"en": train[::4], "xx": train[2::60]},
            dev={"en": dev[::2], "xx": dev[1::2]},
            vectors=[f"{language}={folder}/{language}" for language in ("en", "xx")],
            sources=["en"],
            quiet=True,
            **SMALLER_PAPER | options,
        )


def simulation(data: Path, seed: int) -> Runs:
    train = partial(_train, data, seed=seed)
    source = functools.cache(partial(train, 0, method="source-only", epochs=5))

    def run(method: str, strength: float) -> Record:
        model = train(strength, method=method, start=source(), transfer_epochs=8)
        vectors = _word_vectors(data)[1]
        cosine = (vectors * (vectors @ _rotation(strength))).sum(1).mean()
        return scores_of(model, {"xx": _logs(data, "test")}) | {"cosine": round(cosine, 2)}

    return {f"{m}: {s}": partial(run, m, s) for s in STRENGTHS for m in ("joint", "wgan")}
