"""Domain confusion (Tzeng et al. 2015)."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from adversharing._runtime.private import is_bare_linear
from adversharing.blocks.adversary import Verdict
from adversharing.blocks.discriminator import guess_domains
from adversharing.blocks.samples import Samples
from adversharing.ops.losses.confusion import confuse, confusion


class Confusion(nn.Module):
    """An MLP learns the domain, and the encoder pulls the MLP's guess towards uniform.

    The encoder's loss is lowest where the MLP knows nothing, so unlike reversal it has nothing to
    gain by overshooting.
    """

    def __init__(self, dim: int, domains: int, hidden: int = 128) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(dim, hidden), nn.Linear(hidden, domains)
        self.register_load_state_dict_pre_hook(type(self)._migrate)

    def forward(self, samples: Samples) -> Verdict:
        hidden, output = self.hidden, self.output
        if not (is_bare_linear(hidden) and is_bare_linear(output)):
            return _confuse(nn.Sequential(hidden, nn.ReLU(), output), samples)
        network = hidden.weight, hidden.bias, output.weight, output.bias
        return Verdict(*confusion(samples.pooled(), network, samples.weighted(), samples.balanced))

    def _migrate(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        # Format 1 held the last batch's moments, where the block now holds its rows.
        for name in ("remembered", "seen"):
            state.pop(prefix + name, None)


class OwnConfusion(nn.Module):
    """Domain confusion with the caller's network in place of the MLP."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, samples: Samples) -> Verdict:
        return _confuse(self.network, samples)


def _confuse(network: nn.Module, samples: Samples) -> Verdict:
    guess = partial(guess_domains, network, domains=samples.member.shape[1])
    frozen = partial(guess, frozen=True)
    return Verdict(*confuse(samples.pooled(), guess, frozen, samples.weighted(), samples.balanced))
