"""The processes of one run: one, or those started by `torchrun` or `accelerate launch`."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from adversharing import build_info
from adversharing.errors import InputError

T = TypeVar("T")


def default_device() -> torch.device:
    cuda = torch.cuda.is_available() and os.environ.get("ACCELERATE_USE_CPU", "").lower() != "true"
    return torch.device("cuda" if cuda else "cpu")


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies in bf16 itself, and so faster than in fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return build_info()["cpu_isa"] == "avx512bf16"


class Workers:
    """One process, on its own. Predicting needs no more, and so does not import Accelerate."""

    rank, count = 0, 1

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's part. Each item is in exactly one."""
        return items[self.rank :: self.count]

    def gather(self, items: list[Any]) -> list[Any]:
        """Every process's items, in every process."""
        return items


class TrainingWorkers(Workers):
    def __init__(self, trackers: Sequence[str], log_folder: str | None) -> None:
        from accelerate import Accelerator, DistributedDataParallelKwargs
        from accelerate.tracking import get_available_trackers

        available = [str(name) for name in get_available_trackers()] if trackers else []
        if missing := [name for name in trackers if name not in available]:
            raise InputError(f"the tracker {missing[0]!r} is not installed; these are: {available}")
        # Encoders and critics that have no sample in a batch get no gradient.
        idle = DistributedDataParallelKwargs(find_unused_parameters=True)
        self.accelerator = Accelerator(
            cpu=default_device().type == "cpu",
            mixed_precision="no",
            log_with=list(trackers) or None,
            project_dir=log_folder,
            kwargs_handlers=[idle],
        )
        self.rank, self.count = self.accelerator.process_index, self.accelerator.num_processes
        on_gpu = self.accelerator.device.type == "cuda"
        self.device = self.accelerator.device if on_gpu else torch.device("cpu")

    def gather(self, items: list[Any]) -> list[Any]:
        from accelerate.utils import gather_object

        return list(gather_object(items))
