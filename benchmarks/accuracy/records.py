"""The file of finished runs, one JSON object on each line. Scores are percentages."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

RECORDS = Path(__file__).parents[1] / "results" / "accuracy.jsonl"
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
Record = dict[str, Any]
Runs = dict[str, Callable[[], Record]]


def read_records(path: Path = RECORDS) -> list[Record]:
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def percent(share: float) -> float:
    return round(100 * float(share), 2)
