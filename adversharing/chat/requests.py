"""Reads requests for an addressee and a response, and answers them."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from adversharing.chat.batches import PAIRS_AT_ONCE, Batcher
from adversharing.chat.corpus import Corpus
from adversharing.chat.settings import MAX_CANDIDATES
from adversharing.data.chats import Document, Line
from adversharing.data.mentions import without_name
from adversharing.data.tables import Row
from adversharing.errors import InputError
from adversharing.models.chat import DynamicModel, log_probabilities
from adversharing.portable.answers import UNNAMED


class Selection(NamedTuple):
    """A chat model's answer to one request."""

    addressee: str | None
    """The chosen person; or None if nobody but the responder speaks in the context."""
    response: int
    """The chosen candidate's index."""
    addressee_probabilities: dict[str, float]
    response_probabilities: list[float]


def read_request(
    row: Row, language: str | None, known: Callable[[str], str], context: int
) -> Document:
    """A request as its context, and then a line that holds the candidates.

    `known` checks the name of its language.
    """

    def listed(name: str) -> Sequence[Any]:
        values = row.values[row.require([name])]
        if not isinstance(values, list | tuple):
            raise row.error(f"{name!r} holds a {type(values).__name__}; expected a list")
        return values

    def field(values: Any, name: str, *, needed: bool = True) -> str:
        if not isinstance(values, Mapping):
            raise row.error("a line of the context is not an object with 'speaker' and 'text'")
        part = Row(row.origin, row.number, values)
        return part.name((part.require if needed else part.find)([name]))

    lines = []
    for line in listed("context")[-context:]:
        addressee = field(line, "addressee", needed=False) or None
        lines.append(
            Line(field(line, "speaker"), addressee, without_name(field(line, "text"), addressee))
        )
    candidates = tuple(field({"candidate": text}, "candidate") for text in listed("candidates"))
    if not 1 <= len(candidates) <= MAX_CANDIDATES:
        raise row.error(
            f"there are {len(candidates):,} candidates; expected 1 to {MAX_CANDIDATES:,}"
        )
    lines.append(Line(field(row.values, "responder"), None, "", candidates))
    if not all(line.speaker for line in lines):
        raise row.error("a speaker or the responder is empty")
    named = field(row.values, "language", needed=False) or language or UNNAMED
    try:
        return Document(known(named), lines)
    except InputError as error:
        raise row.error(str(error)) from None


def select(
    model: DynamicModel,
    documents: list[Document],
    batcher_of: Callable[[Corpus], Batcher],
    context: int,
) -> list[Selection]:
    """A batch is padded to its most candidates, so only requests of like size share one."""
    sizes = [len(document.lines[-1].candidates) for document in documents]
    order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    found: dict[int, Selection] = {}
    while order:
        count = max(1, PAIRS_AT_ONCE // (sizes[order[0]] * context))
        group, order = order[:count], order[count:]
        batcher = batcher_of(Corpus([documents[i] for i in group], Counter()))
        found.update(zip(group, _select_together(model, batcher, context), strict=True))
    return [found[i] for i in range(len(sizes))]


@torch.no_grad()
def _select_together(model: DynamicModel, batcher: Batcher, context: int) -> list[Selection]:
    corpus = batcher.corpus
    lines = corpus.bounds[1:] - 1
    offered = [corpus.fixed[line] for line in lines.tolist()]
    candidates = np.array(list(itertools.zip_longest(*offered, fillvalue=-1))).T.copy()
    windows = corpus.windows(lines, context)
    batch = batcher.batch(windows, candidates, corpus.language[lines])
    probabilities = log_probabilities(model(batch).scores, batch).exp().cpu().numpy()
    selections = []
    for pairs, people, own in zip(probabilities, windows.people.tolist(), offered, strict=True):
        names = [corpus.names[person] for person in people if person >= 0]
        agent, response = divmod(int(pairs.argmax()), pairs.shape[1])
        by_name = dict(zip(names[1:], pairs.sum(1)[1:].tolist(), strict=False))
        addressee = names[agent] if agent else None
        selections.append(
            Selection(addressee, response, by_name, pairs.sum(0)[: len(own)].tolist())
        )
    return selections
