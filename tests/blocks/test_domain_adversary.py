import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import adversharing as ash
from adversharing.ops.attention_sum import reference
from tests.blocks.zoo import DIM, inputs


def test_plain_reversal_is_the_first_paper_s_adversary(device):
    adversary = ash.DomainAdversary(DIM, 3, objective="reversal", balanced=False).to(device)
    (x, domain, mask), head = inputs(11, device=device), adversary.objectives[0]
    logits = head.output(reference(x, *head.attention.parameters(), mask=mask)[0])
    grad_x, *own = torch.autograd.grad(cross_entropy(logits, domain), [x, *head.parameters()])
    out = adversary(x, domain, mask)
    torch.testing.assert_close(out.logits, logits)
    torch.testing.assert_close(
        torch.autograd.grad(out.loss, [x, *head.parameters()]), (-grad_x, *own)
    )


def test_guessing_the_majority_does_not_look_like_success():
    def loss(balanced):
        adversary = ash.DomainAdversary(DIM, 2, objective="reversal", balanced=balanced)
        adversary.objectives[0].output.bias.data = torch.tensor([0.9, 0.1]).log()
        return adversary(torch.zeros(100, DIM), [0] * 90 + [1] * 10).loss.item()

    assert loss(balanced=False) == pytest.approx(0.3251, abs=1e-4)
    assert loss(balanced=True) == pytest.approx(1.2040, abs=1e-4)  # worse than chance, 0.693


@pytest.mark.parametrize("objective", ["mmd", "coral"])
def test_a_discrepancy_is_unbiased_and_grows_with_the_gap(objective):
    adversary, domain = ash.DomainAdversary(4, 2, objective=objective), torch.arange(100) % 10 == 0

    def mean_loss(stretch):
        batches = torch.randn(60, 100, 4) * torch.where(domain, stretch, 1.0)[:, None]
        return sum(adversary(x, domain).loss.item() for x in batches) / len(batches)

    assert abs(mean_loss(1)) < 0.1 * mean_loss(2) < 0.1 * mean_loss(4)


def test_combined_objectives_add_up():
    batch = inputs()
    losses = [
        ash.DomainAdversary(DIM, 3, objective=o)(*batch).loss
        for o in ("mmd", "coral", ["mmd", "coral"])
    ]
    torch.testing.assert_close(losses[0] + losses[1], losses[2])


def shifted(count):
    """The label shows in the first feature, and the domain in the next two."""
    label, domain = torch.randint(2, (count,)), torch.arange(count) % 2
    x = torch.randn(count, 6)
    x[:, 0] += 4 * label - 2
    x[:, 1:3] += 4 * domain[:, None] - 2
    return x, label, domain


def trained(separate_calls=False, labelled=False, **options):
    """The task's accuracy, and the probe's."""
    encoder, head = nn.Linear(6, 3), nn.Linear(3, 2)
    adversary = ash.DomainAdversary(3, 2, classes=2, **options)
    optimizer = torch.optim.Adam(
        nn.ModuleList([encoder, head, adversary]).parameters(), 0.01, (0.5, 0.99)
    )
    for _ in range(300):
        x, label, domain = shifted(128)
        for part in (slice(0, None, 2), slice(1, None, 2)) if separate_calls else (slice(None),):
            out = adversary(
                encoder(x[part]), domain[part], condition=label[part] if labelled else None
            )
            (cross_entropy(head(out.features), label[part]) + out.loss).backward()
        optimizer.step()
        optimizer.zero_grad()
    x, label, domain = shifted(1000)
    return (head(encoder(x)).argmax(1) == label).float().mean(), ash.probe(
        encoder(x), domain
    ).accuracy


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight": 1000},
        {"separate_calls": True},
        {"labelled": True},
        {"labelled": True, "objective": "cdan"},
        *({"objective": o, "align": "distributions"} for o in ("confusion", "mmd", "reversal")),
    ],
    ids=str,
)
def test_the_encoder_hides_the_domain_and_keeps_the_task(options):
    accuracy, probed = trained(**options)
    assert accuracy > 0.95
    assert probed < 0.65


def test_without_an_adversary_the_domain_shows():
    assert trained(weight=0)[1] > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "dann"}, "one or more of"),
        ({"objective": "cdan"}, "needs classes="),
        ({"domains": 1}, "at least 2 domains"),
        ({"domains": ["en", "en"]}, "distinct"),
        ({"domains": "en"}, "list of strings"),
        ({"scale": -1}, "at least 0"),
        ({"weight": float("nan")}, "finite"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ash.DomainAdversary(**{"dim": 4, "domains": 2} | options)
