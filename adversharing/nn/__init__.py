"""Faster layers that take the place of torch's own, with no other change to a model."""

from adversharing.nn.recurrent import GRU, LSTM

__all__ = ["GRU", "LSTM"]
