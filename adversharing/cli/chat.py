"""`adversharing chat`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from adversharing.cli import common
from adversharing.data.chats import ChatLayout

app = Typer(no_args_is_help=True, help="Pick whom to address and what to say in a group chat.")

Paths = Annotated[
    list[str],
    Argument(
        metavar="PATH...",
        help="IRC logs, chat tables or corpus files, or folders; each may be LANG=PATH.",
    ),
]
Language = Annotated[
    str | None, Option(help="The language of documents that name none, or auto to detect it.")
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=COLUMN", help="A table's own name, as in speaker=user."),
]


@app.command()
def train(
    paths: Paths,
    out: common.Out,
    dev: Annotated[
        list[str] | None,
        Option(help="Chats that choose the best epoch. By default some are held out."),
    ] = None,
    extra: Annotated[
        list[str] | None,
        Option(help="More chats to train on and never to hold out, such as translations."),
    ] = None,
    language: Language = None,
    method: Annotated[
        str | None,
        Option(
            help="How the second stage brings in the small languages. joint (the default) "
            "trains on all languages together; fine-tune on the small ones alone; wgan is joint "
            "with a critic that makes the languages look alike; source-only skips the stage."
        ),
    ] = None,
    sources: Annotated[
        list[str] | None,
        Option("--source", help="A language for the first stage. By default the largest."),
    ] = None,
    targets: Annotated[
        list[str] | None,
        Option("--target", help="A language that the second stage adds. By default all others."),
    ] = None,
    start: Annotated[
        Path | None, Option(help="A saved model to use in place of the first stage.")
    ] = None,
    vectors: Annotated[
        list[str] | None, Option(help="Word vectors: LANG=FILE, or a FILE with en:word prefixes.")
    ] = None,
    embedding: Annotated[
        str | None, Option(help="A Hugging Face model whose embedding table to use.")
    ] = None,
    context: Annotated[int | None, Option(help="Lines of context; 15 by default.")] = None,
    seed: common.Seed = None,
    epochs: common.Epochs = None,
    preset: common.Preset = "default",
    changes: common.Changes = None,
    resume: common.Resume = False,
    overwrite: common.Overwrite = False,
    trackers: common.Trackers = None,
    device: common.Device = None,
    columns: Columns = None,
    encoding: common.Encoding = "utf-8",
) -> None:
    """Train a model, and keep the epoch that is best on the dev chats.

    With several languages there are two stages. The first trains on the source language, which has
    the most data. The second carries that model over to the other languages, as --method says.
    """
    from adversharing import chat

    named = {"method": method, "sources": sources, "targets": targets, "context": context}
    chat.train(
        paths,
        dev=dev or None,
        extra=extra or None,
        out=out,
        layout=ChatLayout(language, common.assignments(columns, "--column"), encoding),
        vectors=vectors or (),
        embedding=embedding,
        start=start,
        device=device,
        preset=preset,
        resume=resume,
        overwrite=overwrite,
        trackers=trackers or (),
        **common.settings_from(chat.ChatSettings, changes, seed=seed, epochs=epochs, **named),
    )


@app.command()
def evaluate(
    model: common.Model,
    paths: Paths,
    language: Language = None,
    candidates: Annotated[
        int | None,
        Option(help="How many replies to choose among. By default as the files fix, or 2."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Fixes the false candidates.")] = 0,
    as_json: common.AsJson = False,
    device: common.Device = None,
    columns: Columns = None,
    encoding: common.Encoding = "utf-8",
) -> None:
    """Show how often the addressee (ADR), the response (RES) and both (ADR-RES) are right."""
    from adversharing import chat

    layout = ChatLayout(language, common.assignments(columns, "--column"), encoding)
    scores = chat.load(model, device=device).evaluate(
        paths, candidates=candidates, seed=seed, layout=layout
    )
    if as_json:
        common.print_json_lines([scores.to_json()])
    else:
        scores.table().show()


@app.command()
def predict(
    model: common.Model,
    file: Annotated[
        Path, Argument(metavar="FILE", help="JSON Lines: responder, context and candidates.")
    ],
    language: Annotated[str | None, Option(help="The language of requests that name none.")] = None,
    device: common.Device = None,
    encoding: common.Encoding = "utf-8",
) -> None:
    """Print each request, in order, as JSON with its addressee and response."""
    from adversharing import chat

    common.print_json_lines(
        chat.load(model, device=device).predict_rows(file, language=language, encoding=encoding)
    )
