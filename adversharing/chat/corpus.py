"""Conversations as flat arrays, and the samples in them. A sample is only a line's number."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adversharing.data.chats import Document
from adversharing.models.chat import NOBODY, OUTSIDER
from adversharing.portable.words import fold

_REDRAWS = 8


class Windows(NamedTuple):
    """The contexts of some samples, oldest line first."""

    texts: np.ndarray
    mask: np.ndarray
    speakers: np.ndarray
    addressees: np.ndarray
    people: np.ndarray
    """`[samples, agents]`: who each agent is, or -1."""
    target: np.ndarray
    """The agent whom each sample addresses; negative if they are not in the window."""


class Corpus:
    """Texts are numbered once per language, and people once per document.

    Attributes:
        samples: The lines whose addressee has spoken before and is not their speaker.
    """

    def __init__(self, documents: Sequence[Document], skipped: Counter[str]) -> None:
        self.languages = sorted({document.language for document in documents})
        self.names: list[str] = []
        numbers: dict[str, dict[str, int]] = {language: {} for language in self.languages}
        self.texts: list[str] = []
        self.text_languages: list[str] = []
        self.fixed: dict[int, list[int]] = {}
        texts: list[int] = []
        speakers, addressees, samples = [], [], []

        def number(text: str, language: str) -> int:
            found = numbers[language].setdefault(text, len(self.texts))
            if found == len(self.texts):
                self.texts.append(text)
                self.text_languages.append(language)
            return found

        def person(name: str) -> int:
            if name not in people:
                people[name] = len(self.names)
                self.names.append(name)
            return people[name]

        for document in documents:
            people: dict[str, int] = {}
            spoken: set[str] = set()
            for speaker, addressee, text, candidates in document.lines:
                if candidates:
                    self.fixed[len(texts)] = [number(c, document.language) for c in candidates]
                if addressee is None:
                    skipped["address nobody"] += 1
                elif addressee == speaker:
                    skipped["address their own speaker"] += 1
                elif addressee not in spoken:
                    skipped["address someone who has not spoken yet"] += 1
                elif not text:
                    skipped["hold nothing but a name"] += 1
                else:
                    samples.append(len(texts))
                spoken.add(speaker)
                speakers.append(person(speaker))
                addressees.append(NOBODY if addressee is None else person(addressee))
                texts.append(number(text, document.language))

        self.speaker, self.addressee, self.text, self.samples = (
            np.array(values, dtype=np.int64) for values in (speakers, addressees, texts, samples)
        )
        sizes = [len(document.lines) for document in documents]
        self.bounds = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        self.document = np.repeat(np.arange(len(sizes)), sizes)
        self.language = np.repeat([self.languages.index(d.language) for d in documents], sizes)
        # Texts that differ only in case or spacing are the same response. Empty ones are 0.
        wordings = {"": 0}
        self.wording = np.array(
            [wordings.setdefault("".join(fold(text).split()), len(wordings)) for text in self.texts]
        )

    def with_enough_candidates(
        self, lines: np.ndarray, count: int, skipped: Counter[str]
    ) -> np.ndarray:
        """Those of the lines whose documents can supply `count` different responses."""
        wordings, base = self.wording[self.text], len(self.wording) + 1
        distinct = np.unique((self.document * base + wordings)[wordings > 0]) // base
        enough = np.bincount(distinct, minlength=len(self.bounds))[self.document[lines]] >= count
        for i in np.flatnonzero(~enough):
            enough[i] = len(set(self.wording[self.fixed.get(lines[i], [])]) - {0}) >= count
        skipped[f"are in documents with under {count} different texts"] += int((~enough).sum())
        return lines[enough]

    def windows(self, lines: np.ndarray, size: int) -> Windows:
        places = lines[:, None] + np.arange(-size, 0)
        mask = places >= self.bounds[self.document[lines], None]
        places = np.where(mask, places, lines[:, None])
        # The responder, and then the speakers from the latest back: first appearances are agents.
        roll = np.concatenate([self.speaker[lines, None], self.speaker[places[:, ::-1]]], 1)
        first = (roll[:, :, None] == roll[:, None, :]).argmax(2) == np.arange(size + 1)
        people = np.full((len(lines), first.sum(1).max(initial=1)), -1)
        people[np.arange(people.shape[1]) < first.sum(1, keepdims=True)] = roll[first]

        def agent(who: np.ndarray) -> np.ndarray:
            same = who[..., None] == people[:, None, :]
            return np.where(who == NOBODY, NOBODY, np.where(same.any(2), same.argmax(2), OUTSIDER))

        return Windows(
            np.where(mask, self.text[places], 0),
            mask,
            agent(self.speaker[places]),
            agent(np.where(mask, self.addressee[places], NOBODY)),
            people,
            agent(self.addressee[lines, None])[:, 0],
        )

    def addressee_in_window(self, lines: np.ndarray, size: int) -> np.ndarray:
        """Samples' addressees have spoken before; this says whether that was recent enough."""
        total = len(self.speaker)
        turns = np.sort(self.speaker * total + np.arange(total))
        wanted = self.addressee[lines] * total + lines
        return wanted - turns[np.searchsorted(turns, wanted) - 1] <= size

    def draw_candidates(
        self, lines: np.ndarray, count: int, context: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """`[samples, count]` texts in random order, and where the true one is in each row.

        False candidates are the file's own if it has any, and else other lines of the document.
        They differ from the true one and from each other. A copy of a context line would give
        itself away, so those are used only where a document has nothing else.
        """
        chosen = np.full((len(lines), count), -1)
        chosen[:, 0] = self.text[lines]
        for i, line in enumerate(lines.tolist() if self.fixed else ()):
            false = [text for text in self.fixed.get(line, ()) if text != chosen[i, 0]][: count - 1]
            chosen[i, 1 : 1 + len(false)] = false
        starts, ends = self.bounds[self.document[lines]], self.bounds[self.document[lines] + 1]

        def unusable() -> np.ndarray:
            wording = np.where(chosen < 0, 0, self.wording[chosen])
            return (wording == 0) | np.tril(wording[:, :, None] == wording[:, None, :], -1).any(2)

        for _ in range(_REDRAWS):
            rows, slots = unusable().nonzero()
            if not len(rows):
                break
            drawn = rng.integers(starts[rows], ends[rows])
            in_context = (drawn < lines[rows]) & (drawn >= lines[rows] - context)
            chosen[rows, slots] = np.where(in_context, -1, self.text[drawn])
        left = unusable()
        for row in np.flatnonzero(left.any(1)):
            pool = rng.permutation(np.arange(starts[row], ends[row]))
            pool = pool[
                np.argsort((pool < lines[row]) & (pool >= lines[row] - context), kind="stable")
            ]
            options = np.concatenate([chosen[row, ~left[row]], self.text[pool]])
            wordings, firsts = np.unique(self.wording[options], return_index=True)
            chosen[row] = options[np.sort(firsts[wordings > 0])[:count]]
        order = rng.random(chosen.shape).argsort(1)
        return np.take_along_axis(chosen, order, 1), order.argmin(1)

    def fixed_candidates(
        self, lines: np.ndarray, count: int, context: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Candidates that depend on the seed and on each line's own document alone."""
        drawn = []
        for part in np.split(lines, np.flatnonzero(np.diff(self.document[lines])) + 1):
            rng = np.random.default_rng([seed, zlib.crc32(self.texts[self.text[part[0]]].encode())])
            pieces = np.array_split(part, -(-len(part) * count**2 // 10**7))
            drawn += [
                self.draw_candidates(piece, count, context, rng) for piece in pieces if len(piece)
            ]
        candidates, truths = zip(*drawn, strict=True)
        return np.concatenate(candidates), np.concatenate(truths)
