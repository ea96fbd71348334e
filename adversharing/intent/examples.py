"""Utterances as the arrays that the model reads."""

from typing import NamedTuple

import numpy as np

from adversharing.intent.settings import IntentSettings
from adversharing.portable.answers import Cell
from adversharing.portable.encoded import EncodedTexts


class Examples(NamedTuple):
    cells: list[Cell]
    """Each example's language and task, as it is to be reported."""
    texts: EncodedTexts
    rows: np.ndarray
    """Each one's row of the grid."""
    columns: np.ndarray
    """Each one's column of the grid."""
    labels: np.ndarray
    """Negative where there is none, or one that the model lacks."""


def table_of(settings: IntentSettings, cell: Cell) -> str:
    """The part of the vocabulary that a cell uses. Separate parts are separate embedding tables."""
    return "" if settings.shares_all else settings.row(*cell)
