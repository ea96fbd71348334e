"""Both trainers at sizes that take a second, on the demo's sample."""

import json
from pathlib import Path

from adversharing import chat, demo_data, intent

SAVED = Path(__file__).parents[1] / "saved_models"
LAYOUT = intent.Layout(label_columns=["topic", "act"])
COLUMNS = ["--label-column", "topic", "--label-column", "act"]
INTENT = {"embedding_size": 8, "hidden_size": 4, "epochs": 2, "batch_size": 32}
CHAT = {"embedding_size": 8, "hidden_size": 8, "epochs": 1, "transfer_epochs": 1, "batch_size": 16}
REQUEST = {
    "language": "en",
    "responder": "cy",
    "context": [
        {"speaker": "ann", "addressee": None, "text": "my wifi is slow"},
        {"speaker": "cy", "addressee": "ann", "text": "which card?"},
        {"speaker": "bob", "addressee": None, "text": "the printer is jammed"},
    ],
    "candidates": ["open the printer", "thanks", "try another card"],
}


def train_intent(source=demo_data.UTTERANCES, **changes):
    return intent.train(source, **{"layout": LAYOUT, "quiet": True} | INTENT | changes)


def train_chat(**changes):
    options = {"dev": demo_data.chats("dev", 3), "quiet": True} | CHAT | changes
    return chat.train(options.pop("chats", demo_data.chats("train", 10)), **options)


def as_options(settings):
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def arguments(kind, folder):
    """Of a command that trains in `folder`, with every kind of state that a resume must restore."""
    if kind == "intent":
        return [
            "intent",
            "train",
            demo_data.UTTERANCES,
            *COLUMNS,
            *as_options(INTENT | {"epochs": 4}),
        ]
    chats = json_lines(folder / "chats.jsonl", demo_data.chats("train", 20))
    return ["chat", "train", chats, "--method", "wgan", *as_options(CHAT | {"transfer_epochs": 2})]
