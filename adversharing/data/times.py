"""Puts a conversation's rows in the order in which they were said."""

import contextlib
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import pairwise

_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
_DATES = ("%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y")


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _by_format(form: str) -> Callable[[str], float]:
    return lambda text: _seconds(datetime.strptime(text.replace(",", ""), form))


_EXACT: list[Callable[[str], float]] = [float, lambda text: _seconds(datetime.fromisoformat(text))]
_LOOSE = [_by_format(f"{day} {clock}".strip()) for day in ("", *_DATES) for clock in _CLOCKS]


def speaking_order(times: Sequence[str]) -> list[int]:
    """The rows' numbers, oldest first. Rows whose times cannot be read stay as they are.

    A clock may have passed midnight, and a date may have its day or its month first. Such times can
    show that the rows are newest first, but are not sorted by.
    """
    order = list(range(len(times)))
    for read in (*_EXACT, *_LOOSE):
        with contextlib.suppress(ValueError):
            moments = [read(time.strip("[] ")) for time in times]
            rises, falls = (
                sum(sign * (b - a) > 0 for a, b in pairwise(moments)) for sign in (1, -1)
            )
            if read in _EXACT:  # Rows of one moment are reversed with the rest.
                return sorted(order[::-1] if falls > rises else order, key=moments.__getitem__)
            return order[::-1] if falls > max(rises, 1) else order
    return order
