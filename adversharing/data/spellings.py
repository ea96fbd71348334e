"""Catches a language, task or label typed in two ways, which would silently become two."""

import re

from adversharing.errors import InputError
from adversharing.portable.words import fold

_REMEDIES = {"label": ", or pass --set exact_labels=true if they are two"}


class Spellings:
    """A set of names that refuses one which differs from another only as slips of typing do.

    Those are case, width, a final full stop, and a space, hyphen or underscore for one another.
    If `exact`, it refuses none.
    """

    def __init__(self, noun: str, exact: bool = False) -> None:
        self.noun, self.exact = noun, exact
        self.names: set[str] = set()
        self._typed: dict[str, str] = {}

    def add(self, name: str, *, trusted: bool = False) -> None:
        if name in self.names:
            return
        folded = re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", fold(name))
        other = self._typed.setdefault(folded.removesuffix(".") or folded, name)
        if other != name and not (self.exact or trusted):
            raise InputError(
                f"the {self.noun}s {other!r} and {name!r} look like one; spell them alike"
                + _REMEDIES.get(self.noun, ", or make them differ more")
            )
        self.names.add(name)
