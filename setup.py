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
ARCHITECTURE_NAMES = {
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


def cuda_targets() -> list[str]:
    """TORCH_CUDA_ARCH_LIST as nvcc's names: "8.0 9.0+PTX" is sm_80, sm_90 and compute_90."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST") or "8.0 9.0+PTX"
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


def write_build_file(writer: ninja.Writer, library: Path) -> None:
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
    if nvcc := find_nvcc():
        targets = cuda_targets()
        codes = [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in targets]
        command = [nvcc, *common, *codes, f"-Xcompiler={','.join(host)}"]
        jobs |= {
            f"{source.stem}.cu.o": (source, command) for source in sorted(CSRC.glob("cuda/*.cu"))
        }
        bind.append(f'-DASH_CUDA_ARCHITECTURES="{" ".join(targets)}"')
        # Hidden, so that torch's own CUDA runtime and this one never answer each other's calls.
        link = [nvcc, "-shared", "-cudart=static", *codes, "-Xlinker=--exclude-libs=ALL"]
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
        folder = Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "build.ninja").open("w", encoding="utf-8") as file:
            writer = ninja.Writer(file)  # type: ignore[arg-type]
            write_build_file(writer, Path(self.get_ext_fullpath(ext.name)).resolve())
        program = shutil.which("ninja") or Path(ninja.BIN_DIR) / "ninja"
        if subprocess.run([program, "-C", folder], check=False).returncode:
            sys.exit(
                "The kernels did not compile; the compiler's message is above. They need GCC 12+ "
                "or Clang 14+, and Python's headers. ADVERSHARING_CUDA=0 leaves out the CUDA part."
            )


setup(ext_modules=[Extension("adversharing._kernels", [])], cmdclass={"build_ext": NinjaBuild})
