"""`adversharing demo`."""

from adversharing.cli import common

_UNSEEN = [
    ("en", "Will it be cold tomorrow?"),
    ("en", "Please play my favourite album."),
    ("ja", "八時に起こしてください。"),
    ("ja", "昨日のカレーはおいしかった。"),
]
_CONTEXT = [
    {"speaker": "user1", "text": "my wifi is very slow"},
    {"speaker": "user2", "text": "the printer is jammed again"},
    {"speaker": "user3", "addressee": "user1", "text": "which wifi card is it?"},
    {"speaker": "user1", "addressee": "user3", "text": "an old usb card"},
    {"speaker": "user2", "text": "does anyone know this printer?"},
]
_CANDIDATES = ["the clock needs the right time zone", "plug the card into another usb port"]


def demo(device: common.Device = None) -> None:
    """Train both models on a small built-in sample, and show what they do."""
    from adversharing import chat, demo_data, intent
    from adversharing.training.console import Table, say

    say("Training the intent model on a model-written, model-labelled English and Japanese sample")
    layout = intent.Layout(label_columns=["topic", "act"])
    classifier = intent.train(
        demo_data.UTTERANCES, layout=layout, min_steps=150, min_count=1, device=device, quiet=True
    )
    classifier.evaluate(demo_data.UTTERANCES, layout).table("Accuracy on held-out rows").show()
    rows = [
        [text, *(str(classifier.predict(text, language, task).label) for task in ("topic", "act"))]
        for language, text in _UNSEEN
    ]
    Table("Predictions", ["text", "topic", "act"], rows).show()

    say("Training the chat model on model-written conversations")
    dev = demo_data.chats("dev", 10)
    selector = chat.train(
        demo_data.chats("train", 40),
        dev=dev,
        sources=["en"],
        epochs=5,
        transfer_epochs=5,
        device=device,
        quiet=True,
    )
    selector.evaluate(dev, quiet=True).table("Scores on the dev conversations").show()
    choice = selector.predict(_CONTEXT, "user3", _CANDIDATES, language="en")
    rows = [[line["speaker"], line.get("addressee", ""), line["text"]] for line in _CONTEXT]
    rows.append(["user3 (predicted)", choice.addressee or "", _CANDIDATES[choice.response]])
    Table("A prediction", ["speaker", "to", "text"], rows).show()
