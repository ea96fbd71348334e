"""Blocks inside other people's machinery, and with the odd tensors that torch can make."""

import pytest
import torch
from torch import nn
from torch.optim import swa_utils

import adversharing as ash
from tests.blocks.zoo import DIM, LAYERS, NAMES, Caller, inputs

every_block = pytest.mark.parametrize("name", NAMES)
but_reversal = pytest.mark.parametrize("name", [n for n in NAMES if n != "GradientReversal"])


def output_of(model, x, domain, mask):
    if isinstance(model.block, ash.Adversary):
        out = model.block(x, domain, mask, condition=torch.arange(len(domain)) % 2)
        return out.features + out.loss
    if isinstance(model.block, ash.AdaptiveHead):
        return model.block(x, domain, mask=mask).logits
    return model.block(x) if isinstance(model.block, ash.GradientReversal) else model.block(x, mask)


ODD = {
    "without memory": lambda t: torch._efficientzerotensor(t.shape),
    "negated lazily": lambda t: torch.complex(t, t).conj().imag,
    "one value spread": lambda t: t.flatten()[0].expand(t.shape),
}


@every_block
@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_an_odd_input_or_gradient_is_read_as_an_ordinary_one(name, odd):
    model, (x, *rest) = Caller(name).eval(), inputs()
    given = [odd(torch.randn_like(t)) for t in (x, output_of(model, x, *rest))]

    def results(x, grad):
        y = output_of(model, x.requires_grad_(), *rest)
        return y, torch.autograd.grad(y, x, grad)

    ordinary = [torch.empty(t.shape).copy_(t) for t in given]
    torch.testing.assert_close(results(ordinary[0], given[1]), results(*ordinary))
    torch.testing.assert_close(results(*given), results(*ordinary))


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = torch.randn(2, 3, DIM)
    x.untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match=r"memory|storage"):
        ash.AttentionSum(DIM, project=False)(x)


@but_reversal
def test_an_output_may_be_changed_in_place(name):
    model, (x, *rest) = Caller(name).eval(), inputs()
    losses = (relu(output_of(model, x, *rest)).sum() for relu in (torch.relu, torch.relu_))
    torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


def test_from_pretrained_initialises_what_the_checkpoint_lacks_and_loads_the_rest(
    tmp_path, monkeypatch
):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = transformers.BertModel(config)
            self.blocks = nn.ModuleList(map(Caller, NAMES))
            self.critic = ash.WassersteinCritic(DIM, 2, critic_steps=1, scale=ash.Ramp(9))
            self.head = ash.AdaptiveHead(DIM, 2, 2, class_mix={1: [1, 3]})
            self.post_init()

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=5, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "base")
    monkeypatch.setattr(
        torch, "empty_like", lambda like, **options: torch.full_like(like, 77, **options)
    )
    model = Model.from_pretrained(tmp_path / "base")
    assert [name for name, value in model.state_dict().items() if (value == 77).any()] == []
    assert model.head.memory.told[1].tolist() == [0.25, 0.75]

    for value in model.state_dict().values():
        value += 1
    model.save_pretrained(tmp_path / "tuned")
    torch.testing.assert_close(
        Model.from_pretrained(tmp_path / "tuned").state_dict(), model.state_dict()
    )


@but_reversal
@pytest.mark.parametrize("average", [None, swa_utils.get_ema_multi_avg_fn(0.5)])
def test_weights_and_buffers_can_be_averaged(name, average):
    model, batch = Caller(name), inputs()
    averaged = swa_utils.AveragedModel(model, multi_avg_fn=average, use_buffers=True)
    for _ in range(3):
        model(*batch).backward()
        averaged.update_parameters(model)
    assert averaged.eval()(*batch).isfinite()


@every_block
def test_the_meta_device_takes_the_references(name):
    with torch.device("meta"):
        model, (x, *rest) = Caller(name), inputs(device="meta")
    model(x, *rest).backward()
    assert x.grad.shape == x.shape


def test_a_grid_on_the_meta_device():
    with torch.device("meta"):
        rows, adversaries = {n: ash.BiLSTM(3, 2) for n in "ab"}, {"c": ash.DomainAdversary(4, 2)}
        grid = ash.SharedEncoderGrid(
            rows, {"c": ash.AttentionSum(4)}, column_adversaries=adversaries
        )
        x = torch.randn(4, 5, 3)
    assert grid(x, list("abab"), "c").features.shape == (4, 4)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(LAYERS))
def test_compiling_func_grad(name):
    model, batch = Caller(name), inputs(3, 2)
    torch.compiler.reset()
    compiled = torch.compile(torch.func.grad(model), backend="aot_eager")
    torch.testing.assert_close(compiled(*batch), torch.func.grad(model)(*batch))


@pytest.mark.slow
def test_onnx_sees_reversal_and_an_adversary_s_features_as_the_identity(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.reversal, self.head = (
                ash.GradientReversal(ash.Ramp(5)),
                ash.AdaptiveHead(DIM, 2, 3),
            )
            self.blocks = nn.ModuleList(
                [ash.DomainAdversary(DIM, 3), ash.WassersteinCritic(DIM, 3)]
            )

        def forward(self, x, domain):
            for block in self.blocks:
                x = block(self.reversal(x), domain).features
            return self.head(x, domain).logits

    model, x, domain = Model().eval(), torch.randn(6, DIM), torch.arange(6) % 3
    torch.onnx.export(model, (x, domain), tmp_path / "a.onnx", verbose=False)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(
        None, {"x": x.numpy(), "domain": domain.numpy()}
    )
    torch.testing.assert_close(torch.tensor(logits), model(x, domain))
