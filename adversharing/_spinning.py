"""Keeps the command line's idle threads from spinning, which must be settled before torch loads.

OpenMP's threads spin for milliseconds after each piece of work. Where other programs want the same
cores, that takes the time which the working thread needs, and training becomes many times slower.
A program that imports the library keeps its own settings.
"""

import os
import sys

_PROGRAM = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else "".join(sys.argv[:1])
if os.path.basename(_PROGRAM) == "adversharing" and "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
