"""Sends kernel calls to a build of `replay.cpp`, and writes what they did back into the tensors."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

CSRC = Path(__file__).parents[2] / "csrc"
_DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.bool]
_ERRORS = {"IndexError": IndexError, "ValueError": ValueError}


def build(compiler, sources, folder):
    """`compiler` is a command with its flags. Returns the program."""
    sources = [Path(__file__).with_name("replay.cpp"), *sources]
    objects = [folder / f"{source.stem}.o" for source in sources]
    commands = [
        [*compiler, f"-I{CSRC}", "-c", "-x", "c++", source, "-o", output]
        for source, output in zip(sources, objects, strict=True)
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(subprocess.check_call, commands))
    subprocess.check_call([*compiler, *objects, "-o", folder / "replay"])
    return folder / "replay"


class Replay:
    """Its `run` stands in for `native.run`."""

    def __init__(self, command):
        self.command, self.process = command, None

    def run(self, kernel, like, /, **arguments):
        if self.process is None or self.process.poll() is not None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, **pipes)
        spans = []
        call = "\n".join(f"{name} {_encode(value, spans)}" for name, value in arguments.items())
        buffers, write = _merged(spans), self.process.stdin.write
        write(f"{kernel} {_DTYPES.index(like.dtype)} {len(buffers)} {len(arguments)}\n".encode())
        for start, end in buffers:
            write(f"{start} {end - start}\n".encode() + ctypes.string_at(start, end - start))
        write(call.encode() + b"\n")
        self.process.stdin.flush()
        status, _, result = self.process.stdout.readline().decode().partition(" ")
        assert status, f"{kernel} crashed"
        if status != "ok":
            raise _ERRORS[status](result)
        for start, end in buffers:
            ctypes.memmove(start, self.process.stdout.read(end - start), end - start)
        return int(result)

    def close(self):
        if self.process is not None:
            self.process.communicate()


def _encode(value, spans):
    if value is None:
        return "none"
    if isinstance(value, list | tuple):
        return " ".join([f"list {len(value)}", *(_encode(item, spans) for item in value)])
    if not isinstance(value, torch.Tensor):
        return f"number {float(value)!r}"
    start = value.data_ptr() if value.numel() else 0
    if start:
        last = sum(
            (size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True)
        )
        spans.append((start, start + (last + 1) * value.element_size()))
    numbers = start, _DTYPES.index(value.dtype), value.dim(), *value.shape, *value.stride()
    return " ".join(["tensor", *map(str, numbers)])


def _merged(spans):
    """Tensors that overlap must go on sharing their memory."""
    buffers = []
    for start, end in sorted(spans):
        if buffers and start < buffers[-1][1]:
            buffers[-1][1] = max(end, buffers[-1][1])
        else:
            buffers.append([start, end])
    return buffers
