"""Starts two gloo processes on the loopback address."""

import socket
import subprocess
import sys

LAUNCHERS = {
    "torchrun": "torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port",
    # Without --multi_gpu, Accelerate starts several processes only by way of MPI.
    "accelerate": "accelerate.commands.launch --multi_gpu --num_processes=2 "
    "--main_process_ip=127.0.0.1 --main_process_port",
}


def launch(launcher, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    command = [sys.executable, "-m", *LAUNCHERS[launcher].split(), port, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout
