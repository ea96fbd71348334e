"""Made-up utterances and chats, whose words repeat and whose lengths spread as real ones do."""

import csv
import functools
import json
import string
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed import shapes

Records = list[dict[str, Any]]
_SPEAKERS, _CONVERSATION = 7, 500  # lines


@functools.cache
def _spellings() -> np.ndarray:
    rng, letters = np.random.default_rng(0), list(string.ascii_lowercase)
    return np.array(["".join(rng.choice(letters, 2 + len(str(n)))) for n in range(50_000)])


def _texts(rng: np.random.Generator, count: int, fit: tuple[float, float]) -> list[str]:
    sizes = shapes.lengths(rng, count, fit)
    words = _spellings()[shapes.words(rng, sizes.sum(), len(_spellings()))]
    return [" ".join(text) for text in np.split(words, sizes.cumsum()[:-1])]


def utterances(rng: np.random.Generator, count: int) -> Records:
    return [
        {
            "text": text,
            "language": ("en", "de", "fi")[i % 3],
            "task": ("act", "topic")[i % 2],
            "label": str(rng.integers(20)),
        }
        for i, text in enumerate(_texts(rng, count, shapes.UTTERANCES))
    ]


def chat_lines(rng: np.random.Generator, count: int) -> Records:
    """Every other line has an addressee."""
    return [
        {
            "conversation": i // _CONVERSATION,
            "speaker": f"user{rng.integers(_SPEAKERS)}",
            "addressee": f"user{rng.integers(_SPEAKERS)}" if i % 2 else None,
            "text": text,
        }
        for i, text in enumerate(_texts(rng, count, shapes.IRC_LINES))
    ]


def requests(rng: np.random.Generator, count: int, candidates: int) -> Records:
    """No two share a line."""
    lines, offered = chat_lines(rng, 15 * count), _texts(rng, candidates * count, shapes.IRC_LINES)
    return [
        {"context": lines[i::count], "responder": "user0", "candidates": offered[i::count]}
        for i in range(count)
    ]


def write(path: Path, records: Records) -> Path:
    """As CSV or JSON Lines, by the suffix."""
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([records[0], *(record.values() for record in records)])
        else:
            file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def write_log(path: Path, lines: Records) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for line in lines:
            to = f"{line['addressee']}: " if line["addressee"] else ""
            file.write(f"[10:01] <{line['speaker']}> {to}{line['text']}\n")
    return path
