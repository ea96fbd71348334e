import copy

import pytest
import torch
from torch.nn.functional import cross_entropy

import adversharing as ash
from tests.blocks.shifts import STEPS, train
from tests.blocks.test_label_shift import unadapted

DOMAIN = torch.arange(2).repeat_interleave(64)


def maker(**options):
    return lambda dim, domains: ash.AdaptiveHead(dim, 2, domains, total_steps=STEPS, **options)


def one_call(head, _, source, target, label):
    return head(torch.cat([source, target]), DOMAIN, torch.cat([label, 0 * label - 1])).loss


def a_call_for_each(head, _, source, target, label):
    return head(source, 0, label).loss + head(target, 1).loss


@pytest.mark.parametrize("loop", [one_call, a_call_for_each])
@pytest.mark.parametrize("alignment", ["adversary", "critic", None])
def test_it_gains_on_a_skewed_domain_and_finds_its_mix(loop, alignment):
    runs = [train(maker(alignment=alignment), loop, positive) for positive in (0.1, 0.9)]
    assert sum(accuracy for accuracy, _ in runs) / 2 > unadapted() + 0.015
    found = [head.class_mix[:, 1].tolist() for _, head in runs]
    assert found == [pytest.approx([0.5, positive], abs=0.12) for positive in (0.1, 0.9)]


def test_told_that_a_class_is_missing_it_never_predicts_it():
    assert train(maker(class_mix={1: [0, 5]}), one_call, positive=1)[0] > 0.999


def test_in_eval_mode_it_is_a_linear_layer_and_its_cross_entropy():
    head, x, labels = ash.AdaptiveHead(4, 3, 2).eval(), torch.randn(5, 4), torch.arange(5) % 4 - 1
    before, out = copy.deepcopy(head.state_dict()), head(x, 1, labels)
    torch.testing.assert_close(out.logits, head.classifier(x))
    torch.testing.assert_close(out.loss, cross_entropy(out.logits, labels, ignore_index=-1))
    torch.testing.assert_close(head.state_dict(), before)


@pytest.mark.parametrize(
    ("options", "first"), [({}, 7), ({"start": 0.3}, 3), ({"class_mix": {1: [1, 1]}}, 2)]
)
def test_unlabelled_rows_teach_nothing_before_the_start(options, first):
    head, taught = ash.AdaptiveHead(4, 2, 2, total_steps=10, **options), []
    for _ in range(10):
        source, target = torch.randn(64, 4), torch.randn(64, 4, requires_grad=True)
        one_call(head, None, source, target, torch.arange(64) % 2).backward()
        taught.append(bool(target.grad.any()))
        head.progress.step()
    assert taught == [step >= first for step in range(10)]


@pytest.mark.parametrize("told", [None, {1: [1, 1]}])
def test_hints_decide_the_guesses_unless_the_mix_is_given_and_never_reach_the_logits(told):
    head = ash.AdaptiveHead(4, 2, 2, total_steps=10, start=0, class_mix=told, alignment=None)
    unhinted, x = copy.deepcopy(head), torch.randn(64, 4)
    hints = torch.eye(2)[(torch.arange(64) < 48).long()].log()
    with torch.no_grad():
        out = head(x, 1, hints=hints)
    torch.testing.assert_close(out.logits, head.eval()(x, 1).logits)
    if told:
        torch.testing.assert_close(out, unhinted(x, 1))
    else:
        assert head.class_mix[1].tolist() == [0.25, 0.75]
    with pytest.raises(ValueError, match=r"hints are \[2\]; expected \[64, 2\]"):
        unhinted(x, 1, hints=hints[0])


@pytest.mark.parametrize(
    ("options", "weight"),
    [
        ({}, 0.3),
        ({"cautious": False}, 1),
        ({"class_mix": {1: [1, 1]}}, 1),
        ({"class_mix": {1: [1, 1]}, "cautious": True}, 0.3),
    ],
)
def test_guesses_count_for_less_unless_the_mix_is_given(options, weight):
    head = ash.AdaptiveHead(1, 2, 2, total_steps=1, alignment=None, label_smoothing=0, **options)
    head.classifier.load_state_dict({"weight": torch.tensor([[1], [-1]]), "bias": torch.zeros(2)})
    head.progress.step()
    x = torch.tensor([[1.0], [-1.0]])
    expected = weight * cross_entropy(head.classifier(x), torch.arange(2))
    torch.testing.assert_close(head(x, 1).loss, expected)


def test_it_resumes_exactly():
    def go_on(head):
        torch.manual_seed(2)
        for _ in range(6):
            head.progress.step()
            x, labels = torch.randn(128, 4, requires_grad=True), torch.randint(-3, 3, (128,))
            head(x, DOMAIN, labels).loss.backward()
        return x.grad, head.state_dict()

    first, second = (ash.AdaptiveHead(4, 3, 2, total_steps=12, start=0.3) for _ in range(2))
    second.load_state_dict(copy.deepcopy(go_on(first)[1]))
    torch.testing.assert_close(go_on(first), go_on(second), rtol=0, atol=0)


@pytest.mark.parametrize("domain", [[], [None], [1, 1], [0, 2, None, 2]])
@pytest.mark.parametrize("label", [-100, 1])
def test_any_batch_gives_finite_values(domain, label):
    head, x = ash.AdaptiveHead(4, 3, 3, total_steps=1), torch.randn(len(domain), 4)
    head.progress.step()
    out = head(x.requires_grad_(), domain, torch.full((len(x),), label))
    out.loss.backward()
    assert all(tensor.isfinite().all() for tensor in (*out, x.grad, head.class_mix))


def test_a_head_whose_progress_never_moves_says_so():
    head, x = ash.AdaptiveHead(4, 3, 2), torch.randn(2, 4)
    with pytest.raises(RuntimeError, match="tie_ramps"):
        [head(x, [0, 1]) for _ in range(1000)]


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [0, 3], "index 3 is out of range"),
        ({}, [0.0, 1.0], r"expected \[2\] integers"),
        ({"class_mix": {1: [1, 1]}}, None, "expected 3 shares"),
        ({"class_mix": {"x": [1, 1, 1]}}, None, "unknown domain 'x'"),
        ({"start": 1}, None, "start is 1"),
        ({"alignment": "mmd"}, None, "expected one of"),
    ],
)
def test_bad_arguments(options, labels, message):
    with pytest.raises(ValueError, match=message):
        ash.AdaptiveHead(4, 3, 2, **options)(torch.randn(2, 4), [0, 1], labels)
