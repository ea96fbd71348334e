"""`python -m tests.pretend_gpu -m MODULE ARGUMENTS...` runs a module with a pretend GPU."""

import runpy
import sys

from tests.pretend_gpu import machine

machine.start()
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
