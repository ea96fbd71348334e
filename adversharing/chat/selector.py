"""A trained chat model with its vocabulary: what users load, score and ask."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from adversharing.chat import scoring
from adversharing.chat.batches import Batcher
from adversharing.chat.corpus import Corpus
from adversharing.chat.lexical import Rarities
from adversharing.chat.requests import Selection, read_request, select
from adversharing.chat.scores import ChatScores
from adversharing.chat.scoring import EvaluationSet, describe_skipped, evaluation_set
from adversharing.chat.settings import ChatSettings
from adversharing.chat.vocabulary import Vocabulary, vocabulary_from_json
from adversharing.data.chats import ChatLayout, Chats, read_chats
from adversharing.data.tables import Row, Source, read_table, with_fields
from adversharing.errors import InputError
from adversharing.models.chat import DynamicModel, build_model
from adversharing.models.embeddings import SparseTable
from adversharing.portable.answers import UNNAMED
from adversharing.training import folder
from adversharing.training.console import say
from adversharing.training.workers import Device, Workers, chosen_device


class ChatSelector(folder.Savable):
    """Picks whom to address and what to say. Get one from `chat.train` or `chat.load`.

    Example:
        >>> from adversharing import chat, demo_data
        >>> chats = demo_data.chats("train", 4)
        >>> model = chat.train(chats, method="source-only", epochs=1, quiet=True)
        >>> context = [{"speaker": "user1", "text": "my wifi is slow"}]
        >>> model.predict(context, "user2", ["which card?", "hello"], language="en").addressee
        'user1'
    """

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
            chats: Files, folders or records.
            language: The language of documents that name none, or `auto` to detect it.
            candidates: How many each sample has. By default as many as the files fix, or else 2.
            seed: Fixes the false candidates.
            layout: How to read the files.
            quiet: Whether to keep silent about lines that are cut or give no sample.
        """
        skipped = Counter[str]()
        documents = read_chats(chats, layout.with_language(language), skipped)
        for document in documents:
            document.language = self._known(document.language)
        corpus = Corpus(documents, skipped)
        evaluated = evaluation_set(
            corpus, corpus.samples, candidates, self.settings.context, skipped, seed
        )
        if not quiet:
            say(f"{len(evaluated.lines):,} samples; {describe_skipped(skipped)}")
        return self.score(self._batcher(corpus, quiet), evaluated)

    def score(
        self, batcher: Batcher, evaluated: EvaluationSet, workers: Workers = Workers()
    ) -> ChatScores:
        return scoring.score(self.model, batcher, evaluated, self.settings.context, workers)

    def predict(
        self,
        context: Sequence[Mapping[str, Any]],
        responder: str,
        candidates: Sequence[str],
        *,
        language: str | None = None,
    ) -> Selection:
        """Chooses whom the responder addresses, and with which of the candidates.

        Args:
            context: The lines, oldest first, each with `speaker`, `text` and any `addressee`.
            responder: The name of the person who speaks next.
            candidates: The texts that they might say.
            language: Needed if the model knows several.
        """
        request = {
            "language": language,
            "responder": responder,
            "context": context,
            "candidates": candidates,
        }
        return self._select([Row("the request", 1, request)], None)[0]

    def predict_rows(
        self, source: Source, *, language: str | None = None, encoding: str = "utf-8"
    ) -> Iterator[dict[str, Any]]:
        """Streams each request with the fields of its `Selection` added.

        Args:
            source: Files or records, whose fields are the arguments of `predict`.
            language: The language of requests that name none.
            encoding: The files' encoding.
        """
        rows = read_table(source, ["responder"], encoding)
        while chunk := list(itertools.islice(rows, 64)):
            selections = self._select(chunk, language)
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

    def _select(self, rows: list[Row], language: str | None) -> list[Selection]:
        context = self.settings.context
        documents = [read_request(row, language, self._known, context) for row in rows]
        return select(self.model, documents, self._batcher, context)


def load(path: str | os.PathLike[str], *, device: Device = None) -> ChatSelector:
    """Opens a saved model. No code in the folder is run.

    Args:
        path: The folder that `train` or `save` wrote.
        device: By default a GPU if there is one.

    Example:
        >>> from adversharing import chat, demo_data
        >>> chats = demo_data.chats("train", 4)
        >>> model = chat.train(chats, method="source-only", epochs=1, quiet=True)
        >>> model.save("model")
        >>> chat.load("model").languages
        ['en', 'ja']
    """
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
