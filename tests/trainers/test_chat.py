import json
from collections import Counter

import pytest
import torch

from adversharing import chat, demo_data
from adversharing.chat.batches import Batcher
from adversharing.chat.corpus import Corpus
from adversharing.data.chats import ChatLayout, read_chats
from adversharing.errors import InputError
from tests.trainers import tiny
from tests.trainers.tiny import REQUEST, train_chat


def history(folder):
    epochs = json.loads((folder / "config.json").read_text())["history"]
    return [
        (
            e["stage"],
            [key[4:6] for key in e["metrics"] if "ADR" in key],
            "train/distance" in e["metrics"],
        )
        for e in epochs
    ]


def test_it_learns_the_sample():
    dev = demo_data.chats("dev", 10)
    scores = chat.train(
        demo_data.chats("train", 40), dev=dev, epochs=3, transfer_epochs=3, quiet=True
    ).evaluate(dev, quiet=True)
    assert scores.macro.adr_res > scores.macro_of("chance").adr_res + 0.25


def test_the_paper_s_model_is_its_equations():
    selector = train_chat(preset="paper")
    model, corpus = (
        selector.model.cpu(),
        Corpus(read_chats(demo_data.chats("dev", 1), ChatLayout(), Counter()), Counter()),
    )
    lines, batcher = corpus.samples[:6], Batcher(corpus, selector.vocabulary, selector.rarities, 20)
    windows, (candidates, _) = corpus.windows(lines, 15), corpus.fixed_candidates(lines, 2, 15, 0)
    scores = model(batcher.batch(windows, candidates, corpus.language[lines])).scores

    def last_state(ours, inputs):
        gru = torch.nn.GRU(8, 8)
        gru.load_state_dict(ours.state_dict())
        return gru(inputs)[1][0]

    def encoded(text):
        (ids,) = selector.vocabulary.encode([corpus.texts[text]], ["en"])
        return last_state(model.word_gru, model.table.weight[ids[:20]])

    for i, (texts, real, speakers, _, people, _) in enumerate(zip(*windows, strict=True)):
        said = list(zip(texts[real], speakers[real], strict=True))
        heard = [
            [encoded(t) if s == agent else model.silent[0] for t, s in said]
            for agent in range((people >= 0).sum())
        ]
        a = torch.stack([last_state(model.agent_gru, torch.stack(own)) for own in heard])
        h, r = torch.cat([a[0], a.amax(0)]), torch.stack([*map(encoded, candidates[i])])
        torch.testing.assert_close(
            scores[i, : len(a)], (a @ model.addressee(h))[:, None] + r @ model.response(h)
        )


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("source-only", []),
        ("fine-tune", [("fine-tune", ["ja"], False)]),
        ("joint", [("joint", ["en", "ja"], False)]),
        ("wgan", [("wgan", ["en", "ja"], True)]),
    ],
)
def test_each_method_s_stages_and_its_saved_model(tmp_path, method, second):
    model = train_chat(method=method, sources=["en"], out=tmp_path)
    assert history(tmp_path) == [("source", ["en"], False), *second]
    assert chat.load(tmp_path).predict(**REQUEST) == model.predict(**REQUEST)


def test_a_saved_source_model_takes_the_first_stage_s_place(tmp_path):
    train_chat(method="source-only", sources=["en"], out=tmp_path / "a")
    rates = {"learning_rate": 1e-12, "table_learning_rate": 1e-12}
    model = train_chat(start=tmp_path / "a", sources=["en"], out=tmp_path / "b", **rates)
    assert [stage for stage, *_ in history(tmp_path / "b")] == ["joint"]
    torch.testing.assert_close(
        model.model.state_dict(), chat.load(tmp_path / "a").model.state_dict()
    )


