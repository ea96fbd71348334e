"""What each of two processes runs. It saves what the test compares."""

import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

import adversharing as ash
from adversharing import demo_data
from adversharing.data.utterances import read_labelled
from adversharing.training import folder
from adversharing.training.workers import TrainingWorkers
from tests.trainers import tiny

out, rank, writes = Path(sys.argv[1]), int(os.environ["RANK"]), []
write = folder.write_atomically
folder.write_atomically = lambda *arguments: (writes.append(1), write(*arguments))

# With a batch of two, the processes nearly always hold different cells.
classifier = tiny.train_intent(
    out=out / "intent", batch_size=2, epochs=1, condition=9, preset="paper"
)
selector = tiny.train_chat(out=out / "chat", method="wgan", quiet=False)
rows = read_labelled(demo_data.UTTERANCES, tiny.LAYOUT) * 9
examples = classifier.examples(rows)
shared, alone = (
    classifier.score(rows, examples, TrainingWorkers()),
    classifier.score(rows, examples),
)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.grid = ash.SharedEncoderGrid(
            {name: ash.BiLSTM(3, 2) for name in "abc"},
            {name: ash.AttentionSum(4) for name in "xy"},
            column_adversaries={
                "x": ash.DomainAdversary(4, 3),
                "y": ash.WassersteinCritic(4, 3, two_sided=True),
            },
        )
        self.head = ash.AdaptiveHead(4, 2, list("abc"), total_steps=4, start=0.35)

    def forward(self, x, row, column):
        out = self.grid(x, row, column)
        return out.loss + self.head(out.features, row, torch.tensor([0, 0, 1, 1, -1, -1])).loss


own = Own()
wrapped, optimizer = (
    nn.parallel.DistributedDataParallel(own, find_unused_parameters=True),
    torch.optim.AdamW(own.parameters()),
)
ash.tie_ramps(own, optimizer)
torch.manual_seed(rank)
for step in range(4):
    optimizer.zero_grad()
    wrapped(torch.randn(6, 4, 3), list(["ab", "bc"][rank] * 3), "xy"[(rank + step) % 2]).backward()
    optimizer.step()

models = {"intent": classifier.model, "chat": selector.model, "own": own}
weights = {name: [p.detach() for p in model.parameters()] for name, model in models.items()}
torch.save([weights, len(writes), shared.cells == alone.cells], out / f"{rank}.pt")
distributed.destroy_process_group()
