import pytest
import torch

import adversharing as ash


def test_identical_domains_split_90_to_10_read_as_chance():
    result = ash.probe(torch.randn(3000, 8), torch.arange(3000) % 10 == 0)
    assert result.interval[0] < result.chance == 0.5 < result.interval[1]
    assert result.a_distances[False, True] < 0.2


def test_it_finds_what_a_linear_classifier_cannot():
    x = torch.randn(1000, 4)
    result = ash.probe(x, x[:, 0] * x[:, 1] > 0)
    assert result.linear < 0.6
    assert result.accuracy == result.nonlinear > 0.9


def test_it_names_the_pairs_that_differ():
    x, names = torch.randn(900, 4), ["de", "en", "ja"] * 300
    x[2::3] += 5
    result = ash.probe(x.numpy(), names)
    assert result.accuracy == pytest.approx(2 / 3, abs=0.05)
    assert result.a_distances == pytest.approx(
        {("de", "en"): 0, ("de", "ja"): 2, ("en", "ja"): 2}, abs=0.25
    )


def test_it_sees_through_an_adversary_at_chance():
    domain = torch.arange(400) % 2
    x, adversary = torch.randn(400, 4) + 4 * domain[:, None], ash.DomainAdversary(4, 2)
    adversary.objectives[0].output.weight.data.zero_()
    assert (adversary(x, domain).logits.argmax(1) == domain).float().mean() == 0.5
    assert ash.probe(x, domain).accuracy > 0.97


@pytest.mark.parametrize(
    ("x", "domain", "message"),
    [
        (torch.ones(40, 2, 2), [0, 1] * 20, r"expected \[samples, dim\]"),
        (torch.ones(40, 2), [0] * 40, "2 or more"),
        (torch.ones(40, 2), [0] * 37 + [1] * 3, "at least 10"),
        (torch.full((40, 2), torch.nan), [0, 1] * 20, "finite"),
    ],
)
def test_bad_arguments(x, domain, message):
    with pytest.raises(ValueError, match=message):
        ash.probe(x, domain)
