"""The ops in plain PyTorch, each in every way that is the fastest at some size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return -grad


def _pool(x: Tensor, scores: Tensor) -> Tensor:
    return torch.bmm(scores.softmax(1)[:, None].to(x.dtype), x)[:, 0]


def attention(x: Tensor, mask: Tensor | None, query: Tensor, *projection: Tensor) -> Tensor:
    scores = (linear(x, *projection) if projection else x).tanh() @ query
    return _pool(x, scores if mask is None else scores.masked_fill(~mask, -torch.inf))


def gathered_attention(x: Tensor, mask: Tensor, query: Tensor, *projection: Tensor) -> Tensor:
    """Scores the real tokens only."""
    real = mask.flatten().nonzero()[:, 0]
    keys = x.flatten(0, 1).index_select(0, real)
    scores = (linear(keys, *projection) if projection else keys).tanh() @ query
    padded = scores.new_full((mask.numel(),), -torch.inf).index_copy(0, real, scores)
    return _pool(x, padded.view(mask.shape))


def pack(x: Tensor, mask: Tensor) -> Any:
    return pack_padded_sequence(x, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)


class PackedBiLSTM(nn.Module):
    """The usual way: one `nn.LSTM`, on a packed sequence if there is padding."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.lstm = nn.LSTM(ours.input_size, ours.hidden_size, batch_first=True, bidirectional=True)
        self.lstm.load_state_dict(ours.state_dict())

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return self.lstm(x)[0]
        return pad_packed_sequence(self.lstm(pack(x, mask))[0], True, total_length=x.shape[1])[0]


class FlippedBiLSTM(nn.Module):
    """Two dense `nn.LSTM`s, one on flipped rows. They pay for padding, but a CPU fuses them."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.ways = nn.ModuleList(
            nn.LSTM(ours.input_size, ours.hidden_size, batch_first=True) for _ in range(2)
        )
        for way, suffix in zip(self.ways, ("", "_reverse"), strict=True):
            way.load_state_dict({name: getattr(ours, name + suffix) for name in way.state_dict()})

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mask, steps = mask.to(x.device), torch.arange(mask.shape[1], device=x.device)
        mirror = torch.where(mask, mask.sum(1, keepdim=True) - 1 - steps, steps)
        places = (mirror + torch.arange(len(x), device=x.device)[:, None] * len(steps)).flatten()

        def flip(y: Tensor) -> Tensor:
            return y.flatten(0, 1).index_select(0, places).view(y.shape)

        return torch.cat([self.ways[0](x)[0], flip(self.ways[1](flip(x))[0])], 2) * mask[..., None]


BILSTMS: dict[str, Callable[[Any], nn.Module]] = {
    "packed nn.LSTM": PackedBiLSTM,
    "flipped nn.LSTM": FlippedBiLSTM,
}
