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


def test_repeated_samples_do_not_read_as_a_domain():
    x = torch.cat([torch.randn(900, 16), torch.randn(300, 16).repeat(3, 1)])
    result = ash.probe(x, [0] * 900 + [1] * 900)
    assert result.accuracy == pytest.approx(0.5, abs=0.06)


def test_it_finds_a_domain_that_shows_only_in_narrow_bands():
    x = torch.randn(6000, 2)
    assert ash.probe(x, (4 * x[:, 0]).floor() % 2).accuracy > 0.85


def test_the_check_flags_a_domain_whose_common_class_has_shrunk():
    domain, before = (
        ["lab"] * 100 + ["field"] * 100,
        torch.tensor([0, 1] * 50 + [1] * 70 + [0] * 30),
    )
    harmed, helped = before.clone(), before.clone()
    harmed[100:115], helped[180:] = 0, 1
    check = ash.check_adaptation(torch.eye(2)[before], harmed.numpy(), domain, torch.randn(200, 3))
    assert check.suspect == ["field"]
    assert check.mixes["field"] == ash.MixChange({1: 0.7, 0: 0.3}, {1: 0.55, 0: 0.45})
    assert "Domain probe" in str(check)
    assert ash.check_adaptation(before, torch.eye(2)[helped].numpy(), domain).suspect == []
    with pytest.raises(ValueError, match="200, 199 and 200 rows"):
        ash.check_adaptation(before, helped[1:], domain)
    with pytest.raises(ValueError, match="a column for each class"):
        ash.check_adaptation(before / 3, helped, domain)
