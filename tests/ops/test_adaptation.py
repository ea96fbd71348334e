"""The kernels of `csrc/adaptation.h` against their references."""

import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import adversharing as ash
from adversharing.ops.adaptation import like_with_like, self_training, survey
from adversharing.ops.adaptation.rows import Rows
from adversharing.ops.bound import task_gradient
from tests.agreement import DTYPES, assert_near, results

sizes = {"rows": st.integers(1, 40), "domains": st.integers(2, 5), "seed": st.integers(0, 99)}


def coverage_of(domains):
    rows = torch.randint(3, (domains,)).double()
    return torch.stack([rows, rows * torch.randint(2, (domains,))])


def check_survey(device, rows, domains, seed):
    torch.manual_seed(seed)
    domain, coverage = torch.randint(-1, domains, (rows % 5,)), coverage_of(domains)
    *found, partial = survey.survey(domain.to(device), coverage.to(device), torch.float64)
    *expected, is_partial = survey.reference(domain, coverage, torch.float64)
    torch.testing.assert_close([part.cpu() for part in found], expected)
    assert bool(partial) == bool(is_partial)


def check_meeting(device, rows, domains, seed, dim, time, dtype):
    torch.manual_seed(seed)
    wide, shape = torch.promote_types(dtype, torch.float32), (rows, *[time] * (time > 0), dim)
    member = torch.eye(domains, dtype=wide)[torch.randint(domains, (rows,))].to(device)
    ours = task_gradient.TaskState(
        *(member.new_zeros(s) for s in (2, (2, domains), (7 + 33 * (seed % 2), dim)))
    )
    theirs = copy.deepcopy(ours)
    for strength, unit, learns in ((0, 4, True), (1, 4, True), (0, 2, True), (9, 1, False)):
        task, sent = torch.randn(2, *shape).to(device, dtype)
        task *= strength
        task[::2] = 0
        terms = task_gradient.BoundTerms(member, 0.5, member.new_full((), unit), learns)
        expected = task_gradient.reference(task, sent, theirs, terms)
        assert_near(task_gradient.meet_task(task, sent, ours, terms), expected, dtype)
        for got, want in zip(ours, theirs, strict=True):
            assert_near(got, want, wide)


def check_like_with_like(device, spared, classed, rows, domains, seed, dim):
    torch.manual_seed(seed)
    domain, weights = torch.randint(-1, domains, (rows,)), torch.rand(rows).double() + 0.1
    classes = (torch.randint(-1, 4, (rows,)) * 100).clamp(min=-1).to(device) if classed else None
    roles = survey.reference(domain, coverage_of(domains), torch.float64).roles.to(device)
    sketch = torch.randn(5, dim).double().to(device) if spared else None

    def by(function):
        def outputs(x):
            given = Rows(x, domain.to(device), weights.to(device), classes)
            prepared = function(given, roles, sketch, seed % 2 == 1)
            return prepared.x, prepared.weights, *[prepared.classes] * classed

        return results(outputs, [x])

    x = torch.randn(rows, dim).double().to(device)
    torch.testing.assert_close(by(like_with_like.like_with_like), by(like_with_like.reference))


def check_self_training(device, told, rows, domains, seed, classes):
    torch.manual_seed(seed)
    mixes = {1: torch.rand(classes)} if told else None
    head = ash.AdaptiveHead(2, classes, domains, class_mix=mixes).to(device, torch.float64)
    ours = head.memory.read()
    theirs = copy.deepcopy(ours)
    for step in (0, 1, 1, 3, 7, 8, 15, 25):
        labels = torch.randint(-classes, classes, (rows,)).clamp(min=-1)
        domain, weights = torch.randint(-1, domains, (rows,)), torch.randint(3, (rows,)).double()
        batch = torch.randn(rows, classes).double(), domain, labels, weights
        scored = self_training.Scored(*(part.to(device) for part in batch))
        recipe = self_training.Recipe.starting_at(0.35, cautious=not told)
        rest = torch.tensor(step, device=device), 20, recipe
        pseudo = self_training.pseudo_label(scored, ours, *rest)
        if pseudo.aligned is None:
            pseudo = pseudo._replace(aligned=torch.full_like(domain, -1))
        torch.testing.assert_close(pseudo, self_training.reference(scored, theirs, *rest))
        torch.testing.assert_close(ours, theirs)


@given(**sizes)
def test_the_survey(backend, rows, domains, seed):
    check_survey(backend, rows, domains, seed)


@given(**sizes, dim=st.integers(1, 40), time=st.integers(0, 3), dtype=st.sampled_from(DTYPES))
def test_meeting_the_task(backend, rows, domains, seed, dim, time, dtype):
    check_meeting(backend, rows, domains, seed, dim, time, dtype)


@pytest.mark.parametrize(("spared", "classed"), [(True, False), (True, True), (False, True)])
@given(**sizes, dim=st.integers(1, 40))
@example(rows=900, domains=2, seed=3, dim=20)
def test_like_with_like(backend, spared, classed, rows, domains, seed, dim):
    check_like_with_like(backend, spared, classed, rows, domains, seed, dim)


@pytest.mark.parametrize("told", [False, True])
@given(**sizes, classes=st.integers(2, 20))
@example(rows=900, domains=2, seed=3, classes=3)
def test_self_training(backend, told, rows, domains, seed, classes):
    check_self_training(backend, told, rows, domains, seed, classes)
