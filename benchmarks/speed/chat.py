"""A whole training step of the second paper's model at its sizes, with its critic's five steps."""

import copy
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, nll_loss

from adversharing.chat.batches import Batcher
from adversharing.chat.corpus import Corpus
from adversharing.chat.settings import PRESETS
from adversharing.chat.training import build_critic
from adversharing.chat.vocabulary import Words
from adversharing.data.chats import Document, Line
from adversharing.models.chat import ChatBatch, DynamicModel, log_probabilities
from adversharing.models.embeddings import SparseTable
from benchmarks.speed import plain, shapes
from benchmarks.speed.harness import OURS, Case, Setup
from benchmarks.speed.steps import BATCHES, Loss, step_case

SETTINGS = PRESETS["paper"]
LANGUAGES = ["en", "it"]
_WORDS = 20_000  # of each language
_SPEAKERS = 7  # in a conversation, so that a context has about as many as in IRC logs


class Batch(NamedTuple):
    inputs: ChatBatch
    addressee: Tensor
    response: Tensor


class PlainModel(nn.Module):
    """Like ours, it encodes each distinct line once and runs only the agents that exist."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        size = SETTINGS.hidden_size
        self.table = nn.Embedding.from_pretrained(ours.table.weight)
        self.dropout = nn.Dropout(SETTINGS.dropout)
        self.word_gru = nn.GRU(SETTINGS.embedding_size, size, batch_first=True)
        self.agent_gru = nn.GRU(size, size, batch_first=True)
        for name in ("word_gru", "agent_gru"):
            getattr(self, name).load_state_dict(getattr(ours, name).state_dict())
        self.silent, self.addressee, self.response = (
            copy.deepcopy(part) for part in (ours.silent, ours.addressee, ours.response)
        )
        weights = [
            ours.critic.get_buffer(f"critics.{n}.0.value") for n in ("inner", "bias", "outer")
        ]
        self.critic = [weight.clone().requires_grad_() for weight in weights]
        self.critic_optimizer = torch.optim.Adam(self.critic, fused=True)

    def distance(self, h: Tensor, critic: list[Tensor]) -> Tensor:
        source, target = (nn.functional.linear(h, *critic[:2]).relu() @ critic[2].T).chunk(2)
        return source.mean() - target.mean()

    def loss(self, batch: Batch) -> Tensor:
        b = ChatBatch(*(part.to(self.silent.device) for part in batch.inputs))
        vectors, ids = (
            self.dropout(self.table(b.distinct)),
            plain.pack(b.words, batch.inputs.word_mask),
        )
        packed = nn.utils.rnn.PackedSequence(vectors.index_select(0, ids.data), *ids[1:])
        u = self.dropout(self.word_gru(packed)[1][0])
        sample, agent = b.agent_mask.nonzero().unbind(1)
        lines = torch.where(b.speakers[sample] == agent[:, None], b.context[sample], len(u))
        states = self.agent_gru(nn.functional.embedding(lines, torch.cat([u, self.silent])))[1][0]
        a = states.new_zeros(*b.agent_mask.shape, states.shape[1])
        a[sample, agent] = states
        h = torch.cat([a[:, 0], a.masked_fill(~b.agent_mask[..., None], -torch.inf).amax(1)], 1)

        with torch.autocast(h.device.type, enabled=False):
            for _ in range(SETTINGS.critic_steps):
                (-self.distance(h.detach().float(), self.critic)).backward()
                self.critic_optimizer.step()
                self.critic_optimizer.zero_grad()
                for weight in self.critic:
                    weight.data.clamp_(-0.01, 0.01)
            distance = self.distance(plain.Reverse.apply(h.float()), [w.data for w in self.critic])

        who = torch.bmm(a[:, 1:], self.addressee(h)[..., None])[..., 0]
        who = who.masked_fill(~b.agent_mask[:, 1:], -torch.inf)
        what = torch.bmm(u[b.candidates], self.response(h)[..., None])[..., 0]
        task = cross_entropy(who, batch.addressee - 1) + cross_entropy(what, batch.response)
        return task / 2 - SETTINGS.critic_weight * distance


def _our_loss(model: DynamicModel, batch: Batch) -> Tensor:
    output = model(batch.inputs, criticise=True)
    logs = log_probabilities(output.scores, batch.inputs).flatten(1)
    return nll_loss(logs, batch.addressee * 2 + batch.response) / 2 + output.critic_loss


def _batches(setup: Setup) -> Iterator[Batch]:
    """Each sample has a conversation of its own, as in a batch drawn from a large corpus."""
    rng, length = setup.rng, SETTINGS.context + 8

    def conversation(language: str) -> Document:
        sizes = shapes.lengths(rng, length, shapes.IRC_LINES)
        texts = np.split(shapes.words(rng, sizes.sum(), _WORDS), sizes.cumsum()[:-1])
        said = [" ".join(f"w{word}" for word in text) for text in texts]
        lines = [Line(str(rng.integers(_SPEAKERS)), None, text) for text in said[:-1]]
        return Document(language, [*lines, Line("responder", lines[-2].speaker, said[-1])])

    vocabulary = Words({name: [f"w{i}" for i in range(_WORDS)] for name in LANGUAGES})
    for _ in range(BATCHES):
        documents = [conversation(name) for name in LANGUAGES for _ in range(SETTINGS.batch_size)]
        corpus = Corpus(documents, Counter())
        windows = corpus.windows(corpus.samples, SETTINGS.context)
        candidates, truth = corpus.draw_candidates(corpus.samples, 2, SETTINGS.context, rng)
        batcher = Batcher(corpus, vocabulary, {}, SETTINGS.max_words)
        inputs = batcher.batch(windows, candidates, corpus.language[corpus.samples])
        answers = (torch.tensor(part, device=setup.device) for part in (windows.target, truth))
        yield Batch(inputs, *answers)


def cases(setup: Setup) -> Iterator[Case]:
    batches = list(_batches(setup))[: 1 if setup.quick else None]
    size, width = SETTINGS.hidden_size, SETTINGS.embedding_size
    operations = sum(
        6 * size * (3 * size * int(b.word_mask.sum() + b.agent_mask.sum() * SETTINGS.context))
        + 6 * size * (2 * width * len(b.distinct) + 3 * size * len(b.words))
        for b, _, _ in batches
    )
    for dtype in setup.dtypes:
        table = SparseTable(torch.randn(1 + len(LANGUAGES) * _WORDS, width) * 0.3, frozen=True)
        ours = DynamicModel(table, SETTINGS)
        ours.critic = build_critic(SETTINGS, LANGUAGES, LANGUAGES[:1])
        theirs = PlainModel(ours.to(setup.device)).to(setup.device)
        models: dict[str, tuple[nn.Module, Loss]] = {
            OURS: (ours, partial(_our_loss, ours)),
            "packed nn.GRU": (theirs, theirs.loss),
        }
        yield step_case("chat step", "2x32", models, batches, SETTINGS, dtype, operations)
