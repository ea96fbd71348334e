"""`adversharing intent`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from adversharing.cli import common
from adversharing.data.utterances import Layout

app = Typer(no_args_is_help=True, help="Classify utterances in several languages and tasks.")

Files = Annotated[
    list[Path], Argument(metavar="FILE...", help="JSON Lines, CSV, TSV, Parquet or xlsx.")
]
TextColumn = Annotated[str | None, Option(help="By default text, utt or utterance.")]
LanguageColumn = Annotated[str | None, Option(help="By default language, locale or lang.")]
TaskColumn = Annotated[str | None, Option(help="By default task.")]
LabelColumns = Annotated[
    list[str] | None,
    Option("--label-column", help="By default label or intent. Repeat it for a column per task."),
]
Language = Annotated[str | None, Option(help="The language of rows that name none.")]
Task = Annotated[str | None, Option(help="The task of rows that name none.")]


@app.command()
def train(
    files: Files,
    out: common.Out,
    dev: Annotated[
        list[Path] | None,
        Option(help="Rows to score and calibrate on. By default some are held out."),
    ] = None,
    unlabelled: Annotated[
        list[Path] | None, Option(help="Rows without labels, such as those of a new language.")
    ] = None,
    encoder: Annotated[
        str | None, Option(help="A Hugging Face text encoder, by name or folder.")
    ] = None,
    start: Annotated[Path | None, Option(help="A saved model to train on from.")] = None,
    seed: common.Seed = None,
    epochs: common.Epochs = None,
    preset: common.Preset = "default",
    condition: Annotated[
        int | None, Option(help="A row of the paper's Table 3, from 1 to 9.")
    ] = None,
    changes: common.Changes = None,
    resume: common.Resume = False,
    overwrite: common.Overwrite = False,
    trackers: common.Trackers = None,
    device: common.Device = None,
    text_column: TextColumn = None,
    language_column: LanguageColumn = None,
    task_column: TaskColumn = None,
    label_columns: LabelColumns = None,
    language: Language = None,
    task: Task = None,
    encoding: common.Encoding = "utf-8",
) -> None:
    """Train a model, and save it with a report."""
    from adversharing import intent

    intent.train(
        files,
        dev=dev or None,
        unlabelled=unlabelled or None,
        out=out,
        layout=Layout(
            text_column, language_column, task_column, label_columns or (), language, task, encoding
        ),
        encoder=encoder,
        start=start,
        device=device,
        preset=preset,
        condition=condition,
        resume=resume,
        overwrite=overwrite,
        trackers=trackers or (),
        **common.settings_from(intent.IntentSettings, changes, seed=seed, epochs=epochs),
    )


@app.command()
def evaluate(
    model: common.Model,
    files: Files,
    as_json: common.AsJson = False,
    partition: Annotated[
        str, Option(help="Which rows to score, in a file that has partitions.")
    ] = "test",
    device: common.Device = None,
    text_column: TextColumn = None,
    language_column: LanguageColumn = None,
    task_column: TaskColumn = None,
    label_columns: LabelColumns = None,
    language: Language = None,
    task: Task = None,
    encoding: common.Encoding = "utf-8",
) -> None:
    """Show the accuracy in each language and task, each label's F1, and common confusions."""
    from adversharing import intent

    layout = Layout(
        text_column, language_column, task_column, label_columns or (), language, task, encoding
    )
    scores = intent.load(model, device=device).evaluate(files, layout, partition=partition)
    if as_json:
        common.print_json_lines([scores.to_json()])
    else:
        for table in (*scores.details(), scores.table()):
            table.show()


@app.command()
def predict(
    model: common.Model,
    file: Annotated[
        Path, Argument(metavar="FILE", help="Rows with a text; labels are not needed.")
    ],
    top: Annotated[int | None, Option(help="Also list this many likeliest labels.")] = None,
    threshold: Annotated[float, Option(help="Predict null under this probability.")] = 0.0,
    device: common.Device = None,
    text_column: TextColumn = None,
    language_column: LanguageColumn = None,
    task_column: TaskColumn = None,
    language: Language = None,
    task: Task = None,
    encoding: common.Encoding = "utf-8",
) -> None:
    """Print each row, in order, as JSON with its prediction."""
    from adversharing import intent

    layout = Layout(text_column, language_column, task_column, (), language, task, encoding)
    classifier = intent.load(model, device=device)
    common.print_json_lines(classifier.predict_rows(file, layout, top=top, threshold=threshold))


@app.command()
def export(
    model: common.Model, out: Annotated[Path, Option(help="A new or empty folder.")]
) -> None:
    """Write a folder that serves the model with ONNX Runtime, without torch."""
    from adversharing import intent

    intent.export(intent.load(model, device="cpu"), out)
