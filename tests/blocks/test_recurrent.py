import pytest
import torch
from torch import nn

import adversharing as ash
from adversharing.ops.recurrent import reference


@pytest.mark.parametrize(
    ("ours", "theirs", "both_ways"), [(ash.BiLSTM, nn.LSTM, True), (ash.GRU, nn.GRU, False)]
)
def test_it_loads_and_equals_torch_s_layer(device, ours, theirs, both_ways):
    layer, native = (
        ours(5, 7).to(device),
        theirs(5, 7, batch_first=True, bidirectional=both_ways).to(device),
    )
    layer.load_state_dict(native.state_dict())
    x = torch.randn(3, 4, 5, device=device)
    torch.testing.assert_close(layer(x), native(x)[0])


def test_trailing_padding_keeps_its_place_as_zeros(device):
    y = ash.BiLSTM(2, 3).to(device)(
        torch.randn(2, 5, 2, device=device), (torch.arange(5, device=device) < 2).expand(2, 5)
    )
    assert y.any(2).tolist() == [[True, True, False, False, False]] * 2


def test_recurrent_dropout_is_one_mask_for_each_sequence(device):
    """With one unit, each row is either the layer with no feedback or with it doubled."""
    layer, x = ash.GRU(2, 1, recurrent_dropout=0.5).to(device), torch.randn(1, 9, 2, device=device)
    rows, parameters = layer(x.expand(200, -1, -1)), list(layer.parameters())
    dropped, kept = (
        torch.isclose(
            rows, reference("gru", x, parameters, keep=x.new_full((1, 1, 1), k)), atol=1e-6
        )
        .flatten(1)
        .all(1)
        for k in (0, 2)
    )
    assert (dropped ^ kept).all()
    assert 70 < dropped.sum() < 130
    torch.testing.assert_close(layer.eval()(x), reference("gru", x, parameters))
