"""Builds the kernels with ninja. They need no torch, so the binary outlives a torch upgrade."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path(__file__).resolve().parent / "csrc"
ISAS = ["baseline", *["avx2", "avx512", "avx512bf16"] * (platform.machine() == "x86_64")]
GENERATIONS = ["7.0", "7.5", "8.0", "9.0", "10.0", "12.0"]  # from the V100 and the T4 on
ARCHITECTURE_NAMES = {
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
}


def find_nvcc() -> str | None:
    if os.environ.get("ADVERSHARING_CUDA") == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    chosen = home and shutil.which("nvcc", path=f"{home}/bin")
    return chosen or shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def output_of(*command: str) -> str:
    """What a program prints, or nothing if it is missing or fails."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def default_architectures(nvcc: str) -> str:
    """Those of `GENERATIONS` and of this machine's cards that nvcc knows, and PTX for later ones.

    Each gets machine code, since a driver that is older than the toolkit cannot compile its PTX.
    """
    cards = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()
    known = output_of(nvcc, "--list-gpu-arch").split()
    usable = [a for a in {*GENERATIONS, *cards} if f"compute_{a.replace('.', '')}" in known]
    return " ".join(sorted(usable, key=float) or ["7.5"]) + "+PTX"


def cuda_targets(nvcc: str) -> list[str]:
    """TORCH_CUDA_ARCH_LIST as nvcc's names: "8.0 9.0+PTX" is sm_80, sm_90 and compute_90."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST") or default_architectures(nvcc)
    for name, numbers in ARCHITECTURE_NAMES.items():
        listed = listed.replace(name, numbers)
    targets = []
    for entry in listed.replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if not match:
            sys.exit(f"TORCH_CUDA_ARCH_LIST holds {entry!r}; expected entries like 8.0 or 9.0+PTX")
        targets += [
            f"{kind}_{match[1]}{match[2]}" for kind in ["sm", "compute"][: 1 + bool(match[3])]
        ]
    return list(dict.fromkeys(targets))


def write_build_file(writer: ninja.Writer, library: Path, nvcc: str | None) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if not shutil.which(compiler[0]):
        sys.exit(f"No C++ compiler named {compiler[0]!r}: install GCC 12+ or Clang 14+, or set CXX")
    common = ["-std=c++17", "-O3", f"-I{CSRC}"]
    host = ["-fPIC", "-fvisibility=hidden"]
    cxx = [*compiler, *common, *host, "-ffp-contract=fast", "-Wall", "-Wno-psabi"]
    cxx += shlex.split(os.environ.get("CXXFLAGS", ""))
    bind = [*cxx, "-O2", f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    link = [*compiler, "-shared"]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]

    jobs = {
        f"{source.stem}.{isa}.o": (source, [*cxx, f"-DASH_ISA={isa}", f"-DASH_ISA_{isa}"])
        for source in sorted(CSRC.glob("cpu/*.cpp"))
        for isa in ISAS
    }
    if nvcc:
        # CXX may hold a launcher and flags, as in "ccache g++ -m64".
        driver = [nvcc, "-ccbin", [word for word in compiler if shutil.which(word)][-1]]
        targets = cuda_targets(nvcc)
        codes = [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in targets]
        command = [*driver, *common, *codes, "--extended-lambda", f"-Xcompiler={','.join(host)}"]
        jobs |= {
            f"{source.stem}.cu.o": (source, command) for source in sorted(CSRC.glob("cuda/*.cu"))
        }
        bind.append(f'-DASH_CUDA_ARCHITECTURES="{" ".join(targets)}"')
        # Hidden, so that torch's own CUDA runtime and this one never answer each other's calls.
        link = [*driver, "-shared", "-cudart=static", *codes, "-Xlinker=--exclude-libs=ALL"]
    jobs["bindings.o"] = (CSRC / "bindings.cpp", bind)

    writer.rule("compile", "$run -MD -MF $out.d -c $in -o $out", depfile="$out.d", deps="gcc")
    writer.rule("link", "$run $in -o $out")
    for output, (source, command) in jobs.items():
        writer.build(
            [output], "compile", [str(source)], variables={"run": ninja.escape(shlex.join(command))}
        )
    writer.build(
        [str(library)], "link", list(jobs), variables={"run": ninja.escape(shlex.join(link))}
    )


class NinjaBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        nvcc, demanded = find_nvcc(), os.environ.get("ADVERSHARING_CUDA") == "1"
        if demanded and not nvcc:
            sys.exit("ADVERSHARING_CUDA is 1, but there is no nvcc on the PATH or in CUDA_HOME")
        if self.compiles(ext, nvcc):
            return
        if nvcc and not demanded and self.compiles(ext, None):
            self.warn(f"{nvcc} could not build the CUDA kernels, so GPUs will use plain PyTorch")
            return
        sys.exit(
            "The kernels did not compile; the compiler's message is above. They need GCC 12+ or "
            "Clang 14+, and Python's headers."
        )

    def compiles(self, ext: Extension, nvcc: str | None) -> bool:
        folder = Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "build.ninja").open("w", encoding="utf-8") as file:
            writer = ninja.Writer(file)  # type: ignore[arg-type]
            write_build_file(writer, Path(self.get_ext_fullpath(ext.name)).resolve(), nvcc)
        program = shutil.which("ninja") or Path(ninja.BIN_DIR) / "ninja"
        return subprocess.run([program, "-C", folder], check=False).returncode == 0


setup(ext_modules=[Extension("adversharing._kernels", [])], cmdclass={"build_ext": NinjaBuild})
