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
