"""Swaps the recurrent layers of an existing model for ours."""

import functools
from typing import Any

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from adversharing.nn.recurrent import GRU, LSTM

_FUSED = {nn.LSTM: LSTM, nn.GRU: GRU}


def fuse[M: nn.Module](model: M) -> M:
    """Makes every `nn.LSTM` and `nn.GRU` in a model an `ash.nn.LSTM` or `ash.nn.GRU`, in place.

    The layers keep their `Parameter` objects and their hooks, so optimizers and checkpoints go on
    working. A subclass with its own `forward`, or a layer with a parametrization, is left alone.

    Args:
        model: Any module, which may be such a layer itself.

    Returns:
        The same model.

    Example:
        >>> model = ash.fuse(torch.nn.ModuleDict({"encoder": torch.nn.LSTM(8, 5)}))
        >>> isinstance(model["encoder"], ash.nn.LSTM)
        True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
    for layer in model.modules():
        kind: Any = type(layer)
        for original in (nn.LSTM, nn.GRU):
            inherits = isinstance(layer, original) and kind.forward is original.forward
            if inherits and not is_parametrized(layer):
                layer.__class__ = _fused_class(kind)
    return model


@functools.cache
def _fused_class(original: type) -> type:
    """For a subclass of torch's layer, a class that keeps its methods and takes our `forward`."""
    if original in _FUSED:
        return _FUSED[original]

    def reduce(self: nn.Module, _: int) -> tuple[Any, ...]:
        return _blank, (original,), self.__getstate__()  # Pickle cannot find this class by name.

    ours = LSTM if issubclass(original, nn.LSTM) else GRU
    members = {"_original": original, "__reduce_ex__": reduce}
    return type(original.__name__, (original, ours), members)


def _blank(original: type) -> object:
    return object.__new__(_fused_class(original))
