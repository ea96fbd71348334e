"""Blocks under everything that torch can do to a module, short of compiling it."""

import copy
import pickle

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import adversharing as ash
from adversharing._runtime import native
from adversharing.functional import attention_sum, reverse_gradient
from tests.blocks.zoo import LAYERS, NAMES, Caller, inputs, loss_and_gradients

every_block = pytest.mark.parametrize("name", NAMES)
fused_blocks = pytest.mark.parametrize("name", ["AttentionSum", "BiLSTM", "GRU"])


@every_block
@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_gradients(name, strict):
    model, batch = Caller(name).eval(), inputs()
    exported = torch.export.export(model, batch, strict=strict).module()
    used = [name for name, _ in exported.named_parameters()]
    torch.testing.assert_close(
        *(loss_and_gradients(m, map(m.get_parameter, used), *batch) for m in (exported, model))
    )


@every_block
def test_func_grad(name):
    model, batch = Caller(name).eval(), inputs()
    torch.testing.assert_close(
        torch.func.grad(model)(*batch), loss_and_gradients(model, [], *batch)[1]
    )


@every_block
def test_vmap_of_grad(name):
    model, batches = Caller(name).eval(), [inputs(), inputs()]
    mapped = torch.func.vmap(torch.func.grad(model), randomness="different")(
        *map(torch.stack, zip(*batches, strict=True))
    )
    torch.testing.assert_close(
        mapped, torch.stack([loss_and_gradients(model, [], *batch)[1] for batch in batches])
    )


@every_block
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(name, reentrant):
    model, (x, *rest) = Caller(name).eval(), inputs()
    checkpoint(model, x, *rest, use_reentrant=reentrant).backward()
    torch.testing.assert_close(x.grad, loss_and_gradients(model, [], x, *rest)[1])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.shortcut
def test_forward_mode_raises(name, mode):
    model, (x, *rest) = Caller(name), inputs()
    with mode(), forward_ad.dual_level(), pytest.raises(NotImplementedError):
        model(forward_ad.make_dual(x.detach(), x.detach()), *rest)


@every_block
def test_a_retained_graph_gives_the_same_gradients_again(name):
    model, (x, *rest) = Caller(name), inputs()
    loss, wanted = model(x, *rest), [x, *model.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, wanted, retain_graph=retain) for retain in (True, False)),
        rtol=0,
        atol=0,
    )


@fused_blocks
@pytest.mark.shortcut
def test_a_backward_pass_that_failed_halfway_is_not_taken_up_again(name, monkeypatch):
    def fail_on_products(kernel, *arguments, **named):
        if kernel == "Products":
            raise MemoryError
        return run(kernel, *arguments, **named)

    model, (x, *rest), run = Caller(name), inputs(), native.run
    y = model.block(x, rest[1])
    with monkeypatch.context() as patch:
        patch.setattr(native, "run", fail_on_products)
        with pytest.raises(MemoryError):
            y.backward(torch.ones_like(y))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward(torch.ones_like(y))


@pytest.mark.parametrize("name", ["GradientReversal", "confusion+mmd", "penalty"])
def test_batched_gradients(name):
    model, (x, *rest) = Caller(name).eval(), inputs()
    loss, factors = model(x, *rest), torch.tensor([1.0, -3.0])
    (expected,) = torch.autograd.grad(loss, x, retain_graph=True)
    (found,) = torch.autograd.grad(loss, x, factors, is_grads_batched=True)
    torch.testing.assert_close(found, torch.stack([expected, -3 * expected]))


@fused_blocks
def test_func_jvp_raises(name):
    model, (x, *rest) = Caller(name), inputs()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: model(x, *rest), (x,), (x,))


def test_a_second_derivative_of_attention_raises_whatever_it_is_taken_for():
    model, (x, *rest) = Caller("AttentionSum"), inputs()
    for target in (x, *model.parameters()):
        (first,) = torch.autograd.grad(model(x, *rest), x, create_graph=True)
        with pytest.raises(RuntimeError, match="second derivatives are not supported"):
            torch.autograd.grad(first.square().sum(), target)


@every_block
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies(name, clone):
    model, batch = Caller(name).eval(), inputs()
    torch.testing.assert_close(clone(model)(*batch), model(*batch))


@every_block
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-4), (torch.bfloat16, 0.1)])
def test_other_dtypes(name, dtype, error):
    model, (x, *rest) = Caller(name).eval(), inputs()
    expected = model(x, *rest).item()
    assert model.to(dtype)(x.to(dtype), *rest).item() == pytest.approx(
        expected, abs=error, rel=error
    )


@every_block
def test_creation_on_the_meta_device(name):
    real, batch = Caller(name).eval(), inputs()
    with torch.device("meta"):
        model = Caller(name).eval()
    model.to_empty(device="cpu")
    for module in model.modules():
        getattr(module, "reset_parameters", lambda: None)()
    assert model(*batch).isfinite()
    model.load_state_dict(real.state_dict())
    torch.testing.assert_close(model(*batch), real(*batch))


@every_block
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_a_grad_scaler(name, dtype, device):
    model, (x, *rest) = Caller(name).to(device).eval(), inputs(device=device)
    layer = torch.nn.Linear(6, 6, device=device)
    (expected,) = torch.autograd.grad(model(layer(x), *rest), layer.weight)
    optimizer, scaler = torch.optim.SGD(layer.parameters()), torch.amp.GradScaler(device, 256)
    with torch.autocast(device, dtype):
        loss = model(layer(x), *rest)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    assert loss.dtype == torch.float32
    assert (layer.weight.grad - expected).norm() < 0.1 * expected.norm()


@pytest.mark.torchscript
def test_the_sign_survives_jit_tracing():
    x = torch.ones(2, requires_grad=True)
    torch.jit.trace(lambda x: reverse_gradient(x, 0.5), x)(x).sum().backward()
    assert x.grad.tolist() == [-0.5, -0.5]


def test_a_scale_first_used_in_inference_mode_serves_training_too():
    x = torch.ones(1, 1, 2, requires_grad=True)
    with torch.inference_mode():
        attention_sum(x, torch.ones(2), reverse=0.125)
    attention_sum(x, torch.ones(2), reverse=0.125).sum().backward()
    assert x.grad.flatten().tolist() == [-0.125, -0.125]


def test_a_grid_can_be_copied_and_pickled():
    lower, x = ash.GRU(3, 2), torch.randn(2, 4, 3)
    grid = ash.SharedEncoderGrid({"a": lower, "b": lower}, {"c": ash.AttentionSum(2)})
    for clone in (copy.deepcopy(grid), pickle.loads(pickle.dumps(grid))):
        assert clone.rows["a"] is clone.rows["b"] is not lower
        assert torch.equal(clone(x, ["a", "b"], "c").features, grid(x, ["a", "b"], "c").features)
