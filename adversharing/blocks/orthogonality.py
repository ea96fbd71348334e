"""Keeps a private encoder from repeating the shared one (Liu, Qiu and Huang 2017)."""

from torch import Tensor
from torch.nn.functional import normalize

from adversharing._runtime.checks import full_precision
from adversharing._runtime.native import accumulator
from adversharing._runtime.transfers import upload


def orthogonality_penalty(shared: Tensor, private: Tensor, mask: Tensor | None = None) -> Tensor:
    """`‖SᵀP / n‖²` over n vectors or real tokens, centred and of unit length; from 0 to 1."""

    def rows(x: Tensor) -> Tensor:
        x = x.flatten(0, -2).to(accumulator(x.dtype))
        if mask is not None:
            x = x.index_select(0, upload(mask.flatten().nonzero()[:, 0], x.device))
        return normalize(x - x.sum(0) / max(len(x), 1), dim=1, eps=1e-6)

    if shared.shape[:-1] != private.shape[:-1]:
        raise ValueError(
            f"the shared output is {list(shared.shape)} and the private one {list(private.shape)}; "
            "expected both to be pooled, or neither"
        )
    with full_precision(shared):
        s, p = rows(shared), rows(private)
        return (s.T @ p / max(len(s), 1)).square().sum()
