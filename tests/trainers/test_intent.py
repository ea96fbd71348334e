import html
import json
import unicodedata

import numpy as np
import pytest
import torch

from adversharing import demo_data, intent
from adversharing.data.utterances import read_labelled
from adversharing.errors import InputError, TrainingError
from adversharing.intent.stage import IntentStage
from tests.trainers import tiny
from tests.trainers.tiny import LAYOUT, train_intent

TEXTS = ["Will it rain?", "", "play some music by my favourite band please", "明日は晴れ？"]


def rows(labels, language="en", task="t"):
    return [
        {"text": f"{label} {i}", "label": label, "language": language, "task": task}
        for label in labels
        for i in range(12)
    ]


def test_it_learns_the_sample():
    model = intent.train(demo_data.UTTERANCES, layout=LAYOUT, min_steps=100, quiet=True)
    assert model.evaluate(demo_data.UTTERANCES, LAYOUT).macro > 0.7


VARIANTS = [
    {},
    {"preset": "paper"},
    {"preset": "paper", "condition": 1},
    {"private": True, "temperature": 2, "task_adversary": 1, "objective": "cdan+coral"},
    {"precision": "bf16"},
    {"encoder": True},
]


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_a_saved_model_predicts_as_it_scored_and_exports(tmp_path, request, changes):
    if "encoder" in changes:
        changes = {"encoder": request.getfixturevalue("tiny_encoder")}
    model, loaded = train_intent(out=tmp_path, **changes), intent.load(tmp_path, device="cpu")
    assert (
        loaded.evaluate(demo_data.UTTERANCES, LAYOUT).cells
        == model.evaluate(demo_data.UTTERANCES, LAYOUT).cells
    )
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors", ".html"}

    predicted = loaded.predict(TEXTS, "ja", "topic")
    for text, (label, chance) in zip(TEXTS, predicted, strict=True):
        assert loaded.predict(text, "ja", "topic") == (label, pytest.approx(chance, abs=1e-5))
    asked = [
        {"text": t, "language": "ja", "task": "topic", "label": p.label}
        for t, p in zip(TEXTS, predicted, strict=True)
        if t
    ]
    assert loaded.evaluate(asked).macro == 1

    cell = intent.CellModel(loaded, "ja", "topic")
    program = cell.export()
    assert not any("adversar" in name for name in program.state_dict)
    chances = program.module()(*cell.inputs(TEXTS)).softmax(1).amax(1)
    assert chances.tolist() == pytest.approx([p.probability for p in predicted], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_onnx_at_other_batch_sizes_and_lengths(tmp_path, preset):
    onnxruntime, model = pytest.importorskip("onnxruntime"), train_intent(preset=preset)
    model.model.cpu()
    cell = intent.CellModel(model, "en", "act")
    cell.export_onnx(tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for texts in (TEXTS, ["hi"]):
        inputs = cell.inputs(texts)
        (logits,) = session.run(
            None, {name: tensor.numpy() for name, tensor in inputs._asdict().items()}
        )
        torch.testing.assert_close(torch.tensor(logits), cell(*inputs))


def test_a_seed_repeats_exactly_and_leaves_the_caller_s_random_state():
    state = torch.get_rng_state()
    first, again, other = (train_intent(seed=seed).model.state_dict() for seed in (1, 1, 2))
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(first["table.weight"], other["table.weight"])
    assert torch.equal(torch.get_rng_state(), state)


def test_widths_and_accents_predict_alike():
    model = train_intent()
    assert len(set(model.predict(["ｱﾗｰﾑをセット？", "アラームをセット?"], "ja", "act"))) == 1
    assert (
        len(
            {
                model.predict(unicodedata.normalize(form, "café music"), "en", "act")
                for form in ("NFC", "NFD")
            }
        )
        == 1
    )


def test_one_language_and_one_task_need_no_names():
    records = [{"text": row["text"], "label": row["label"]} for row in rows(["yes", "no"])]
    assert intent.train(records, min_steps=40, quiet=True).predict("no 3").label == "no"


def test_under_the_paper_s_preset_unlabelled_rows_feed_the_adversary():
    blank = [{"text": f"ja {i}", "language": "de"} for i in range(20)]
    model = train_intent(rows("ab"), layout=intent.Layout(), unlabelled=blank, preset="paper")
    assert model.model.grid.column_adversaries["t"].domains.names == ["de", "en"]
    with pytest.raises(InputError, match=r"unknown language 'fr'; the model knows \['de', 'en'\]"):
        model.predict("ja", "fr")


def test_temperature_evens_the_cells_out():
    records = rows("abcdefghi") + rows("a", "de")
    model = train_intent(records, layout=intent.Layout(), temperature=2)
    examples = model.examples(read_labelled(records, intent.Layout()))
    drawn = np.concatenate(
        IntentStage(model, examples, [], examples).plan(np.random.default_rng(0))
    )
    assert np.mean(drawn >= 108) == pytest.approx(1 / 4, abs=0.04)


def test_an_unseen_label_counts_as_wrong_and_is_reported():
    (cell,) = train_intent(rows("ab"), layout=intent.Layout()).evaluate(rows("c")).cells
    assert (cell.accuracy, cell.unseen_labels) == (0, {"c": 12})


def test_users_text_stays_text(tmp_path, capsys):
    hostile = "<script>[/bold]{{7*7}}\x1b[2J"
    records = rows([hostile, "b"], hostile, hostile) + rows([hostile, "b"], "de", hostile)
    train_intent(
        records, dev=records, layout=intent.Layout(), out=tmp_path, quiet=False, max_tokens=3
    )
    page, (shown, said) = (tmp_path / "report.html").read_text(), capsys.readouterr()
    assert "<script" not in page
    assert html.escape(hostile) in page
    assert all(part in page for part in ("probe", "Learning curves", "by language", "by label"))
    assert "\x1b" not in shown + said
    assert "[/bold]" in shown
    assert "48 dev rows also occur in training" in said
    assert "24 of 48 texts are cut to 3 tokens" in said


def test_nan_stops_the_run_and_keeps_the_best_model(tmp_path, monkeypatch):
    def failing(loss):
        (loss * (torch.nan if (tmp_path / "config.json").exists() else 1)).backward()

    monkeypatch.setattr("adversharing.training.loop.backward", failing)
    with pytest.raises(TrainingError, match=r"became nan .* epoch 2.*best model so far is in"):
        train_intent(out=tmp_path)
    assert 0 < intent.load(tmp_path).predict("hello", "en", "act").probability < 1


def test_metrics_reach_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train_intent(out=tmp_path, trackers=["tensorboard"])
    assert len(events.EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("dev/score")) == 2


@pytest.mark.parametrize(
    ("column", "typed"), [("language", "EN"), ("label", "B"), ("task", "ｔ"), ("label", "a.")]
)
def test_one_name_typed_two_ways_is_refused(column, typed):
    records = [*rows("ab"), rows("a")[0] | {column: typed}]
    with pytest.raises(InputError, match=f"row 25: the {column}s '.*' and '{typed}' look like one"):
        intent.train(records, dev=rows("a"), quiet=True)


def test_a_label_s_accents_are_composed():
    model = train_intent(rows(["é", "e\u0301", "b"]), layout=intent.Layout())
    assert model.labels == {"t": ["b", "é"]}


def test_too_many_labels_are_refused():
    records = [{"text": "a", "label": i} for i in range(10_001)]
    with pytest.raises(InputError, match="row 10001: there are over 10,000 labels"):
        intent.train(records, dev=records[:1], quiet=True)


def test_the_commands(tmp_path, command):
    out = tmp_path / "model"
    status, shown, _ = command(*tiny.arguments("intent", tmp_path), "--out", out)
    assert (status, "macro" in shown) == (0, True)
    scores = json.loads(
        command("intent", "evaluate", out, demo_data.UTTERANCES, *tiny.COLUMNS, "--json")[1]
    )
    assert scores["macro"]["accuracy"] == pytest.approx(
        sum(cell["accuracy"] for cell in scores["cells"]) / 4
    )

    asked = [
        {
            "id": i,
            "text": TEXTS[i % 4],
            "language": ["en", "ja"][i % 2],
            "task": ["act", "topic"][i % 3 > 0],
        }
        for i in range(5000)
    ]
    lines = command("intent", "predict", out, tiny.json_lines(tmp_path / "a.jsonl", asked))[
        1
    ].splitlines()
    assert [json.loads(line)["id"] for line in lines] == list(range(5000))
    assert (
        json.loads(lines[-1])["prediction"]
        == intent.load(out).predict(TEXTS[3], "ja", "topic").label
    )

    for record, cause in (
        ({"text": ["a"]}, "'text' holds a list"),
        ({"task": "x"}, "unknown task 'x'"),
    ):
        path = tiny.json_lines(tmp_path / "b.jsonl", [asked[0], asked[0] | record])
        assert command("intent", "predict", out, path)[0].startswith(
            f"error: {path}, row 2: {cause}"
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "hiden_size=3"], "unknown setting 'hiden_size'"),
        (["--set", "objective=dann"], "objective"),
        (["--epochs", "0"], "the setting epochs is 0"),
        (["--preset", "big"], "unknown preset"),
        (["--condition", "10"], "expected 1 to 9"),
        (["--dev", "missing.csv"], "missing.csv: No such file"),
        (["--encoding", "nonsense"], "unknown encoding"),
        (["--track", "nonsense"], "nonsense"),
        (["--device", "cuda:99"], "the device 'cuda:99' cannot be used"),
    ],
)
def test_bad_options_get_one_line(tmp_path, command, options, cause):
    status, *_ = command(*tiny.arguments("intent", tmp_path), "--out", tmp_path / "model", *options)
    assert status.startswith("error: ")
    assert cause in status
    assert "\n" not in status
