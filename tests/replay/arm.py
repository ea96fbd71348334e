"""A pytest plugin that runs every CPU kernel as aarch64 code, under qemu-user."""

import pytest

from adversharing._runtime import native
from tests.replay.client import CSRC, Replay, build

_COMPILER = ["aarch64-linux-gnu-g++", "-std=c++17", "-O3", "-ffp-contract=fast", "-Wno-psabi"]
_FLAGS = ["-static", "-DASH_ISA=baseline", "-DASH_ISA_baseline"]


@pytest.fixture(scope="session", autouse=True)
def _on_arm(tmp_path_factory):
    program = build([*_COMPILER, *_FLAGS], CSRC.glob("cpu/*.cpp"), tmp_path_factory.mktemp("arm"))
    replay = Replay(["qemu-aarch64", program])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "run", replay.run)
        yield
    assert replay.process is not None, "no kernel ran"
    replay.close()
