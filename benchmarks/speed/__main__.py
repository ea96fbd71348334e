"""Runs the speed benchmarks, prints each ratio, and writes one CSV."""

import argparse
import csv
import importlib
import secrets
from pathlib import Path
from typing import Any

import numpy as np
import torch

import adversharing as ash
from benchmarks.machine import processor
from benchmarks.speed.floor import Floor
from benchmarks.speed.harness import Setup, measure
from benchmarks.speed.summary import summarise

SUITES = [
    "attention_sum",
    "recurrent",
    "fuse",
    "reverse_gradient",
    "domain_adversary",
    "wasserstein_critic",
    "default_blocks",
    "default_steps",
    "intent",
    "chat",
    "interfaces",
    "commands",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--quick", action="store_true", help="fewer shapes, and no torch.compile")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of the shapes")
    parser.add_argument("--out", type=Path, default="runs/speed.csv")
    parser.add_argument("--append", action="store_true", help="add to the rows in --out")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    device = options.device
    dtypes = Setup(device, np.random.default_rng(), options.quick).dtypes
    floor, rows = Floor(device, dtypes), []
    earlier = _read(options.out) if options.append else []
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for suite in options.only:
        torch.manual_seed(options.seed)
        setup = Setup(device, np.random.default_rng(options.seed), options.quick)
        for case in importlib.import_module(f"benchmarks.speed.{suite}").cases(setup):
            measured = list(measure(case, setup, floor))
            times = "; ".join(f"{row['contender']} {row['median_ms']}" for row in measured)
            print(f"{case.work} [{case.shape}] ms: {times}", flush=True)
            rows += measured
            machine = _machine(device, floor) | {"seed": options.seed}
            _write(options.out, [*earlier, *(row | machine for row in rows)])
    for summary in summarise(rows):
        print(summary)


def _machine(device: torch.device, floor: Floor) -> dict[str, object]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else processor(),
        "isa": ash.build_info()["cpu_isa"],
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "fp32_gflops": floor.usual_rate(str(torch.float32)),
        "bf16_gflops": floor.usual_rate(str(torch.bfloat16)),
        "copy_gb_s": floor.usual_rate("copy"),
    }


def _read(path: Path) -> list[dict[str, Any]]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def _write(path: Path, rows: list[dict[str, Any]]) -> None:
    """It is called after every case, so that a run which is cut short keeps what it measured."""
    with path.with_suffix(".part").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    path.with_suffix(".part").replace(path)


if __name__ == "__main__":
    main()
