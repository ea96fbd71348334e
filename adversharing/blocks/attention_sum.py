"""Attention pooling as a module."""

import torch
from torch import Tensor, nn

from adversharing.blocks.buffers import Initialised
from adversharing.functional import attention_sum


class AttentionSum(Initialised):
    """Pools `[batch, time, dim]` into `[batch, dim]` by learned attention.

    Args:
        dim: The features' width.
        project: Whether a token's score is `q · tanh(W x + b)` (Yang et al. 2016) or
            `q · tanh(x)` (Zhou et al. 2016).

    Example:
        >>> mask = torch.tensor([[True, True, False], [True, True, True]])
        >>> ash.AttentionSum(8)(torch.randn(2, 3, 8), mask).shape
        torch.Size([2, 8])
    """

    def __init__(self, dim: int, *, project: bool = True) -> None:
        super().__init__()
        if dim < 1:
            raise ValueError(f"dim is {dim}; expected at least 1")
        self.query = nn.Parameter(torch.empty(dim))
        self.weight = nn.Parameter(torch.empty(dim, dim)) if project else None
        self.bias = nn.Parameter(torch.empty(dim)) if project else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = len(self.query) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, *, reverse: float | Tensor | None = None
    ) -> Tensor:
        """With `reverse`, x's gradient is multiplied by `-reverse`, at no extra cost."""
        return attention_sum(x, self.query, self.weight, self.bias, mask=mask, reverse=reverse)

    def extra_repr(self) -> str:
        return f"{len(self.query)}, project={self.weight is not None}"
