"""Each command from start to exit, once, on a usual amount of data and on ten times that."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import files
from benchmarks.speed.harness import OURS, Case, Setup

# A child inherits its parent's peak memory, so a small process in between has to start it.
_METER = (
    "import resource, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def _python(work: str, size: str, *arguments: str | Path) -> Case:
    def run() -> int:
        command = [sys.executable, "-c", _METER, sys.executable, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{work} failed: {done.stderr}")
        return int(done.stdout)

    return Case(work, size, {OURS: run}, process=True)


def _command(name: str, size: str, *arguments: str | Path) -> Case:
    return _python(f"`{name}`", size, "-m", "adversharing", *name.split(), *arguments)


def cases(setup: Setup) -> Iterator[Case]:
    if setup.quick:
        return
    for module in ("torch", "adversharing"):
        yield _python(f"`import {module}`", "", "-c", f"import {module}")
    yield _command("--version", "")
    yield _command("demo", "")
    for count in (3000, 30_000):
        with tempfile.TemporaryDirectory() as name:
            folder, rng, size = Path(name), setup.rng, f"{count:,} rows"
            table = files.write(folder / "a.csv", files.utterances(rng, count))
            lines = files.write(folder / "a.jsonl", files.chat_lines(rng, count))
            asked = files.write(folder / "b.jsonl", files.requests(rng, count // 10, 2))
            for kind, data, questions, amount in (
                ("intent", table, table, size),
                ("chat", lines, asked, f"{count // 10:,} requests"),
            ):
                model = folder / kind
                yield _command(f"{kind} train --epochs 1", size, data, "--out", model)
                yield _command(f"{kind} evaluate", size, model, data)
                yield _command(f"{kind} predict", amount, model, questions)
