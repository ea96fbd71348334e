"""Dropout that does not wait for the CPU's random number generator."""

from torch import Tensor, nn

from adversharing.ops.dropout import dropout


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training and self.p else input
