"""One hidden layer over rows of numbers, dense or sparse."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn


class TableEncoder(nn.Module):
    """`relu(Linear(dropout(x)))`, for a float32 array or a SciPy CSR matrix, on the CPU.

    Wide tables repeat their evidence over many columns, so they lose more of them to dropout.
    """

    def __init__(self, columns: int, width: int) -> None:
        super().__init__()
        self.dropout = 0.4 if columns > 200 else 0.1 if columns > 10 else 0.0
        self.weight = nn.Parameter(torch.empty(columns, width).uniform_(-1, 1) * columns**-0.5)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Any) -> Tensor:
        if isinstance(x, np.ndarray):
            return torch.addmm(self.bias, torch.from_numpy(self._dropped(x)), self.weight).relu()
        dropped = sparse.csr_array((self._dropped(x.data), x.indices, x.indptr), x.shape)
        return (_SparseProduct.apply(dropped, self.weight) + self.bias).relu()

    def _dropped(self, values: np.ndarray) -> np.ndarray:
        """It draws a byte for each value. `nn.Dropout` would take longer than a whole step."""
        if not (self.training and self.dropout):
            return values
        words = torch.empty(values.size // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws, least = words.numpy().view(np.uint8)[: values.size], round(256 * self.dropout)
        return values * (draws.reshape(values.shape) >= least) * np.float32(256 / (256 - least))


class _SparseProduct(torch.autograd.Function):
    """SciPy's product, whose gradient takes a fraction of the time of `embedding_bag`'s."""

    @staticmethod
    def forward(ctx: Any, x: sparse.csr_array, weight: Tensor) -> Tensor:
        ctx.x = x
        return torch.from_numpy(x @ weight.detach().numpy())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(ctx.x.T @ grad.numpy())