def test_extra_corpora_are_trained_on_and_never_held_out(capsys):
    def counts(**options):
        train_chat(dev=None, quiet=False, **options)
        return capsys.readouterr().err.split(". ")[0].replace(";", ",").split(", ")

    before, after = (
        counts(),
        counts(extra=[r for r in demo_data.chats("dev", 3) if r["language"] == "ja"]),
    )
    assert [a == b for a, b in zip(before, after, strict=True)] == [True, False, True]


@pytest.mark.parametrize("trained", [False, True])
def test_word_vectors_frozen_or_trained(tmp_path, trained):
    (tmp_path / "a.vec").write_text("en:the 1 2\nen:wifi 3 4\nja:の 5 6\n")
    model = train_chat(vectors=[str(tmp_path / "a.vec")], train_vectors=trained, out=tmp_path / "a")
    table = chat.load(tmp_path / "a").model.table.weight
    assert (table.tolist() != [[0, 0], [1, 2], [3, 4], [5, 6]]) == trained
    assert model.vocabulary.words == {"en": ["the", "wifi"], "ja": ["の"]}


def test_it_tells_of_repeated_dev_documents_and_of_cut_texts(capsys):
    model = train_chat(dev=demo_data.chats("train", 10), max_words=2, quiet=False)
    assert "20 dev documents also occur in training" in capsys.readouterr().err
    model.predict(**REQUEST)
    assert "texts are cut to 2 words" in capsys.readouterr().err


def test_a_hugging_face_table(tiny_encoder):
    assert train_chat(embedding=tiny_encoder).model.table.weight.shape == (10, 8)


def test_the_heuristics_and_chance():
    said = [
        ("a", None, "red fox"),
        ("b", None, "blue sky"),
        ("a", "b", "which sky"),
        ("c", None, "hm"),
        ("b", "a", "that sky"),
    ]
    records = [{"speaker": s, "addressee": a, "text": t} for s, a, t in said]
    (cell,) = train_chat().evaluate(records, language="en", quiet=True).cells
    assert {name: scores.adr for name, scores in cell.systems.items() if name != "model"} == {
        "chance": 0.75,
        "recent_speaker": 0.5,
        "last_addresser": 1,
    }


def test_the_commands(tmp_path, command):
    out = tmp_path / "model"
    assert command(*tiny.arguments("chat", tmp_path), "--out", out)[0] == 0
    _, shown, said = command(
        "chat", "evaluate", out, tmp_path / "chats.jsonl", "--candidates", 5, "--json"
    )
    assert json.loads(shown)["macro"]["baselines"]["chance"]["res"] == pytest.approx(0.2)
    assert "address nobody" in said

    asked = [
        REQUEST,
        REQUEST | {"context": []},
        REQUEST | {"candidates": ["only"], "language": "ja"},
    ]
    lines = command("chat", "predict", out, tiny.json_lines(tmp_path / "a.jsonl", asked))[
        1
    ].splitlines()
    usual, alone, forced = map(json.loads, lines)
    assert usual["addressee_probabilities"].keys() == {"ann", "bob"}
    assert usual["response_probabilities"] == pytest.approx(
        chat.load(out).predict(**REQUEST).response_probabilities, abs=1e-5
    )
    assert (alone["addressee"], sum(alone["response_probabilities"])) == (None, pytest.approx(1))
    assert (forced["response"], forced["response_probabilities"]) == (0, [pytest.approx(1)])

    for change, cause in (
        ({"candidates": []}, "0 candidates"),
        ({"language": "fr"}, "unknown language"),
        ({"context": "hi"}, "expected a list"),
    ):
        status = command(
            "chat", "predict", out, tiny.json_lines(tmp_path / "b.jsonl", [REQUEST | change])
        )[0]
        assert "b.jsonl, row 1: " in status
        assert cause in status


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sources": ["fr"]}, "no training samples in"),
        ({"sources": ["en"], "targets": ["en"]}, "both sources and targets"),
        ({"method": "gan"}, "method"),
    ],
)
def test_bad_settings(changes, cause):
    with pytest.raises(InputError, match=cause):
        train_chat(**changes)
