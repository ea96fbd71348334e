"""Catches a language, task or label typed in two ways, which would silently become two."""

import unicodedata

from adversharing.errors import InputError


class Spellings:
    """A set of names that refuses one differing from another only in case, width or a full stop."""

    def __init__(self, noun: str) -> None:
        self.noun = noun
        self.names: set[str] = set()
        self._typed: dict[str, str] = {}

    def add(self, name: str) -> None:
        if name in self.names:
            return
        folded = unicodedata.normalize("NFKC", name).casefold()
        other = self._typed.setdefault(folded.removesuffix(".") or folded, name)
        if other != name:
            raise InputError(
                f"the {self.noun}s {other!r} and {name!r} look like one; spell them alike, or make "
                "them differ more"
            )
        self.names.add(name)
