"""Modules whose tensors are given their first values whoever allocates them."""

from typing import Any

import torch
from torch import Tensor, nn


class Initialised(nn.Module):
    """A module whose own tensors `reset_parameters` fills.

    Hugging Face's `from_pretrained` builds a model with no memory, allocates what the checkpoint
    lacks, and initialises only the kinds of layer that it knows. It then marks every module as
    initialised, which is our cue to make that true.
    """

    def reset_parameters(self) -> None:
        raise NotImplementedError

    @property
    def _is_hf_initialized(self) -> bool:
        return vars(self).get("_marked", False)

    @_is_hf_initialized.setter
    def _is_hf_initialized(self, marked: bool) -> None:
        if marked and not self._is_hf_initialized:
            own = [*self.parameters(), *self.buffers()]
            loaded = [
                (t, t.detach().clone()) for t in own if getattr(t, "_is_hf_initialized", False)
            ]
            self.reset_parameters()
            for tensor, value in loaded:
                tensor.data.copy_(value)
        vars(self)["_marked"] = marked


class Zeroed(Initialised):
    """Holds buffers that fill in training. A `state_dict` with none of them starts them afresh."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self.register_load_state_dict_pre_hook(type(self)._fill_missing)

    def reset_parameters(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()

    def _fill_missing(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if not any(prefix + name in state for name, _ in self.named_buffers()):
            for name, buffer in self.named_buffers():
                state[prefix + name] = torch.zeros_like(buffer, device="cpu")
