"""What the intent trainer makes of unlabelled rows, small cells and rows that cannot teach."""

import random

import pytest

from adversharing import intent
from adversharing.errors import InputError
from adversharing.intent.splits import read_splits
from adversharing.intent.stage import IntentStage
from adversharing.training.loop import DevScore
from tests.trainers.test_intent import rows
from tests.trainers.tiny import train_intent

PLAIN = {"layout": intent.Layout()}


def split(records, unlabelled=None):
    said = []
    return *read_splits(records, None, unlabelled, intent.Layout(), said.append), " ".join(said)


def test_a_language_without_labels_is_learnt_through_the_words_that_it_shares(tmp_path):
    shared, own = {"music": "jazz", "weather": "oslo"}, {"music": "spil", "weather": "vejr"}
    labelled = [
        {"text": f"{word} {i}", "label": label, "language": "en"}
        for label, word in shared.items()
        for i in range(40)
    ]
    blank = [
        {"text": f"{own[k]} {shared[k]} {i}", "language": "da"} for k in own for i in range(40)
    ]
    model = intent.train(labelled, unlabelled=blank, out=tmp_path, min_steps=120, quiet=True)
    predicted = intent.load(tmp_path).predict(list(own.values()), "da")
    assert predicted == model.predict(list(own.values()))
    assert [(label, probability > 0.8) for label, probability in predicted] == [
        (k, True) for k in own
    ]
    page = (tmp_path / "report.html").read_text()
    assert all(part in page for part in ("unlabelled rows", "<td>da</td>", "epoch 40 of 40"))


def test_a_small_cell_gives_no_row_to_dev():
    many = [{"text": f"a {i}", "label": "a", "language": "en", "task": "t"} for i in range(300)]
    _, dev, _ = split(many + rows("bc", "de"))
    assert [row.language for row in dev] == ["en"] * 30


@pytest.mark.parametrize(("scores", "kept"), [([0.9, 0.88, 0.86], 3), ([0.9, 0.88, 0.8], 2)])
def test_an_earlier_epoch_is_kept_only_if_it_is_better_beyond_chance(
    monkeypatch, capsys, scores, kept
):
    left = iter(scores)
    monkeypatch.setattr(IntentStage, "score", lambda *_: DevScore(next(left), 1.0, {}, 0.05))
    train_intent(epochs=3, quiet=False)
    assert f"that of epoch {kept} of 3" in capsys.readouterr().err


def test_texts_that_a_model_cannot_tell_apart_stay_on_one_side():
    draw = random.Random(0)
    texts = {f"word {i}?": draw.choice("ab") for i in range(100)}
    records = [
        {"text": t, "label": texts[text]} for text in texts for t in (text, f"W{text[1:-1]} ？")
    ]
    train, dev, said = split(records)
    assert len(dev) == 20
    assert not {row.text[5:-1].strip() for row in dev} & {row.text[5:-1].strip() for row in train}
    assert "Warning" not in said


def test_unlabelled_rows_are_kept_or_counted():
    blank = [{"text": "x", "language": "de", "split": s} for s in ("training", "pool", "test")]
    train, _, said = split(rows("ab"), blank)
    assert sum(row.label is None for row in train) == 2
    assert "1 unlabelled rows are dev or test rows" in said


def test_data_that_cannot_teach_is_named():
    said = split([*rows("ab"), rows("a")[0] | {"label": "b"}, *rows("c", task="u")])[2]
    assert "1 texts have several labels, as 'a 0': ['a', 'b']" in said
    assert "the task 'u' has only the label 'c'" in said


def test_each_lone_emoji_is_learnt():
    records = [{"text": text, "label": str(i)} for i, text in enumerate("😀😢👍🎵⏰🌧")]
    model = intent.train(records, dev=records, min_steps=100, quiet=True)
    assert model.evaluate(records).macro == 1


def test_labels_that_differ_in_case_need_an_option_and_languages_are_refused():
    with pytest.raises(InputError, match="exact_labels=true"):
        train_intent(rows("cC"), **PLAIN)
    assert train_intent(rows("cC"), exact_labels=True, **PLAIN).labels == {"t": ["C", "c"]}
    with pytest.raises(InputError, match="'en-US' and 'en_US' look like one"):
        train_intent(rows("ab", "en-US") + rows("ab", "en_US"), **PLAIN)
