"""What it takes to put an intent model to work."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import precision_recall_fscore_support

from adversharing import demo_data, intent
from adversharing.data.utterances import read_labelled
from adversharing.errors import InputError
from adversharing.intent import calibration
from tests.trainers import tiny
from tests.trainers.test_intent import TEXTS, rows
from tests.trainers.tiny import LAYOUT, train_intent


@pytest.fixture(scope="module")
def model():
    return train_intent(epochs=4)


def test_calibration_finds_the_scale_that_the_labels_were_drawn_at():
    logits = 3 * torch.randn(4000, 150)
    right = (torch.multinomial(logits.softmax(1), 1)[:, 0] == logits.argmax(1)).numpy()
    found = calibration.best_log_scale(calibration.confidences(logits / 2), right)
    assert np.exp(found) == pytest.approx(2, rel=0.08)
    errors = [
        calibration.calibration_error(x.softmax(1).amax(1).numpy(), right)
        for x in (logits, logits / 2)
    ]
    assert errors[0] < 0.03 < 0.15 < errors[1]


def test_a_trained_model_is_calibrated():
    records = [{"text": f"w{i % 60} x{i}", "label": str(i % 60)} for i in range(3000)]
    trained = intent.train(records[:2400], epochs=2, quiet=True)
    assert trained.evaluate(records[2400:]).calibration_error < 0.03
    trained.model.log_scales.zero_()
    assert trained.evaluate(records[2400:]).calibration_error > 0.06


def test_the_top_labels_and_a_threshold(model):
    best, ranking = (
        model.predict(TEXTS[0], task="topic"),
        model.predict(TEXTS[0], task="topic", top=99),
    )
    assert ranking[0] == best
    assert sorted(label for label, _ in ranking) == model.labels["topic"]
    assert sorted(ranking, key=lambda p: -p.probability) == ranking
    assert sum(p.probability for p in ranking) == pytest.approx(1)
    assert model.predict(TEXTS[0], task="topic", threshold=best.probability) == best
    assert model.predict(TEXTS[:1], task="topic", threshold=1) == [(None, best.probability)]
    for options in ({"top": 0}, {"threshold": 70}):
        with pytest.raises(InputError, match="expected"):
            model.predict("a", task="topic", **options)


def test_predict_s_lines(model, tmp_path, command):
    model.save(tmp_path / "model")
    asked = {"text": "rain\x9b\u202e", "language": "", "prediction": "mine", "x": float("nan")}
    path = tiny.json_lines(tmp_path / "a.jsonl", [asked])
    shown = command("intent", "predict", tmp_path / "model", path, "--top", 2, "--threshold", 1)[1]
    assert shown.isascii()
    line = json.loads(shown)
    assert (line["text"], line["input_prediction"], line["x"]) == (asked["text"], "mine", None)
    assert line["prediction"] == {"act": None, "topic": None}
    expected = model.predict(asked["text"], task="act", top=2)
    assert line["top"]["act"] == [prediction._asdict() for prediction in expected]


def test_the_default_model_serves_any_language_or_none(model):
    assert len({model.predict(TEXTS[0], language, "act") for language in ("en", "fr", None)}) == 1
    record = {"text": "hi", "language": "fr", "task": "act", "label": model.labels["act"][0]}
    assert model.evaluate([record]).cells[0].language == "fr"


def test_each_label_s_scores_are_scikit_learn_s(model):
    scores = model.evaluate(demo_data.UTTERANCES, LAYOUT)
    own = [
        r
        for r in read_labelled(demo_data.UTTERANCES, LAYOUT)
        if (r.task, r.partition) == ("topic", "test")
    ]
    truth, predicted = (
        [r.label for r in own],
        [p.label for p in model.predict([r.text for r in own], task="topic")],
    )
    expected = precision_recall_fscore_support(truth, predicted, average=None, zero_division=0)
    found = [[*s[3:], s.samples] for s in scores.labels if s.task == "topic"]
    np.testing.assert_allclose(found, np.transpose(expected))
    worst = next(c for c in scores.to_json()["confusions"] if c["task"] == "topic")
    pairs = [pair for pair in zip(truth, predicted, strict=True) if pair[0] != pair[1]]
    assert (
        pairs.count((worst["label"], worst["predicted"]))
        == max(map(pairs.count, pairs))
        == worst["samples"]
    )


@pytest.mark.parametrize("changes", [{}, {"preset": "paper"}, {"encoder": True}, None], ids=str)
def test_a_start_keeps_all_that_it_knew_and_takes_new_names(request, changes):
    if changes is None:
        old = intent.load(tiny.SAVED / "format-1" / "intent")
    elif "encoder" in changes:
        old = train_intent(encoder=request.getfixturevalue("tiny_encoder"))
    else:
        old = train_intent(**changes)
    added = rows(["aaa", "zzz"], "de", "topic") + rows("xy", "en", "new")
    still = dict.fromkeys(("learning_rate", "table_learning_rate", "encoder_learning_rate"), 1e-12)
    new = intent.train(added, start=old, epochs=1, quiet=True, **still)
    assert new.labels["topic"] == sorted([*old.labels["topic"], "aaa", "zzz"])
    assert (new.languages, new.labels["new"]) == (["de", "en", "ja"], ["x", "y"])
    before, after = (intent.CellModel(m, "ja", "topic") for m in (old, new))
    for m in (old, new):
        m.model.log_scales.zero_()
    logits = after(*after.inputs(TEXTS[3:]))[
        :, [after.labels.index(name) for name in before.labels]
    ]
    torch.testing.assert_close(logits, before(*before.inputs(TEXTS[3:])))
    with pytest.raises(InputError, match="hidden_size=4, which cannot be changed"):
        intent.train(added, start=old, hidden_size=5)


SERVE = """
import importlib.util, json, sys
sys.path[:0] = sys.argv[1:3]
assert not any(map(importlib.util.find_spec, ("torch", "adversharing")))
from intent_model.server import IntentModel
print(json.dumps(IntentModel().predict(json.loads(sys.argv[3]), "ja", "topic", top=2)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"preset": "paper"}, {"encoder": True}], ids=str)
def test_an_export_serves_where_there_is_no_torch(tmp_path, request, command, changes):
    pytest.importorskip("onnxruntime")
    if "encoder" in changes:
        changes = {"encoder": request.getfixturevalue("tiny_encoder")}
    model, out, site = (
        train_intent(out=tmp_path / "m", **changes),
        tmp_path / "e",
        tmp_path / "site",
    )
    assert command("intent", "export", tmp_path / "m", "--out", out)[0] == 0
    assert "is not empty" in command("intent", "export", tmp_path / "m", "--out", out)[0]
    site.mkdir()
    for name in ("numpy", "onnxruntime", "tokenizers"):
        for path in Path(find_spec(name).origin).parents[1].glob(f"{name}*"):
            (site / path.name).symlink_to(path)
    texts = [*TEXTS, "ISIT  ısıt"]
    run = [sys.executable, "-I", "-S", "-c", SERVE, site, out, json.dumps(texts)]
    served = json.loads(subprocess.run(run, check=True, stdout=subprocess.PIPE).stdout)
    assert served == [
        [[label, pytest.approx(probability, abs=1e-4)] for label, probability in ranking]
        for ranking in model.predict(texts, "ja", "topic", top=2)
    ]
