import shutil
import subprocess
import sys

import pytest
import torch

import adversharing as ash
from adversharing.functional import attention_sum, reverse_gradient
from tests.agreement import attention_inputs, ragged_mask, results

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_cuda_is_compiled_in_where_there_is_nvcc():
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    assert ash.build_info()["cuda"]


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
            torch.ones(2, 3, 4), query, None, None, None, None, False
        )


def step(mask, scale):
    return lambda x, *parameters: attention_sum(
        reverse_gradient(x, scale), *parameters, mask=mask, reverse=scale
    )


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
