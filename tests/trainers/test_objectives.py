"""What the trainers' default steps compute, written out a second way."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from adversharing import demo_data
from adversharing._runtime import native, private
from adversharing.chat.batches import Batcher
from adversharing.chat.corpus import Corpus
from adversharing.data.bags import bags_of
from adversharing.data.chats import ChatLayout, read_chats
from adversharing.data.utterances import read_labelled
from adversharing.intent.stage import IntentStage
from adversharing.models.chat import NOBODY
from adversharing.models.embeddings import embed_bags
from adversharing.models.intent import OneCell
from adversharing.training.optimization import Optimization
from tests.trainers.tiny import LAYOUT, train_chat, train_intent

NO_NOISE = {"dropout": 0, "feature_dropout": 0, "word_dropout": 0, "device": "cpu"}


def test_the_second_pass_moves_each_text_up_its_gradient_by_a_share_of_its_norm():
    classifier = train_intent(**NO_NOISE, language_adversary=0, label_smoothing=0, perturbation=0.3)
    rows, model = read_labelled(demo_data.UTTERANCES, LAYOUT)[::40], classifier.model.train()
    model.calibration.reset_parameters()
    examples, losses = classifier.examples(rows), []

    def backward(loss):
        loss.backward()
        losses.append(loss.item())

    stage = IntentStage(classifier, examples, rows, examples)
    stage.compute_gradients(model, np.arange(len(rows)), np.random.default_rng(0), backward)

    def by_hand(number):
        x = embed_bags(model.table, bags_of(examples.texts, np.array([number])))[None]
        cell, real = OneCell(model, *examples.cells[number]), torch.ones(x.shape[:2]) > 0
        label = torch.tensor(examples.labels[[number]])
        loss = cross_entropy(cell(x, real), label)
        (slope,) = torch.autograd.grad(loss, x)
        moved = x + 0.3 * x.norm() * slope / slope.norm()
        return loss.item(), cross_entropy(cell(moved, real), label).item()

    expected = np.mean([by_hand(number) for number in range(len(rows))], 0) / 2
    assert losses == pytest.approx(expected, rel=1e-5)
    assert losses[1] > losses[0]


def test_the_joint_model_scores_each_pair_from_every_line_and_its_roles():
    selector = train_chat(device="cpu")
    model = selector.model
    corpus = Corpus(read_chats(demo_data.chats("dev", 1), ChatLayout(), Counter()), Counter())
    lines, batcher = corpus.samples[:4], Batcher(corpus, selector.vocabulary, selector.rarities, 32)
    candidates, _ = corpus.fixed_candidates(lines, 2, 15, 0)
    batch = batcher.batch(corpus.windows(lines, 15), candidates, corpus.language[lines])
    scores = model(batch).scores
    texts = [
        model.word_gru(model.table(batch.distinct[words[real]])[None], last_only=True)[0]
        for words, real in zip(batch.words, batch.word_mask, strict=True)
    ]
    typed = [u + model.with_habits(habits) for u, habits in zip(texts, batch.habits, strict=True)]

    def role(i, n, agent):
        speaker, addressee = batch.speakers[i, n], batch.addressees[i, n]
        by, to = (
            0 if person == agent else 1 if person == 0 else 2 for person in (speaker, addressee)
        )
        return 4 * by + (3 if addressee == NOBODY else to)

    def heard(i, n, agent):
        u, own = texts[batch.context[i, n]], role(i, n, agent)
        vector = u if own < 4 else model.as_addressee(u) if own % 4 == 0 else model.silent[0]
        return vector + model.roles.weight[own]

    def compared(i, c, n, agent):
        reply, line = batch.candidates[i, c], batch.context[i, n]
        meanings = (model.as_reply(typed[reply]) * model.as_line(typed[line])).view(4, 32).sum(1)
        a, b, age = batch.habits[reply], batch.habits[line], torch.tensor([math.log(15 - n)])
        evidence = [batch.overlaps[i, c, n], meanings / 32**0.5, (a - b).abs(), a * b, age]
        return (
            model.comparison(torch.cat(evidence)) + model.line_roles.weight[role(i, n, agent)]
        ).relu()

    for i in range(len(lines)):
        said = batch.context_mask[i].nonzero()[:, 0].tolist()
        agents = [
            model.agent_gru(torch.stack([heard(i, n, agent) for n in said])[None], last_only=True)[
                0
            ]
            for agent in range(batch.agent_mask[i].sum())
        ]
        h = torch.cat([agents[0], torch.stack(agents).amax(0)])
        for agent, a in enumerate(agents):
            for c, r in enumerate(typed[text] for text in batch.candidates[i]):
                found = torch.stack([compared(i, c, n, agent) for n in said])
                pair = model.from_lines(torch.cat([found.sum(0) / 4, found.amax(0)]))
                pair = pair + model.from_agent(a) + model.from_reply(r) + model.from_context(h)
                apart = a @ model.addressee(h) + r @ model.response(h)
                torch.testing.assert_close(
                    scores[i, agent, c], apart + model.verdict(pair.relu())[0]
                )


def test_training_on_the_kernels_and_on_the_references_gives_the_same_curve(monkeypatch):
    def curve():
        norms, step = [], Optimization.step
        with monkeypatch.context() as patch:
            patch.setattr(Optimization, "step", lambda *a: [norms.append(step(*a)), norms[-1]][1])
            model = train_intent(**NO_NOISE, epochs=3)
        return [*norms, model.evaluate(demo_data.UTTERANCES, LAYOUT).loss]

    fused = curve()
    monkeypatch.setattr(private, "IN_USE", False)  # No tensor is then plain enough for a kernel.
    monkeypatch.setattr(native, "serves", lambda x: False)
    monkeypatch.setattr(native, "serves_batch", lambda *_: False)
    monkeypatch.setattr(native, "run", None)
    assert len(fused) > 20
    assert curve() == pytest.approx(fused, rel=1e-3)
