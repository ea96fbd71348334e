"""Addressee and response selection (Sato, Ouchi and Tsuboi).

Shapes: a batch of B samples has N context lines, A agents and C candidates each, and U distinct
texts in all. Agent 0 is the responder; the others are numbered from the latest speaker back.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from adversharing import GRU, WassersteinCritic
from adversharing._runtime.transfers import upload
from adversharing.models.embeddings import SparseTable, pad
from adversharing.settings import Rate, Settings, Size

NOBODY, OUTSIDER = -1, -2  # a line's addressee, if it is no agent
OVERLAPS, HABITS, ROLES = 3, 8, 12


class ChatArchitecture(Settings):
    """The chat model's shape."""

    model: Literal["joint", "dynamic"] = "joint"
    """`dynamic` is the paper's model. `joint` also reads who addressed whom, and scores each
    addressee together with each response."""
    embedding_size: Size = 64
    """The width of the learned subword embeddings. Pretrained vectors bring their own."""
    hidden_size: Size = 96
    """The number of units in each of the two GRUs."""
    dropout: Rate = 0.2
    """The dropout rate on word vectors and line vectors."""


class ChatBatch(NamedTuple):
    """It stays on the host, where the model works out its indices without waiting for a GPU."""

    distinct: Tensor
    """The embedding table's rows that the batch uses."""
    words: Tensor
    """`[U, time]`, indices into `distinct`."""
    word_mask: Tensor
    habits: Tensor
    """`[U, HABITS]`: how each text is typed."""
    context: Tensor
    """`[B, N]`, indices of texts, oldest first."""
    context_mask: Tensor
    speakers: Tensor
    """`[B, N]`, agents."""
    addressees: Tensor
    agent_mask: Tensor
    """`[B, A]`."""
    candidates: Tensor
    """`[B, C]`, indices of texts."""
    candidate_mask: Tensor
    overlaps: Tensor
    """`[B, C, N, OVERLAPS]`: the words that each candidate shares with each line."""
    language: Tensor


class ChatOutput(NamedTuple):
    scores: Tensor
    """`[B, A, C]`. Agent 0's are the candidates' scores with no addressee in mind."""
    context: Tensor
    """`[B, 2 hidden]`: h, which the critic reads."""
    critic_loss: Tensor | None
    distance: Tensor | None


