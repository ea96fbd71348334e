"""Running state that starts at zero."""

from typing import Any

import torch
from torch import Tensor, nn


class Zeroed(nn.Module):
    """Holds buffers that fill in training. A `state_dict` with none of them starts them afresh."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def reset_parameters(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if not any(prefix + name in state for name, _ in self.named_buffers()):
            for name, buffer in self.named_buffers():
                state[prefix + name] = torch.zeros_like(buffer, device="cpu")
        super()._load_from_state_dict(state, prefix, *rest)
