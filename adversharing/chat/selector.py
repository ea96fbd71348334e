"""A trained chat model with its vocabulary: what users load, score and ask."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from adversharing.chat.batches import Batcher
from adversharing.chat.samples import Corpus
from adversharing.chat.scores import SYSTEMS, Accuracies, ChatScores, LanguageScore, marks
from adversharing.chat.settings import MAX_CANDIDATES, ChatSettings
from adversharing.chat.surface import Rarities
from adversharing.chat.vocabulary import Vocabulary, vocabulary_from_json
from adversharing.data.chats import ChatLayout, Chats, Document, Line, read_chats
from adversharing.data.mentions import without_name
from adversharing.data.tables import Row, Source, read_table, with_fields
from adversharing.errors import InputError
from adversharing.models.chat import DynamicModel, build_model, log_probabilities
from adversharing.models.embeddings import SparseTable
from adversharing.portable.answers import UNNAMED
from adversharing.training import folder
from adversharing.training.console import say
from adversharing.training.workers import Device, Workers, chosen_device

_PAIRS_AT_ONCE = 8192  # candidates times context lines


class Selection(NamedTuple):
    addressee: str | None
    """None if nobody but the responder speaks in the context."""
    response: int
    addressee_probabilities: dict[str, float]
    response_probabilities: list[float]


class Exam(NamedTuple):
    """Samples with fixed candidates."""

    lines: np.ndarray
    candidates: np.ndarray
    truth: np.ndarray


def describe_skipped(skipped: Counter[str]) -> str:
    causes = "; ".join(f"{count:,} {cause}" for cause, count in skipped.most_common() if count)
    return f"{skipped.total():,} lines give no sample" + f": {causes}" * bool(causes)


def set_exam(
    corpus: Corpus,
    lines: np.ndarray,
    count: int | None,
    context: int,
    skipped: Counter[str],
    seed: int = 0,
) -> Exam:
    """With no `count`, there are as many candidates as the files fix, or else 2."""
    if count is None:
        count = min((len(corpus.fixed.get(line, "..")) for line in lines.tolist()), default=2)
    if not 2 <= count <= MAX_CANDIDATES:
        raise InputError(f"there are {count} candidates; expected 2 to {MAX_CANDIDATES:,}")
    lines = corpus.with_enough_candidates(lines, count, skipped)
    if not len(lines):
        raise InputError(f"there is no sample to score. {describe_skipped(skipped)}")
    return Exam(lines, *corpus.fixed_candidates(lines, count, context, seed))


class ChatSelector(folder.Savable):
    """Picks whom to address and what to say. Get one from `chat.train` or `chat.load`."""

    kind = "chat"

    def __init__(
        self,
        model: DynamicModel,
        vocabulary: Vocabulary,
        rarities: Rarities,
        settings: ChatSettings,
    ) -> None:
        self.model, self.vocabulary, self.rarities, self.settings = (
            model,
            vocabulary,
            rarities,
            settings,
        )

    @property
    def languages(self) -> list[str]:
        return sorted(self.rarities)

    @property
    def device(self) -> torch.device:
        return self.model.silent.device

    @property
    def vectors_frozen(self) -> bool:
        return not self.model.table.weight.requires_grad

    def saved(self) -> folder.Saved:
        """The critic serves training only, and is left out."""
        return folder.Saved(
            {
                "settings": self.settings.model_dump(),
                "languages": self.languages,
                "vectors_frozen": self.vectors_frozen,
            },
            self.vocabulary.to_json() | {"rarities": self.rarities},
            {k: v for k, v in self.model.state_dict().items() if not k.startswith("critic.")},
        )

    def evaluate(
        self,
        chats: Chats,
        *,
        language: str | None = None,
        candidates: int | None = None,
        seed: int = 0,
        layout: ChatLayout = ChatLayout(),
        quiet: bool = False,
    ) -> ChatScores:
        """Scores every sample. One whose addressee is not in its context counts as a wrong ADR.

        Args:
            language: That of documents which name none, or `auto`.
            candidates: By default as many as the files fix, or else 2.
            seed: Fixes the false candidates.
        """
        skipped = Counter[str]()
        documents = read_chats(chats, layout.with_language(language), skipped)
        for document in documents:
            document.language = self._known(document.language)
        corpus = Corpus(documents, skipped)
        exam = set_exam(corpus, corpus.samples, candidates, self.settings.context, skipped, seed)
        if not quiet:
            say(f"{len(exam.lines):,} samples; {describe_skipped(skipped)}")
        return self.score(self._batcher(corpus, quiet), exam)

    @torch.no_grad()
    def score(self, batcher: Batcher, exam: Exam, workers: Workers = Workers()) -> ChatScores:
        corpus, count, results = batcher.corpus, exam.candidates.shape[1], []
        size = max(1, _PAIRS_AT_ONCE // (count * self.settings.context))
        for start in workers.share(range(0, len(exam.lines), size)):
            lines, candidates, truth = (part[start : start + size] for part in exam)
            windows = corpus.windows(lines, self.settings.context)
            batch = batcher.batch(windows, candidates, corpus.language[lines])
            moved = batch.to(self.device)
            chances = log_probabilities(self.model(moved).scores, moved).cpu().numpy()
            agent, response = np.divmod(chances.reshape(len(lines), -1).argmax(1), count)
            losses = -chances[np.arange(len(lines)), windows.target.clip(0), truth][
                windows.target > 0
            ]
            right = marks(windows, truth, batch.overlaps.numpy(), agent, response)
            results.append((corpus.language[lines], right, losses))
        language, right, losses = map(np.concatenate, zip(*workers.gather(results), strict=True))
        cells = [
            LanguageScore(
                corpus.languages[index],
                int((language == index).sum()),
                dict(
                    zip(
                        SYSTEMS,
                        map(Accuracies._make, right[language == index].mean(0).tolist()),
                        strict=True,
                    )
                ),
            )
            for index in np.unique(language)
        ]
        return ChatScores(cells, count, float(losses.sum() / max(len(losses), 1)))

    def predict(
        self,
        context: Sequence[Mapping[str, Any]],
        responder: str,
        candidates: Sequence[str],
        *,
        language: str | None = None,
    ) -> Selection:
        """`context` has each line's `speaker`, `text` and any `addressee`, oldest first."""
        request = {
            "language": language,
            "responder": responder,
            "context": context,
            "candidates": candidates,
        }
        return self._select([self._document(Row("the request", 1, request), None)])[0]

    def predict_rows(
        self, source: Source, *, language: str | None = None, encoding: str = "utf-8"
    ) -> Iterator[dict[str, Any]]:
        """Streams each request, as `predict` takes it, with the `Selection`'s fields added."""
        rows = read_table(source, ["responder"], encoding)
        while chunk := list(itertools.islice(rows, 64)):
            selections = self._select_in_groups([self._document(row, language) for row in chunk])
            yield from (
                with_fields(row, s._asdict()) for row, s in zip(chunk, selections, strict=True)
            )

    def _known(self, language: str) -> str:
        if language == UNNAMED and len(self.languages) == 1:
            return self.languages[0]
        if language not in self.rarities:
            problem = (
                "no language is given" if language == UNNAMED else f"unknown language {language!r}"
            )
            raise InputError(f"{problem}; the model knows {self.languages}")
        return language

    def _batcher(self, corpus: Corpus, quiet: bool = False) -> Batcher:
        batcher = Batcher(corpus, self.vocabulary, self.rarities, self.settings.max_words)
        if not quiet:
            batcher.tell_of_cuts(say)
        return batcher

    def _document(self, row: Row, language: str | None) -> Document:
        """A request as its context, and then a line that holds the candidates."""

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
        for line in listed("context")[-self.settings.context :]:
            addressee = field(line, "addressee", needed=False) or None
            lines.append(
                Line(
                    field(line, "speaker"), addressee, without_name(field(line, "text"), addressee)
                )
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
            return Document(self._known(named), lines)
        except InputError as error:
            raise row.error(str(error)) from None

    def _select_in_groups(self, documents: list[Document]) -> list[Selection]:
        """A batch is padded to its most candidates, so only requests of like size share one."""
        sizes = [len(document.lines[-1].candidates) for document in documents]
        order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
        found: dict[int, Selection] = {}
        while order:
            count = max(1, _PAIRS_AT_ONCE // (sizes[order[0]] * self.settings.context))
            group, order = order[:count], order[count:]
            found.update(zip(group, self._select([documents[i] for i in group]), strict=True))
        return [found[i] for i in range(len(sizes))]

    @torch.no_grad()
    def _select(self, documents: list[Document]) -> list[Selection]:
        corpus = Corpus(documents, Counter())
        lines = corpus.bounds[1:] - 1
        offered = [corpus.fixed[line] for line in lines.tolist()]
        candidates = np.array(list(itertools.zip_longest(*offered, fillvalue=-1))).T.copy()
        windows = corpus.windows(lines, self.settings.context)
        batch = (
            self._batcher(corpus).batch(windows, candidates, corpus.language[lines]).to(self.device)
        )
        chances = log_probabilities(self.model(batch).scores, batch).exp().cpu().numpy()
        selections = []
        for pairs, people, own in zip(chances, windows.people.tolist(), offered, strict=True):
            names = [corpus.names[person] for person in people if person >= 0]
            agent, response = divmod(int(pairs.argmax()), pairs.shape[1])
            by_name = dict(zip(names[1:], pairs.sum(1)[1:].tolist(), strict=False))
            addressee = names[agent] if agent else None
            selections.append(
                Selection(addressee, response, by_name, pairs.sum(0)[: len(own)].tolist())
            )
        return selections


def load(path: str | os.PathLike[str], *, device: Device = None) -> ChatSelector:
    """Opens a saved model, on a GPU if there is one. No code in the folder is run."""
    config, words, weights = folder.load(Path(path), "chat")
    with folder.blaming(Path(path)):
        settings = ChatSettings.model_validate(config["settings"])
        vocabulary = vocabulary_from_json(words)
        with torch.random.fork_rng([]):
            model = build_model(
                SparseTable(weights["table.weight"], frozen=config["vectors_frozen"]), settings
            )
        model.load_state_dict(weights, assign=True)
        selector = ChatSelector(model.eval(), vocabulary, words["rarities"], settings)
    model.to(chosen_device(device))
    return selector
