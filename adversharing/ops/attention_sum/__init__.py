"""Attention pooling. `csrc/attention_sum.h` has the mathematics."""

from adversharing.ops.attention_sum.op import attention_sum
from adversharing.ops.attention_sum.specification import reference

__all__ = ["attention_sum", "reference"]
