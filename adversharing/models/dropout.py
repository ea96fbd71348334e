"""Dropout that does not wait for the CPU's random number generator."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """On a CPU it cuts each random 64 bits into four draws, so its rate is a multiple of 2⁻¹⁶."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        if not input.is_cpu:
            return super().forward(input)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        bits = input.new_empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: input.numel()].view(input.shape) >= dropped - 2**15
        return input * kept.to(input.dtype).mul_(2**16 / (2**16 - dropped))
