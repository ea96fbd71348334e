"""Your own encoder, five languages and two tasks with cells missing, under bf16, DDP and compile.

    torchrun --nproc-per-node 2 everything_at_once.py FOLDER STEPS

Run it again with more steps, and it resumes. The lines that adversharing adds end in `# +`.
"""

import os
import sys
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

import adversharing as ash  # +

LANGUAGES = ["en", "de", "ja", "pt", "ru"]
CELLS = torch.tensor([[0, 0], [0, 1], [1, 0], [2, 0], [2, 1], [3, 1], [4, 0]])  # language, task


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 32))
        self.heads = nn.Linear(32, 2 * 3)
        self.adversary = ash.DomainAdversary(32, LANGUAGES, scale=ash.Ramp(100))  # +

    def forward(self, x: Tensor, mask: Tensor, cell: Tensor, label: Tensor) -> Tensor:
        (language, task), h = cell.unbind(1), self.encoder(x)
        guessed = self.adversary(h, language, mask)  # +
        h = guessed.features  # +
        logits = self.heads((h * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
        logits = torch.where(task[:, None] == 0, *logits.chunk(2, 1))
        loss = nn.functional.cross_entropy(logits, label)
        loss = loss + guessed.loss  # +
        return loss


def batch(time: int, cells: Tensor) -> list[Tensor]:
    cell, label = cells[torch.randint(len(cells), (24,))], torch.randint(3, (24,))
    x = torch.randn(24, time, 8) + nn.functional.one_hot(label, 8)[:, None] + cell[:, :1, None] / 4
    return [x, torch.arange(time) <= torch.randint(time, (24, 1)), cell, label]


folder, steps, rank = Path(sys.argv[1]), int(sys.argv[2]), int(os.environ["RANK"])
device = torch.device("cpu")
if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("gloo" if device.type == "cpu" else "nccl")
torch.manual_seed(0)
model = Model().to(device)
optimizer, done = torch.optim.AdamW(model.parameters(), 3e-3), 0
ash.tie_ramps(model, optimizer)  # +
if (folder / "0.pt").exists():
    weights, state, done = torch.load(folder / "0.pt", device)
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)

compiled = torch.compile(nn.parallel.DistributedDataParallel(model), dynamic=True)
for step in range(done, steps):
    torch.manual_seed(2 * step + rank)
    inputs = [tensor.to(device) for tensor in batch(9 + step % 5, CELLS[rank % 2 :: 2])]
    with torch.autocast(device.type, torch.bfloat16):
        loss = compiled(*inputs)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

folder.mkdir(exist_ok=True)
torch.save([model.state_dict(), optimizer.state_dict(), steps], folder / f"{rank}.pt")
distributed.destroy_process_group()
