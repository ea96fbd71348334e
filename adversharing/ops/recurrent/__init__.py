"""LSTM and GRU layers over real tokens only. `csrc/recurrent.h` has the layout."""

from adversharing.ops.recurrent.op import draw_keep, packed_recurrent, recurrent
from adversharing.ops.recurrent.specification import packed_reference, reference

__all__ = ["draw_keep", "packed_recurrent", "packed_reference", "recurrent", "reference"]
