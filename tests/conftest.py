import hypothesis
import pytest
import torch

from adversharing.ops import native

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
torch.backends.cudnn.allow_tf32 = False

GPUS = ["cuda"] * torch.cuda.is_available()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    return request.param


@pytest.fixture(params=[*native.kernels.isas, *GPUS])
def backend(request, monkeypatch):
    """The device for each compiled code path: every instruction set here, and a GPU if any."""
    if request.param == "cuda":
        return "cuda"
    monkeypatch.setattr(native, "isa", native.kernels.isas.index(request.param))
    return "cpu"


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
