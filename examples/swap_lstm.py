"""Swaps a trained bidirectional `nn.LSTM` for `BiLSTM`, which needs no packing."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import adversharing as ash

trained = nn.LSTM(32, 64, batch_first=True, bidirectional=True)
x, lengths = torch.randn(3, 10, 32), torch.tensor([4, 10, 7])
packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
before, _ = pad_packed_sequence(trained(packed)[0], batch_first=True)

lstm = ash.BiLSTM(32, 64)
lstm.load_state_dict(trained.state_dict())
after = lstm(x, mask=torch.arange(10) < lengths[:, None])

torch.testing.assert_close(after, before)
