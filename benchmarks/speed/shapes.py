"""Batches to time. Each seed gives other sizes, so that nothing can be tuned to a fixed list."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.harness import Setup

# Log-normal fits, as a median and a spread, to the words in public utterances and IRC lines.
UTTERANCES, IRC_LINES = (9.3, 0.63), (7.9, 1.01)


class Shape(NamedTuple):
    mask: Tensor
    width: int

    def __str__(self) -> str:
        batch, time = self.mask.shape
        return f"{batch}x{time}x{self.width}, {self.mask.float().mean():.0%} real"

    def features(self) -> Tensor:
        x = torch.randn(*self.mask.shape, self.width, device=self.mask.device)
        return (x * self.mask[..., None]).requires_grad_()


def lengths(rng: np.random.Generator, count: int, fit: tuple[float, float]) -> np.ndarray:
    return rng.lognormal(np.log(fit[0]), fit[1], count).round().clip(1, 100).astype(np.int64)


def mask_of(lengths: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    return torch.tensor(np.arange(lengths.max()) < lengths[:, None], device=device)


def words(rng: np.random.Generator, shape: int | tuple[int, ...], vocabulary: int) -> np.ndarray:
    """Word numbers that repeat about as often as in IRC logs."""
    chances = (np.arange(vocabulary) + 2.7) ** -1.22
    return rng.choice(vocabulary, shape, p=chances / chances.sum())


def near(setup: Setup, size: int) -> int:
    return max(1, round(size * setup.rng.uniform(0.8, 1.25)))


def ragged(setup: Setup) -> list[Shape]:
    """Lengths like the data's, and then evenly spread ones from very short to very long."""
    rng, shapes = setup.rng, []
    for batch, fit, width in (
        (32, UTTERANCES, 400),
        (64, UTTERANCES, 128),
        (256, IRC_LINES, 256),
        (8, UTTERANCES, near(setup, 200)),
        (128, UTTERANCES, near(setup, 600)),
    ):
        shapes.append(Shape(mask_of(lengths(rng, near(setup, batch), fit), setup.device), width))
    for batch, time, width in (
        (512, 5, near(setup, 100)),
        (16, near(setup, 60), 1024),
        (48, near(setup, 150), near(setup, 300) | 1),
        (4, 2000, 64),
    ):
        drawn = np.append(rng.integers(1, time, batch - 1), time)
        shapes.append(Shape(mask_of(drawn, setup.device), width))
    return shapes[:4] if setup.quick else shapes


def unpadded(setup: Setup) -> list[Shape]:
    sizes = [
        (1, near(setup, 12), 400),
        (near(setup, 32), near(setup, 30), near(setup, 400)),
        (1, 2000, near(setup, 128) | 1),
        (near(setup, 16), near(setup, 50), 1024),
        (near(setup, 200), near(setup, 20), 256),
    ]
    return [
        Shape(torch.ones(batch, time, dtype=torch.bool, device=setup.device), width)
        for batch, time, width in (sizes[:2] if setup.quick else sizes)
    ]


def large(setup: Setup) -> list[Shape]:
    """Ragged batches that keep a GPU busy, where the usual ones mostly keep it waiting."""
    if setup.device.type == "cpu" or not torch.version.cuda:
        return []
    return [
        Shape(mask_of(drawn, setup.device), width)
        for drawn, width in (
            (lengths(setup.rng, near(setup, 4096), IRC_LINES), 256),
            (setup.rng.integers(1, 513, near(setup, 256)), 768),
        )
    ]
