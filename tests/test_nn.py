"""`ash.nn.LSTM`, `ash.nn.GRU` and `ash.fuse`, against torch's own layers."""

import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import adversharing as ash
from adversharing._runtime import native

kinds = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


@pytest.fixture
def kernels_run(monkeypatch):
    ran, run = [], native.run
    monkeypatch.setattr(native, "run", lambda k, *a, **kw: [ran.append(k), run(k, *a, **kw)][1])
    return ran


def both(kind, *args, **options):
    theirs = kind(*args, **options)
    return ash.fuse(copy.deepcopy(theirs)), theirs


def tensors(result):
    output, state = result
    output = output.data if isinstance(output, PackedSequence) else output
    return [output, *(state if isinstance(state, tuple) else [state])]


def as_state(parts):
    return None if not parts else parts[0] if len(parts) == 1 else tuple(parts)


@kinds
@settings(max_examples=150)
@given(
    options=st.fixed_dictionaries(
        {name: st.booleans() for name in ("bias", "batch_first", "bidirectional")}
        | {"num_layers": st.integers(1, 3), "hidden_size": st.integers(1, 20)}
    ),
    form=st.sampled_from(["dense", "unbatched", "packed", "sorted"]),
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=5),
    from_state=st.booleans(),
    used=st.sets(st.integers(0, 2), min_size=1),
)
def test_results_and_gradients_are_torch_s(
    kernels_run, kind, options, form, lengths, from_state, used
):
    ours, theirs = both(kind, 3, **options, dtype=torch.float64)
    batch = [] if form == "unbatched" else [len(lengths)]
    shape = [*batch, max(lengths)] if options["batch_first"] else [max(lengths), *batch]
    x = torch.randn(*shape, 3, dtype=torch.float64, requires_grad=True)
    shape = theirs.num_layers * (1 + theirs.bidirectional), *batch, theirs.hidden_size
    start = [x.new_empty(shape).normal_() for _ in range(from_state * (1 + (kind is nn.LSTM)))]
    start = [part.requires_grad_() for part in start]

    def call(layer):
        given, ordered = x, form == "sorted"
        if form in ("packed", "sorted"):
            own = sorted(lengths, reverse=True) if ordered else lengths
            given = pack_padded_sequence(x, own, options["batch_first"], ordered)
        return layer(given, as_state(start))

    def run(layer):
        found = tensors(result := call(layer))
        loss = sum(found[i % len(found)].sin().sum() for i in used)
        inputs = [x, *start, *layer.parameters()]
        return result, torch.autograd.grad(loss, inputs, materialize_grads=True)

    kernels_run.clear()
    torch.testing.assert_close(run(ours), run(theirs), rtol=0, atol=1e-12)
    assert kernels_run.count("RecurrentBackward") == options["num_layers"]
    with torch.no_grad():
        torch.testing.assert_close(call(ours), call(theirs), rtol=0, atol=1e-12)
    assert (kernels_run[-1] == "RecurrentLayers") == ash.build_info()["private_api"]


@kinds
def test_the_constructor_and_the_state_dict_are_torch_s(kind):
    def make(kind):
        torch.manual_seed(0)
        return kind(3, 4, 2, False, True, 0.5, True)

    ours, theirs = make(getattr(ash.nn, kind.__name__)), make(kind)
    assert isinstance(ours, kind)
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@kinds
def test_dropout_acts_between_layers_and_only_in_training(kind):
    (ours, theirs), x = both(kind, 3, 4, 2, dropout=1.0), torch.randn(5, 2, 3)
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(ours.eval()(x), theirs.eval()(x))


@kinds
def test_recurrent_dropout_is_that_of_the_masked_layers(device, kind):
    masked = (ash.BiLSTM if kind is nn.LSTM else ash.GRU)(3, 9, 0.5).to(device)
    options = {"batch_first": True, "bidirectional": kind is nn.LSTM, "recurrent_dropout": 0.5}
    ours = getattr(ash.nn, kind.__name__)(3, 9, **options).to(device)
    ours.load_state_dict(masked.state_dict())
    x = torch.randn(4, 6, 3, device=device)
    torch.manual_seed(1)
    dropped = ours(x)[0]
    torch.manual_seed(1)
    torch.testing.assert_close(dropped, masked(x))
    assert not torch.allclose(ours.eval()(x)[0], dropped)


