"""Under their defaults, the blocks do not trade accuracy for matching class mixes."""

import functools

import pytest
import torch
from torch.nn.functional import cross_entropy

import adversharing as ash
from tests.blocks.shifts import mixed_call, target_accuracy

every_block = pytest.mark.parametrize("make", [ash.DomainAdversary, ash.WassersteinCritic])


@functools.cache
def unadapted():
    return target_accuracy(functools.partial(ash.DomainAdversary, weight=0))


def a_call_for_each(block, head, source, target, label):
    first, second = block(source, 0), block(target, 1)
    return cross_entropy(head(first.features), label) + first.loss + second.loss


def raw_head(block, head, source, target, label):
    out = block(torch.cat([source, target]), torch.arange(2).repeat_interleave(len(label)))
    return cross_entropy(head(source), label) + out.loss


def with_labels(block, head, source, target, label):
    return mixed_call(block, head, source, target, label, torch.cat([label, 0 * label - 1]))


def with_predictions(block, head, source, target, label):
    guesses = head(torch.cat([source, target])).softmax(1)
    return mixed_call(block, head, source, target, label, guesses)


def test_matching_whole_distributions_does_harm():
    make = functools.partial(ash.WassersteinCritic, align="distributions")
    assert target_accuracy(make) < unadapted() - 0.05


@every_block
@pytest.mark.parametrize("loop", [mixed_call, a_call_for_each, with_labels, with_predictions])
def test_the_default_does_none(make, loop):
    assert target_accuracy(make, loop) > unadapted() - 0.02


@every_block
def test_nor_does_it_when_the_head_reads_a_part_of_what_was_joined(make):
    assert target_accuracy(make, raw_head) > unadapted() - 0.02
