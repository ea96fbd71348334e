"""`state_dict`s of format 1 load, and the blocks then give what they gave."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import adversharing as ash
from tests.blocks.zoo import ADVERSARIES, LAYERS

SAVED = load_file(Path(__file__).parents[1] / "saved_models" / "format-1" / "blocks.safetensors")
BLOCKS = LAYERS | {name: lambda make=make: make(3) for name, make in ADVERSARIES.items()}
BLOCKS["self-trained"] = lambda: ash.WassersteinCritic(6, 3, critic_steps=2, scale=ash.Ramp(5))
BLOCKS["70 domains"] = lambda: ash.WassersteinCritic(6, 70, hidden=1)


@pytest.mark.parametrize("name", [name for name in BLOCKS if f"{name}: result" in SAVED])
def test_a_block_of_format_1(name):
    block, (x, domain, mask) = BLOCKS[name]().eval(), (SAVED[k] for k in ("x", "domain", "mask"))
    prefix = f"{name}/"
    block.load_state_dict({k[len(prefix) :]: v for k, v in SAVED.items() if k.startswith(prefix)})
    if isinstance(block, ash.WassersteinCritic):
        result = block(x, domain, mask).distance
    elif isinstance(block, ash.Adversary):
        out = block(x, domain, mask, condition=domain % 2 if name == "cdan" else None)
        result = out.logits
    else:
        result = block(x) if name == "GradientReversal" else block(x, mask)
    torch.testing.assert_close(result, SAVED[f"{name}: result"])