@kinds
def test_a_second_derivative_is_torch_s(kind):
    x = torch.randn(4, 2, 3, requires_grad=True)

    def penalty_gradients(layer):
        (slope,) = torch.autograd.grad(layer(x)[0].sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    torch.testing.assert_close(*map(penalty_gradients, both(kind, 3, 4, 2, bidirectional=True)))


def dual(layer, x):
    with torch.autograd.forward_ad.dual_level():
        y = layer(torch.autograd.forward_ad.make_dual(x, x))[0]
        return torch.autograd.forward_ad.unpack_dual(y).tangent


@kinds
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        dual,
        lambda layer, x: torch.func.grad(lambda x: layer(x)[0].sum())(x),
        pytest.param(
            lambda layer, x: torch.jit.trace(layer, x)(2 * x), marks=pytest.mark.torchscript
        ),
        pytest.param(
            lambda layer, x: torch.jit.script(nn.Sequential(layer))(x),
            marks=pytest.mark.torchscript,
        ),
        lambda layer, x: torch.compile(layer, backend="eager")(x),
        lambda layer, x: torch.export.export(layer, (x,)).module()(2 * x),
        lambda layer, x: pickle.loads(pickle.dumps(layer))(x),
        lambda layer, x: layer(x[:, :0]),
        lambda layer, x: layer(x)[0].mul_(2),
        lambda layer, x: tensors(layer(x))[1].detach_(),
        lambda layer, x: layer(x)[0].stride(),
        lambda layer, x: nn.utils.weight_norm(layer, "weight_hh_l0")(x),
        lambda layer, x: layer.to("meta")(x.to("meta"))[0].shape,
    ],
)
def test_whatever_works_on_torch_s_layer_works_on_ours(kind, use):
    x, layers = torch.randn(4, 2, 3).double(), both(kind, 3, 4, batch_first=False)
    torch.testing.assert_close(*(use(layer.double(), x) for layer in layers))


@pytest.mark.filterwarnings("ignore")
def test_a_projection_goes_to_torch():
    x = torch.randn(4, 2, 3)
    torch.testing.assert_close(*(layer(x) for layer in both(nn.LSTM, 3, 4, proj_size=2)))
    with pytest.raises(ValueError, match="proj_size"):
        ash.nn.LSTM(3, 4, proj_size=2, recurrent_dropout=0.1)


@kinds
@pytest.mark.parametrize("packed", [False, True])
def test_autocast_gives_torch_s_dtypes(kind, packed):
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("torch's LSTM needs bf16 instructions")
    x = torch.randn(4, 2, 3)
    x = pack_padded_sequence(x, [4, 2]) if packed else x
    with torch.autocast("cpu", torch.bfloat16):
        results = [tensors(layer(x)) for layer in both(kind, 3, 4, 2)]
    torch.testing.assert_close(*results, rtol=0, atol=3e-2)


@kinds
@pytest.mark.parametrize(
    ("shape", "dtype", "state"),
    [
        ((4, 2, 5), torch.float32, None),
        ((4,), torch.float32, None),
        ((4, 2, 2, 3), torch.float32, None),
        ((0, 2, 3), torch.float32, None),
        ((4, 2, 3), torch.float64, None),
        ((4, 2, 3), torch.int64, None),
        ((4, 2, 3), torch.float32, (1, 3, 4)),
        ((4, 3), torch.float32, (1, 1, 4)),
    ],
)
def test_bad_input_raises_what_torch_raises(kind, shape, dtype, state):
    start = as_state([torch.zeros(state)] * (1 + (kind is nn.LSTM))) if state else None
    errors = []
    for layer in both(kind, 3, 4):
        with pytest.raises((RuntimeError, ValueError, AssertionError)) as error:
            layer(torch.zeros(shape, dtype=dtype), start)
        errors.append((error.type, str(error.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("sizes", [[2, 3], [3, 3], [5, 0]])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_packed_sequence_that_is_inconsistent_is_refused(sizes, mode):
    with mode(), pytest.raises(ValueError, match="batch_sizes"):
        ash.nn.GRU(3, 4)(PackedSequence(torch.zeros(5, 3), torch.tensor(sizes)))


class Sized(nn.GRU):
    def __init__(self):
        super().__init__(3, 4)

    def width(self):
        return self.hidden_size


class Doubled(nn.LSTM):
    def forward(self, x):
        return 2 * super().forward(x)[0]


def test_fuse_keeps_parameters_and_hooks_and_leaves_another_forward_alone(kernels_run):
    model, calls = nn.ModuleList([nn.LSTM(3, 4), Sized(), Doubled(3, 4), nn.RNN(3, 4)]), []
    parameters = list(model.parameters())
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert ash.fuse(ash.fuse(model)) is model
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert [type(layer) for layer in model[2:]] == [Doubled, nn.RNN]
    for layer in model:
        layer(torch.randn(5, 3))
    assert (calls, kernels_run.count("RecurrentForward")) == ([1], 2)
    again = pickle.loads(pickle.dumps(model[1]))
    assert isinstance(again, Sized)
    assert isinstance(again, ash.nn.GRU)
    assert again.width() == 4


@kinds
def test_a_model_trains_to_the_same_loss_both_ways(kind):
    def losses(fused):
        torch.manual_seed(0)
        layer, head = kind(1, 12, 2), nn.Linear(12, 1)
        optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], 0.02)
        layer, state, found = ash.fuse(layer) if fused else layer, None, []
        wave = (torch.arange(601.0)[:, None] * torch.tensor([0.2, 0.3, 0.5])).sin()[..., None]
        for start in range(0, 600, 10):  # truncated backpropagation through time
            result = layer(wave[start : start + 10], state)
            state = as_state([part.detach() for part in tensors(result)[1:]])
            loss = (head(result[0]) - wave[start + 1 : start + 11]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            found.append(loss.item())
        return found

    ours = losses(fused=True)
    assert ours == pytest.approx(losses(fused=False), rel=1e-2)
    assert ours[-1] < ours[0] / 10
