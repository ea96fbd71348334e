"""Small English and Japanese samples for the demo, all model-written and model-labelled."""

import json
import random
from pathlib import Path
from typing import Any

UTTERANCES = Path(__file__).with_name("utterances.csv")
"""A wide table with `partition`, `language`, `text`, and the tasks `topic` and `act`."""

_NICKS = [f"user{number}" for number in range(1, 7)]


def chats(partition: str, conversations: int) -> list[dict[str, Any]]:
    """Group chats for each language, each woven from two or three two-person threads."""
    lines = Path(__file__).with_name("threads.jsonl").read_text("utf-8").splitlines()
    threads = [thread for thread in map(json.loads, lines) if thread["partition"] == partition]
    rng, records = random.Random(0), []
    for language in ("en", "ja"):
        own = [thread["turns"] for thread in threads if thread["language"] == language]
        for conversation in range(conversations):
            chosen, nicks = rng.sample(own, min(3, len(own))), rng.sample(_NICKS, 6)
            order = [number for number, turns in enumerate(chosen) for _ in turns]
            rng.shuffle(order)
            for place, number in enumerate(order):
                turn = order[:place].count(number)
                records.append(
                    {
                        "conversation": conversation,
                        "language": language,
                        "speaker": nicks[2 * number + turn % 2],
                        "addressee": nicks[2 * number + 1 - turn % 2] if turn else None,
                        "text": chosen[number][turn],
                    }
                )
    return records
