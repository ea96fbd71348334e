import copy

import pytest
import torch
from torch import nn

from adversharing.models.embeddings import SparseTable
from adversharing.training.optimization import Optimization
from adversharing.training.settings import TrainingSettings


@pytest.mark.parametrize("clip", [1.0, 1000.0])
def test_a_step_is_torch_s_clipped_sgd(clip):
    model = nn.Sequential(SparseTable(torch.randn(5, 3)), nn.Linear(3, 2))
    (9 * model(torch.tensor([1, 3, 1])).sum()).backward()
    grads = [parameter.grad.to_dense().clone() for parameter in model.parameters()]
    factor = 0.1 * min(1, clip / nn.utils.get_total_norm(grads))
    expected = [p - factor * grad for p, grad in zip(model.parameters(), grads, strict=True)]
    options = {
        "optimizer": "sgd",
        "table_optimizer": "sgd",
        "schedule": "plateau",
        "weight_decay": 0,
    }
    settings = TrainingSettings(clip=clip, learning_rate=0.2, table_learning_rate=0.2, **options)
    Optimization(model, settings, 9).step(0, halvings=1)
    torch.testing.assert_close(list(model.parameters()), expected)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_steps_are_those_of_torch_s_optimizers(device, kind):
    ours = nn.ModuleList([nn.Linear(300, 70), nn.Linear(300, 70)]).to(device)
    theirs, x = copy.deepcopy(ours), torch.randn(4, 300, device=device)
    settings = TrainingSettings(
        optimizer=kind.__name__.lower(), schedule="constant", learning_rate=0.01, weight_decay=0.3
    )
    optimization, optimizer = Optimization(ours, settings, 9), kind(theirs.parameters(), 0.01)
    optimizer.param_groups[0]["weight_decay"] = 0.3
    for number, (layer, size) in enumerate([(0, 1.0), (1, 1e-3), (0, 1e-3), (0, 9.0)]):
        for model in (ours, theirs):
            (size * model[layer](x).sin().sum()).backward()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), settings.clip)
        assert optimization.step(number, 0) == pytest.approx(norm.item(), rel=1e-5)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))
