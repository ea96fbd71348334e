"""The processes of one run: one, or those started by `torchrun` or `accelerate launch`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from adversharing import build_info
from adversharing.errors import InputError

Device = torch.device | str | None


def chosen_device(device: Device) -> torch.device:
    """The device that was asked for, checked; or by default a GPU if there is one."""
    if device is None:
        on_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
        return torch.device("cuda" if torch.cuda.is_available() and not on_cpu else "cpu")
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each back end has its own kind
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"the device {str(device)!r} cannot be used ({cause})") from None
    return torch.device(device)


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies in bf16 itself, and so faster than in fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return build_info()["cpu_isa"] == "avx512bf16"


class Workers:
    """One process, on its own. Predicting needs no more."""

    rank, count = 0, 1

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This process's part. Each item is in exactly one."""
        return items[self.rank :: self.count]

    def gather(self, items: list[Any]) -> list[Any]:
        """Every process's items, in every process."""
        return items


class TrainingWorkers(Workers):
    """It makes no `Accelerator`, whose settings are global and so belong to the caller."""

    def __init__(self, device: Device = None, trackers: Sequence[str] = ()) -> None:
        self.device, self.tracker_names = chosen_device(device), list(trackers)
        if trackers:
            from accelerate.tracking import get_available_trackers

            available = [str(name) for name in get_available_trackers()]
            if missing := [name for name in trackers if name not in available]:
                raise InputError(
                    f"the tracker {missing[0]!r} is not installed; these are: {available}"
                )
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return
        if self.device.type == "cuda":
            wanted, found = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
            if wanted > found:
                raise InputError(
                    f"{wanted} processes were started on a machine with {found} GPUs; start at "
                    f"most {found}, or pass --device cpu"
                )
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(self.device)
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    def wrap(self, model: nn.Module) -> nn.Module:
        """The model, with its gradients averaged over the processes."""
        if self.count == 1:
            return model
        # Encoders and critics that have no sample in a batch get no gradient.
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

    def start_trackers(self, folder: Path | None) -> list[Any]:
        """Accelerate's trackers, in the process that writes."""
        if folder is None or not self.tracker_names:
            return []
        from accelerate import PartialState
        from accelerate.tracking import LOGGER_TYPE_TO_CLASS

        PartialState(cpu=self.device.type == "cpu")  # Trackers ask it whether they may write.
        trackers = []
        for kind in map(LOGGER_TYPE_TO_CLASS.__getitem__, self.tracker_names):
            trackers.append(kind("logs", *[str(folder)] * kind.requires_logging_directory))
            trackers[-1].start()
        return trackers

    def gather(self, items: list[Any]) -> list[Any]:
        if self.count == 1:
            return items
        parts: list[Any] = [None] * self.count
        distributed.all_gather_object(parts, items)
        return [item for part in parts for item in part]
