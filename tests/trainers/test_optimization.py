import copy

import pytest
import torch
from torch import nn

from adversharing.models.embeddings import SparseTable
from adversharing.training.optimization import Optimization, parameter_groups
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
    Optimization(parameter_groups(model, settings, model[0]), settings, 9).step(0, halvings=1)
    torch.testing.assert_close(list(model.parameters()), expected)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_steps_are_those_of_torch_s_optimizers(device, kind):
    ours = nn.ModuleList([nn.Linear(300, 70), nn.Linear(300, 70)]).to(device)
    theirs, x = copy.deepcopy(ours), torch.randn(4, 300, device=device)
    settings = TrainingSettings(
        optimizer=kind.__name__.lower(), schedule="constant", learning_rate=0.01, weight_decay=0.3
    )
    optimization, optimizer = (
        Optimization(parameter_groups(ours, settings), settings, 9),
        kind(theirs.parameters(), 0.01),
    )
    optimizer.param_groups[0]["weight_decay"] = 0.3
    for number, (layer, size) in enumerate([(0, 1.0), (1, 1e-3), (0, 1e-3), (0, 9.0)]):
        for model in (ours, theirs):
            (size * model[layer](x).sin().sum()).backward()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), settings.clip)
        assert optimization.step(number, 0) == pytest.approx(norm.item(), rel=1e-5)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


def test_row_wise_adagrad_divides_by_the_root_of_a_row_s_summed_mean_squares(device):
    table = SparseTable(torch.zeros(3, 2)).to(device)
    settings = TrainingSettings(schedule="constant", table_learning_rate=0.5, clip=99)
    optimization = Optimization(parameter_groups(table, settings, table), settings, 9)
    for number, (rows, grad) in enumerate([([0], [[1, 7]]), ([0, 2], [[12, 12], [-2, 2]])]):
        table(torch.tensor(rows, device=device)).backward(torch.tensor(grad, device=device).float())
        optimization.step(number, 0)
    # Row 0's mean squares are 25 and then 144, so it is divided by 5 and then by 13.
    expected = -0.5 * torch.tensor([[1 / 5 + 12 / 13, 7 / 5 + 12 / 13], [0, 0], [-1, 1]])
    torch.testing.assert_close(table.weight.cpu(), expected)


def test_the_linear_schedule_warms_up_for_a_twentieth_and_each_group_has_its_rate():
    model = nn.ModuleList(nn.Linear(1, 1, bias=False) for _ in range(2))
    rates = {"learning_rate": 1, "encoder_learning_rate": 0.1}
    settings = TrainingSettings(optimizer="sgd", weight_decay=0, **rates)
    optimization = Optimization(parameter_groups(model, settings, None, model[1]), settings, 100)
    for number, rate in {0: 0.1, 4: 0.9, 5: 94.5 / 95, 52: 0.5, 99: 0.5 / 95}.items():
        for layer in model:
            nn.init.zeros_(layer.weight).grad = -torch.ones(1, 1)
        optimization.step(number, 0)
        assert [layer.weight.item() for layer in model] == pytest.approx([rate, rate / 10])
