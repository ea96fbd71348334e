"""Starts two gloo processes on the loopback address."""

import socket
import subprocess
import sys

TORCHRUN = [
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
    "--master-port",
]
ACCELERATE = [
    "accelerate.commands.launch",
    "--cpu",
    "--num_machines=2",
    "--num_processes=2",
    "--main_process_ip=127.0.0.1",
]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def torchrun(*arguments):
    command = [sys.executable, "-m", *TORCHRUN, free_port(), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def accelerate_launch(*arguments):
    """As two machines of one process each."""
    command = [sys.executable, "-m", *ACCELERATE, f"--main_process_port={free_port()}"]
    processes = [
        subprocess.Popen(
            [*command, f"--machine_rank={rank}", *arguments], stdout=subprocess.PIPE, text=True
        )
        for rank in range(2)
    ]
    try:
        shown = "".join(process.communicate(timeout=200)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    return shown
