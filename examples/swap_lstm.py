"""Speeds up a model that has torch's own LSTM in it, and checks that its results are the same."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import adversharing as ash

trained = nn.LSTM(32, 64, batch_first=True, bidirectional=True)
x, lengths = torch.randn(3, 10, 32), torch.tensor([4, 10, 7])
packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
before = trained(packed)

# One line, and the model's code stays as it is.
ash.fuse(trained)
torch.testing.assert_close(trained(packed), before)

# BiLSTM takes the same weights, and a mask in place of the packing.
lstm = ash.BiLSTM(32, 64)
lstm.load_state_dict(trained.state_dict())
masked = lstm(x, mask=torch.arange(10) < lengths[:, None])
torch.testing.assert_close(masked, pad_packed_sequence(before[0], batch_first=True)[0])
