import copy
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import adversharing as ash
from adversharing._runtime import private
from adversharing.functional import attention_sum, reverse_gradient
from tests.agreement import attention_inputs, ragged_mask, results
from tests.blocks import zoo

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_cuda_is_compiled_in_where_there_is_nvcc():
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    assert ash.build_info()["cuda"]


@pytest.mark.shortcut
def test_importing_needs_only_torch():
    code = (
        "import sys, torch; before = {m.split('.')[0] for m in sys.modules}; import adversharing; "
        "print(sorted({m.split('.')[0] for m in sys.modules} - before - sys.stdlib_module_names))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip()
        == "['adversharing']"
    )


@pytest.mark.parametrize("query", [torch.ones(3), torch.ones(4, dtype=torch.float16)])
def test_a_raw_op_checks_its_buffers(query):
    with pytest.raises(ValueError, match=r"query is .*; expected 4 contiguous float32"):
        torch.ops.adversharing.attention_sum(
            torch.ones(2, 3, 4), query, None, None, None, None, None, False
        )


def step(mask, scale):
    return lambda x, *parameters: attention_sum(
        reverse_gradient(x, scale), *parameters, mask=mask, reverse=scale
    )


@needs_gpu
@pytest.mark.parametrize("name", ["confusion+mmd", "penalty", "AdaptiveHead"])
def test_an_adversary_can_be_captured_in_a_cuda_graph(name):
    model, (x, *rest) = zoo.Caller(name).cuda(), zoo.inputs(device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        zoo.loss_and_gradients(model, [], x, *rest)
    with torch.cuda.graph(graph, stream=stream):
        captured = zoo.loss_and_gradients(model, [], x, *rest)
    x.data.normal_()
    twin = copy.deepcopy(model)
    graph.replay()
    torch.testing.assert_close(captured, zoo.loss_and_gradients(twin, [], x, *rest))


@needs_gpu
@pytest.mark.parametrize("key_dim", [None, 32])
def test_a_cuda_graph_on_a_side_stream_of_the_last_gpu(key_dim):
    device, mask = torch.device("cuda", torch.cuda.device_count() - 1), ragged_mask(4, 70)
    inputs = attention_inputs(mask, 32, key_dim, device=device)
    scale = torch.tensor(0.5, device=device)
    function = step(mask.to(device), scale)
    before = results(function, inputs)
    torch.testing.assert_close(
        before, results(step(mask, 0.5), [t.cpu() for t in inputs]), check_device=False
    )
    with torch.cuda.device(device):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(
            graph, stream=torch.cuda.Stream()
        ):  # A host sync would end the capture.
            captured = results(function, inputs)
        inputs[0].mul_(2), scale.fill_(3)
        graph.replay()
    torch.testing.assert_close(captured, results(function, inputs))


def test_private_calls_are_made_only_on_a_tested_torch_that_has_them_all(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.12.1+cu130")
    assert private.is_known(torch)
    monkeypatch.setattr(torch, "__version__", "2.130.0")
    assert not private.is_known(torch)
    monkeypatch.setattr(torch, "__version__", "2.12.1")
    monkeypatch.delattr(torch._C, "_is_tracing")
    assert not private.is_known(torch)


def test_no_other_file_names_anything_private_in_torch():
    for path in Path(ash.__file__).parent.rglob("*.py"):
        found = re.findall(
            r"\b(?:torch|nn|forward_ad)[\w.]*\._[a-zA-Z]\w*", path.read_text("utf-8")
        )
        assert bool(found) == (path.name == "private.py"), (path, found)


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
@pytest.mark.parametrize(
    ("arguments", "limited"),
    [(["-m", "adversharing", "--version"], True), (["-c", "import adversharing"], False)],
)
def test_only_the_command_limits_how_long_idle_threads_spin(monkeypatch, arguments, limited):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    said = subprocess.run([sys.executable, *arguments], capture_output=True, text=True).stderr
    assert (int(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", said)[0]) < 100_000) == limited
