"""The fused ops as functions."""

from adversharing.ops.attention_sum import attention_sum
from adversharing.ops.reverse_gradient import reverse_gradient

__all__ = ["attention_sum", "reverse_gradient"]