def _take(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, with a gradient that repeats exactly."""
    return table.index_select(0, upload(index.flatten(), table.device)).unflatten(0, index.shape)


def _only(x: Tensor, mask: Tensor) -> Tensor:
    """x, with -inf outside a mask."""
    return x.masked_fill(upload(~mask, x.device), -torch.inf)


class DynamicModel(nn.Module):
    """Ouchi and Tsuboi's Dynamic model."""

    def __init__(self, table: SparseTable, architecture: ChatArchitecture) -> None:
        super().__init__()
        size = architecture.hidden_size
        self.table, self.dropout = table, nn.Dropout(architecture.dropout)
        self.word_gru, self.agent_gru = GRU(table.embedding_dim, size), GRU(size, size)
        self.silent = nn.Parameter(torch.zeros(1, size))
        self.addressee = nn.Linear(2 * size, size, bias=False)
        self.response = nn.Linear(2 * size, size, bias=False)
        self.critic: WassersteinCritic | None = None

    def forward(self, batch: ChatBatch, *, criticise: bool = False) -> ChatOutput:
        vectors = self.dropout(self.table(upload(batch.distinct, self.silent.device)))
        u = self.dropout(self.word_gru(vectors, batch.word_mask, index=batch.words, last_only=True))

        sample, agent = batch.agent_mask.nonzero().unbind(1)
        heard, index = self.heard(batch, u, sample, agent)
        a = self.agent_gru(heard, batch.context_mask[sample], index=index, last_only=True)
        a = pad(a, batch.agent_mask)
        everyone = _only(a, batch.agent_mask[..., None]).max(1).values
        h = torch.cat([a[:, 0], everyone], 1)

        loss = distance = None
        if criticise and self.critic is not None:
            loss, h, _, distance = self.critic(h, batch.language)
        return ChatOutput(self.score(batch, u, a, h).float(), h, loss, distance)

    def heard(
        self, batch: ChatBatch, u: Tensor, sample: Tensor, agent: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A table, and the row that each agent takes from each line: silence, unless they spoke."""
        spoke = batch.speakers[sample] == agent[:, None]
        return torch.cat([u, self.silent]), torch.where(spoke, batch.context[sample], len(u))

    def score(self, batch: ChatBatch, u: Tensor, a: Tensor, h: Tensor) -> Tensor:
        """`hᵀ W_a a_i + hᵀ W_r r_j`. Their joint softmax is the product of the paper's two."""
        addressee = (a * self.addressee(h)[:, None]).sum(2)
        response = (_take(u, batch.candidates) * self.response(h)[:, None]).sum(2)
        return addressee[:, :, None] + response[:, None, :]


class JointModel(DynamicModel):
    """Adds each line's roles, and judges an addressee and a response together, as SI-RNN does.

    A reply tends to share words with what its addressee wrote, and habits of typing with what its
    author wrote. So each candidate is compared with each line, in the light of that line's roles.
    """

    def __init__(self, table: SparseTable, architecture: ChatArchitecture) -> None:
        super().__init__(table, architecture)
        size, self.width, self.views = architecture.hidden_size, 32, 4
        self.as_addressee = nn.Linear(size, size)
        self.roles = nn.Embedding(ROLES, size)
        self.with_habits = nn.Linear(HABITS, size)
        self.as_line, self.as_reply = (nn.Linear(size, self.views * 32) for _ in range(2))
        self.comparison = nn.Linear(OVERLAPS + self.views + 2 * HABITS + 1, self.width)
        self.line_roles = nn.Embedding(ROLES, self.width)
        self.from_lines = nn.Linear(2 * self.width, size)
        self.from_agent, self.from_reply = nn.Linear(size, size), nn.Linear(size, size)
        self.from_context = nn.Linear(2 * size, size)
        self.verdict = nn.Linear(size, 1, bias=False)
        for roles in (self.roles, self.line_roles):
            nn.init.normal_(roles.weight, std=0.3)

    @staticmethod
    def role(batch: ChatBatch, sample: Tensor, agent: Tensor) -> Tensor:
        """For each agent and line: from them, the responder or another; to those, or to nobody."""

        def who(people: Tensor) -> Tensor:
            return torch.where(people == agent[:, None], 0, torch.where(people == 0, 1, 2))

        addressees = batch.addressees[sample]
        return who(batch.speakers[sample]) * 4 + torch.where(
            addressees == NOBODY, 3, who(addressees)
        )

    def heard(
        self, batch: ChatBatch, u: Tensor, sample: Tensor, agent: Tensor
    ) -> tuple[Tensor, Tensor]:
        role, lines = self.role(batch, sample, agent), batch.context[sample]
        index = torch.where(role < 4, lines, torch.where(role % 4 == 0, len(u) + lines, 2 * len(u)))
        kinds, index = (index * ROLES + role).unique(return_inverse=True)
        vectors = _take(torch.cat([u, self.as_addressee(u), self.silent]), kinds // ROLES)
        return vectors + self.roles(upload(kinds % ROLES, u.device)), index

    def score(self, batch: ChatBatch, u: Tensor, a: Tensor, h: Tensor) -> Tensor:
        habits, overlaps = upload(batch.habits, u.device), upload(batch.overlaps, u.device)
        u = u + self.with_habits(habits)
        r = _take(u, batch.candidates)
        lines = _take(self.as_line(u), batch.context).unflatten(2, (self.views, -1))
        replies = self.as_reply(r).unflatten(2, (self.views, -1))
        meanings = torch.einsum("bcvd,bnvd->bcnv", replies, lines) / lines.shape[-1] ** 0.5
        typed, before = (
            _take(habits, batch.candidates)[:, :, None],
            _take(habits, batch.context)[:, None],
        )
        age = torch.arange(batch.context.shape[1], 0, -1, device=u.device).log()[:, None]
        evidence = [overlaps, meanings, (typed - before).abs(), typed * before]
        compared = self.comparison(torch.cat([*evidence, age.expand(*meanings.shape[:3], 1)], 3))

        sample, agent = batch.agent_mask.nonzero().unbind(1)
        roles = self.line_roles(upload(self.role(batch, sample, agent), u.device))
        roles = _only(roles, batch.context_mask[sample][..., None])
        found = (_take(compared, sample) + roles[:, None]).relu_()
        summary = torch.cat([found.sum(2) / 4, found.max(2).values], 2)

        agents = self.from_agent(_take(a.flatten(0, 1), sample * a.shape[1] + agent))
        common = self.from_reply(r) + self.from_context(h)[:, None]
        pairs = self.verdict(
            (self.from_lines(summary) + agents[:, None] + _take(common, sample)).relu()
        )
        return super().score(batch, u, a, h) + pad(pairs[..., 0], batch.agent_mask)


def log_probabilities(scores: Tensor, batch: ChatBatch) -> Tensor:
    """`[B, A, C]` over the possible pairs. Agent 0 means nobody, where no one else has spoken."""
    others = batch.agent_mask[:, 1:]
    possible = (
        torch.cat([~others.any(1, keepdim=True), others], 1)[..., None]
        & batch.candidate_mask[:, None]
    )
    return _only(scores, possible).flatten(1).log_softmax(1).view_as(scores)


def build_model(table: SparseTable, architecture: ChatArchitecture) -> DynamicModel:
    return (JointModel if architecture.model == "joint" else DynamicModel)(table, architecture)
