from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from adversharing.chat.corpus import Corpus
from adversharing.data.chats import Document, Line
from adversharing.models.chat import NOBODY, OUTSIDER

LINES = [
    Line("ann", None, "a"),
    Line("bob", "ann", "b"),
    Line("cy", "dee", "c"),
    Line("cy", "cy", "d"),
    Line("bob", "ann", ""),
    Line("dee", "ann", "e"),
    Line("cy", "bob", "f"),
]


def test_the_paper_s_rules_choose_the_samples():
    skipped = Counter()
    corpus = Corpus([Document("en", LINES)] * 2, skipped)
    assert corpus.samples.tolist() == [1, 5, 6, 8, 12, 13]
    assert list(skipped.values()) == [2, 2, 2, 2]
    assert corpus.addressee_in_window(corpus.samples[:3], 4).tolist() == [True, False, True]


def test_agents_are_numbered_from_the_responder_and_then_the_latest_speaker():
    corpus = Corpus([Document("en", LINES)] * 2, Counter())
    windows = corpus.windows(np.array([6, 8, 5]), 4)
    assert [corpus.names[i] for i in windows.people[0]] == ["cy", "dee", "bob"]
    assert windows.speakers[0].tolist() == [0, 0, 2, 1]
    assert windows.addressees[0].tolist() == [1, 0, OUTSIDER, OUTSIDER]
    assert windows.mask[1].tolist() == [False, False, False, True]  # not the document before
    assert windows.addressees[1, 3] == NOBODY
    assert windows.target.tolist() == [2, 1, OUTSIDER]


@given(
    texts=st.lists(st.sampled_from(["ok", "OK", "o k", "", *"abcdef"]), min_size=2, max_size=30),
    count=st.integers(2, 5),
)
def test_false_candidates_are_the_document_s_other_texts(texts, count):
    lines = [Line("ab"[i % 2], "ba"[i % 2], text) for i, text in enumerate(texts)]
    corpus = Corpus(
        [Document("en", [Line("x", None, "elsewhere")]), Document("en", lines)], Counter()
    )
    samples = corpus.with_enough_candidates(corpus.samples, count, Counter())
    candidates, truth = corpus.draw_candidates(samples, count, 3, np.random.default_rng(0))
    for line, row, true in zip(samples, candidates, truth, strict=True):
        offered = [corpus.texts[i] for i in row]
        assert offered[true] == texts[line - 1]
        assert set(offered) <= set(texts) - {""}
        assert len({text.lower().replace(" ", "") for text in offered}) == count


def test_evaluation_candidates_depend_on_the_seed_alone_and_hide_the_true_one_s_place():
    document = Document("en", [Line("ab"[i % 2], "ba"[i % 2], str(i)) for i in range(400)])

    def drawn(documents, seed):
        corpus = Corpus(documents, Counter())
        candidates, truth = corpus.fixed_candidates(corpus.samples, 2, 15, seed)
        return [[corpus.texts[i] for i in row] for row in candidates[-399:]], truth.mean()

    assert (
        drawn([document], 0)[0]
        == drawn([Document("en", LINES), document], 0)[0]
        != drawn([document], 1)[0]
    )
    assert 0.4 < drawn([document], 0)[1] < 0.6
