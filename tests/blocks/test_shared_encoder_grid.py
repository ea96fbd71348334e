import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import adversharing as ash
from adversharing.blocks.orthogonality import orthogonality_penalty
from tests.agreement import ragged_mask

ROWS, COLUMNS = ["to", "type", "en.US"], ["intent", "training"]
cells = st.lists(st.tuples(st.sampled_from(ROWS), st.sampled_from(COLUMNS)), max_size=9)


def make_grid(shared=False, pooled=False, judged_rows=ROWS[:2], **options):
    lower = ash.BiLSTM(3, 2)
    return ash.SharedEncoderGrid(
        {name: lower if shared else ash.BiLSTM(3, 2) for name in ROWS},
        {name: ash.AttentionSum(4) if pooled else ash.BiLSTM(4, 2) for name in COLUMNS},
        row_adversaries={
            name: ash.DomainAdversary(4, COLUMNS[::-1], objective="reversal")
            for name in judged_rows
        },
        column_adversaries={
            "intent": ash.WassersteinCritic(4, ROWS),
            "training": ash.DomainAdversary(4, ROWS),
        },
        **options,
    )


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("pooled", [False, True])
@given(cells=cells)
def test_each_sample_takes_its_own_path_and_losses_are_weighed_by_count(
    device, shared, pooled, cells
):
    grid, rows, columns = (
        make_grid(shared, pooled, ROWS[1:2]).to(device).eval(),
        [r for r, _ in cells],
        [c for _, c in cells],
    )
    x, mask = (
        torch.randn(len(cells), 4, 3, device=device),
        torch.rand(len(cells), 4, device=device) < 0.7,
    )
    out, expected = grid(x, rows, columns, mask), torch.zeros((), device=device)
    for i, (row, column) in enumerate(cells):
        h = grid.rows[row](x[i : i + 1], mask[i : i + 1])
        torch.testing.assert_close(out.row_features[i], h[0])
        torch.testing.assert_close(out.features[i], grid.columns[column](h, mask[i : i + 1])[0])
    for adversaries, own, other, features in (
        (grid.row_adversaries, rows, columns, out.row_features),
        (grid.column_adversaries, columns, rows, out.features),
    ):
        for name in adversaries:
            if places := [i for i, chosen in enumerate(own) if chosen == name]:
                real = mask[places] if features.dim() == 3 else None
                loss = adversaries[name](features[places], [other[i] for i in places], real).loss
                expected = expected + loss * len(places) / len(cells)
    torch.testing.assert_close(out.loss, expected)
    out.loss.backward()


def test_batch_order_changes_no_gradient():
    grid, x, mask = make_grid().eval(), torch.randn(12, 4, 3), ragged_mask(12, 4)
    row, column = torch.arange(12) % 3, torch.arange(12) % 2

    def gradients(order):
        out = grid(x[order], row[order], column[order], mask[order])
        return torch.autograd.grad(
            out.loss + (out.features[:, :, 0] * x[order, :, 0]).sum(), list(grid.parameters())
        )

    torch.testing.assert_close(gradients(torch.randperm(12)), gradients(torch.arange(12)))


@pytest.mark.parametrize(("shared", "expected"), [(False, [2, 2, 2]), (True, [6])])
def test_each_encoder_runs_once_on_its_own_samples(shared, expected):
    grid, sizes = make_grid(shared), []
    for encoder in grid.rows.children():
        encoder.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    grid(torch.randn(6, 2, 3), ROWS * 2, COLUMNS * 3)
    assert sizes == expected


def test_an_idle_encoder_gets_no_gradient():
    grid = make_grid()
    out = grid(torch.randn(2, 2, 3), "type", "training")
    (out.features.sum() + out.loss).backward()
    assert [grid.rows[name].weight_ih_l0.grad is not None for name in ROWS] == [False, True, False]
    assert all(parameter.grad is None for parameter in grid.columns["intent"].parameters())


def test_rows_may_read_token_ids_and_conditions_reach_the_adversary():
    class Embedder(nn.Embedding):
        def forward(self, ids, mask):
            return super().forward(ids)

    adversary = ash.DomainAdversary(4, 2, objective="cdan", classes=3)
    grid = ash.SharedEncoderGrid(
        {"a": Embedder(9, 4), "b": Embedder(9, 4)},
        {"c": ash.AttentionSum(4)},
        column_adversaries={"c": adversary},
    )
    row, labels = torch.tensor([1, 0, 1, 0]), torch.tensor([2, 0, 1, -1])
    out = grid(torch.randint(9, (4, 5)), row, "c", ragged_mask(4, 5), condition=labels)
    torch.testing.assert_close(out.loss, adversary(out.features, row, condition=labels).loss)


def test_private_encoders_serve_their_own_cell_and_are_penalised():
    own = ash.BiLSTM(4, 2)
    rows, columns = {name: ash.BiLSTM(3, 2) for name in "ab"}, {"c": ash.BiLSTM(4, 2)}
    grid = ash.SharedEncoderGrid(rows, columns, private={("b", "c"): own}, orthogonality=0.5)
    out = grid(torch.randn(4, 5, 3), list("abab"), "c")
    assert not out.private_features[::2].any()
    torch.testing.assert_close(out.private_features[1::2], own(out.row_features[1::2]))
    torch.testing.assert_close(
        out.loss, orthogonality_penalty(out.features[1::2], out.private_features[1::2]) / 4
    )


def test_the_orthogonality_penalty_ignores_offset_and_size():
    s, p = torch.tensor([[1.0], [1], [-1], [-1]]), torch.tensor([[1.0], [-1], [1], [-1]])
    assert orthogonality_penalty(s, 100 * p + 7) == 0
    assert orthogonality_penalty(s, 100 * s + 7) == 1


def test_bad_arguments():
    grid, x = make_grid(), torch.randn(2, 2, 3)
    with pytest.raises(ValueError, match=r"unknown row 'fr'.*'en\.US'"):
        grid(x, "fr", "intent")
    with pytest.raises(ValueError, match=r"index 2 is out of range.*'training'"):
        grid(x, "to", torch.tensor([0, 2]))
    with pytest.raises(ValueError, match="unknown row 'de'"):
        ash.SharedEncoderGrid(
            {"en": grid},
            {"c": grid},
            column_adversaries={"c": ash.DomainAdversary(4, ["en", "de"])},
        )
    uneven = ash.SharedEncoderGrid({"a": ash.GRU(3, 2), "b": ash.GRU(3, 4)}, {"c": ash.GRU(2, 2)})
    with pytest.raises(ValueError, match="expected one shape"):
        uneven(x, ["a", "b"], "c")
