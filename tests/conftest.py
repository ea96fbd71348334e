import hypothesis
import pytest
import torch

from adversharing._runtime import native, private, products

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.register_profile(  # for sanitizers, as `--hypothesis-profile few`
    "few", hypothesis.settings.get_profile("seeded"), max_examples=3
)
hypothesis.settings.load_profile("seeded")
torch.backends.cudnn.allow_tf32 = False

GPUS = ["cuda"] * torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("shortcut") and not private.IN_USE:
        pytest.skip("this torch is used through its public API alone")
    if item.get_closest_marker("torchscript") and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    return request.param


@pytest.fixture(params=[*native.kernels.isas, "blas", *GPUS])
def backend(request, monkeypatch):
    """The device for each compiled code path: each instruction set, torch's products, any GPU."""
    if request.param == "cuda":
        return "cuda"
    most = 0 if request.param == "blas" else 2**60
    monkeypatch.setattr(products, "_MOST_WORK", dict.fromkeys(native.DTYPES, most))
    if request.param != "blas":
        monkeypatch.setattr(native, "isa", native.kernels.isas.index(request.param))
    return "cpu"


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
