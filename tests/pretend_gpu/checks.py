"""Placement, and the host's waits. `test_checks.py` runs these in a process of their own."""

import copy

import pytest
import torch
from torch import nn

import adversharing as ash
from adversharing import chat, demo_data, intent
from adversharing._runtime import native
from adversharing.training.optimization import Optimization
from tests.blocks import zoo
from tests.pretend_gpu.tensors import DEVICE, launches, waits


def count_afresh():
    waits.clear()
    launches.clear()


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x[torch.tensor([0])],
        lambda x: x + torch.tensor([1, 2], device=DEVICE),
    ],
)
def test_the_device_counts_a_wait(work):
    count_afresh()
    work(torch.ones(2, device=DEVICE))
    assert waits.total() == 1


def test_the_device_refuses_a_tensor_that_is_elsewhere():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=DEVICE) + torch.ones(2)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_a_block_gives_what_it_gives_on_the_cpu_and_never_waits(name):
    block, (x, domain, mask) = zoo.Caller(name), zoo.inputs()
    moved = copy.deepcopy(block).to(DEVICE)
    on_device = x.detach().to(DEVICE).requires_grad_(), domain.to(DEVICE), mask.to(DEVICE)
    if name in ("BiLSTM", "GRU"):
        on_device = *on_device[:2], mask
    found = zoo.loss_and_gradients(moved, [*moved.parameters()], *on_device)
    assert {tensor.device for tensor in (*found, *moved.buffers())} == {DEVICE}
    expected = zoo.loss_and_gradients(block, [*block.parameters()], x, domain, mask)
    torch.testing.assert_close([t.cpu() for t in found], expected, rtol=1e-3, atol=1e-4)
    count_afresh()
    moved(*on_device).backward()
    assert not waits


@pytest.mark.parametrize(
    "make",
    [
        lambda: ash.DomainAdversary(6, 3, per_position=True, scale=ash.Ramp(9)),
        lambda: ash.WassersteinCritic(6, 3, critic_steps=2),
        lambda: ash.WassersteinCritic(6, 3, discriminator=nn.Linear(6, 3)),
        lambda: ash.WassersteinCritic(6, 80),
    ],
)
@pytest.mark.parametrize("has_task", [False, True])
def test_options_and_calls_for_each_domain_stop_waiting(make, has_task):
    block, (x, domain, mask) = make().to(DEVICE), zoo.inputs(device=DEVICE)
    for _ in range(2 if has_task else block.task.patience // 2 + 2):
        count_afresh()
        outs = [block(x * 2, domain * 0 + i, mask, sample_weight=domain + 1) for i in (0, 1)]
        (outs[0].loss + outs[1].loss + has_task * outs[0].features.sum()).backward()
    assert not waits


@pytest.mark.parametrize(
    ("rows", "hidden", "dropout", "on_cudnn"),
    [(3, 64, 0, False), (3, 300, 0, True), (3, 300, 0.5, False), (4000, 128, 0, True)],
)
def test_cudnn_takes_wide_layers_and_large_batches(rows, hidden, dropout, on_cudnn):
    layer = ash.GRU(4, hidden, recurrent_dropout=dropout).to(DEVICE)
    count_afresh()
    layer(torch.randn(rows, 2, 4, device=DEVICE))[0].sum().backward()
    assert launches["cuDNN torch.float32"] == on_cudnn
    assert launches["RecurrentForward"] == launches["RecurrentBackward"] == (not on_cudnn)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_a_fused_layer_stays_on_cudnn_unless_it_has_recurrent_dropout(dropout):
    layer = ash.nn.GRU(4, 8, recurrent_dropout=dropout).to(DEVICE)
    count_afresh()
    layer(torch.randn(3, 2, 4, device=DEVICE))[0].sum().backward()
    assert launches["cuDNN torch.float32"] == (not dropout)
    assert launches["RecurrentBackward"] == bool(dropout)


def test_bf16_reaches_cudnn():
    count_afresh()
    with torch.autocast("cuda", torch.bfloat16):
        ash.BiLSTM(4, 256).to(DEVICE)(torch.randn(3, 5, 4, device=DEVICE))
    assert launches["cuDNN torch.bfloat16"] == 1


@pytest.mark.parametrize(("home", "expected"), [("cpu", 0), (DEVICE, 1)], ids=str)
@pytest.mark.parametrize("make", [ash.AttentionSum, lambda dim: ash.GRU(dim, 4)])
def test_only_a_mask_on_the_gpu_is_waited_for_and_once(monkeypatch, make, home, expected):
    monkeypatch.setattr("adversharing.ops.attention_sum.op._LEAST_GATHERED", 0)
    block, (x, _, mask) = make(6).to(DEVICE), zoo.inputs(device=DEVICE)
    mask = mask.to(home)
    count_afresh()
    block(x, mask).sum().backward()
    assert waits.total() == expected


def test_where_the_kernels_do_not_load_it_warns_once_and_takes_the_references(monkeypatch):
    monkeypatch.setattr(native, "_usable", {})
    monkeypatch.setattr(native.kernels, "why_unusable", lambda device: "no kernel image")
    layers = [ash.GRU(4, 4, 0.5), ash.GradientReversal(), ash.AttentionSum(4)]
    model, x = nn.Sequential(*layers).to(DEVICE), torch.randn(2, 3, 4, device=DEVICE)
    count_afresh()
    with pytest.warns(UserWarning, match="no kernel image") as caught:
        model(x).sum().backward()
    assert len(caught) == 1
    assert all(name[0].islower() or name[0] == "_" for name in launches)


@pytest.fixture
def steps(monkeypatch):
    """Each training step's waits and launches, from one optimizer step's end to the next's."""
    counted, step = [], Optimization.step

    def counting(*arguments):
        norm = step(*arguments)
        counted.append((waits.copy(), launches.total()))
        count_afresh()
        return norm

    monkeypatch.setattr(Optimization, "step", counting)
    return counted


UTTERANCES = demo_data.UTTERANCES
LAYOUT = intent.Layout(label_columns=["topic", "act"])


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "bf16", "private": True, "task_adversary": 0.1}, {"preset": "paper"}],
    ids=str,
)
def test_the_intent_trainer(steps, tmp_path, options):
    intent.train(
        UTTERANCES, layout=LAYOUT, out=tmp_path, epochs=1, batch_size=100, quiet=True, **options
    )
    assert steps[-1][0].total() == 1, steps[-1]
    assert options or steps[-1][1] <= 670  # each of the scan's products counts
    model = intent.load(tmp_path)
    assert model.device == DEVICE
    on_cpu = intent.load(tmp_path, device="cpu").predict(["hello there", ""], "en", "act")
    for found, expected in zip(
        model.predict(["hello there", ""], "en", "act"), on_cpu, strict=True
    ):
        assert found == (expected.label, pytest.approx(expected.probability, abs=1e-5))


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "method": "wgan"}], ids=str)
def test_the_chat_trainer(steps, tmp_path, options):
    options |= {"sources": ["en"], "epochs": 1, "transfer_epochs": 1, "batch_size": 8}
    train, dev = demo_data.chats("train", 4), demo_data.chats("dev", 1)
    chat.train(train, dev=dev, out=tmp_path, quiet=True, **options)
    assert steps[-1][0].total() == 1, steps[-1]
    assert options or steps[-1][1] <= 250
    model, context = chat.load(tmp_path), [{"speaker": "a", "text": "hi"}]
    assert model.device == DEVICE
    assert model.predict(context, "b", ["x", "y"], language="en").addressee == "a"
