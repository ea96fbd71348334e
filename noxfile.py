"""Checks and measurements. They run in the current environment: `pip install -e ".[dev]"`."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "docs", "tests", "public_api"]
nox.options.default_venv_backend = "none"
ROOT = Path(__file__).parent.resolve()
OLDEST_TORCH, TESTED_TORCH = "torch==2.11.*", "torch==2.16.0"


def python(session: nox.Session, *arguments: str | Path, **environment: str) -> None:
    """Runs a module with the environment's own programs, such as ninja, on the path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    session.run(sys.executable, "-m", *arguments, env={"PATH": path} | environment, external=True)


@nox.session
def tests(session: nox.Session) -> None:
    """All tests. Pass `-- -m "not slow"` for the quick ones."""
    python(
        session,
        "pytest",
        "-q",
        "-n",
        "auto",
        "--dist",
        "worksteal",
        *session.posargs,
        OMP_NUM_THREADS="1",
        OMP_WAIT_POLICY="passive",
    )


@nox.session
def arm(session: nox.Session) -> None:
    """The op tests on aarch64 code. It needs Debian's qemu-user and g++-aarch64-linux-gnu."""
    chosen = "not (avx or blas or test_native or past_2_to_the_31)"  # The last overflows a pipe.
    python(
        session,
        "pytest",
        "-q",
        "-p",
        "tests.replay.arm",
        "tests/ops",
        "-k",
        chosen,
        *session.posargs,
    )


@nox.session
def public_api(session: nox.Session) -> None:
    """The ops and blocks on the path that an untested torch takes, with no private call."""
    parts = [
        "ops",
        "blocks/test_adversary.py",
        "blocks/test_loops.py",
        "test_nn.py",
        "integration/test_transforms.py",
    ]
    options = [*(f"tests/{part}" for part in parts), "-k", "not (avx or blas)", "-n", "auto"]
    python(session, "pytest", "-q", *options, ADVERSHARING_PUBLIC_API="1", OMP_NUM_THREADS="1")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff and clang-format."""
    python(session, "ruff", "check")
    python(session, "ruff", "format", "--check")
    native = [
        p
        for top in ("csrc", "tests")
        for p in Path(top).rglob("*")
        if p.suffix in (".h", ".cpp", ".cu", ".cuh")
    ]
    session.run(Path(sys.executable).with_name("clang-format"), "--dry-run", "--Werror", *native)


@nox.session
def types(session: nox.Session) -> None:
    """mypy, on all but the tests and examples."""
    python(session, "mypy")


@nox.session
def docs(session: nox.Session) -> None:
    """Builds the manual into site/."""
    python(session, "mkdocs", "build", "--strict", "--quiet")


@nox.session
def examples(session: nox.Session) -> None:
    """Runs everything in examples/."""
    python(session, "pytest", "-q", "tests/integration/test_examples.py")


@nox.session
def benchmark(session: nox.Session) -> None:
    """Times ours beside plain PyTorch. Pass `-- --quick`, or `-- --device cuda`."""
    python(session, "benchmarks.speed", *session.posargs)


@nox.session
def speed_figures(session: nox.Session) -> None:
    """The manual's speed figures: a full run, then quick ones on one thread and older x86."""
    run = ["benchmarks.speed", "--out", "benchmarks/results/speed.csv"]
    python(session, *run)
    run += ["--append", "--quick", "--only", "attention_sum", "recurrent", "domain_adversary"]
    run += ["wasserstein_critic", "intent", "chat"]
    python(session, *run, "--threads", "1")
    asked = "import adversharing; print(adversharing.build_info()['cpu_isa'])"
    best = str(session.run(sys.executable, "-c", asked, silent=True, external=True)).strip()
    for ours, aten, libraries in (("avx2", "avx2", "AVX2"), ("baseline", "default", "SSE41")):
        limits = {"ATEN_CPU_CAPABILITY": aten, "ONEDNN_MAX_CPU_ISA": libraries}
        if ours != best:
            python(session, *run, ADVERSHARING_CPU_ISA=ours, **limits)
    tables(session)


@nox.session
def accuracy(session: nox.Session) -> None:
    """Every experiment that is not on record yet. Pass `-- DATA_FOLDER`."""
    python(session, "benchmarks.accuracy", *session.posargs)
    tables(session)


@nox.session
def adaptation(session: nox.Session) -> None:
    """Ours beside skada's methods on five data sets, and Adult. Pass `-- DATA_FOLDER`."""
    python(session, "benchmarks.adaptation", *session.posargs)
    tables(session)


@nox.session
def table_2(session: nox.Session) -> None:
    """The chat paper's four methods. Pass `-- DATA_FOLDER`."""
    session.posargs.extend(["--only", "table-2"])
    accuracy(session)


@nox.session
def table_3(session: nox.Session) -> None:
    """The intent paper's nine conditions, and our default. Pass `-- DATA_FOLDER`."""
    session.posargs.extend(["--only", "table-3", "intent"])
    accuracy(session)


@nox.session
def tables(session: nox.Session) -> None:
    """Remakes the manual's tables and charts from benchmarks/results."""
    python(session, "benchmarks.manual")


@nox.session(venv_backend="venv")
def versions(session: nox.Session) -> None:
    """Tests one built binary under the oldest torch and the newest, or those passed after `--`."""
    session.install("-e", ".[train]", "pytest", "hypothesis", TESTED_TORCH)
    for torch in session.posargs or [OLDEST_TORCH, "torch"]:
        session.install("--upgrade", torch)
        session.run("python", "-m", "pytest", "-q", "-m", "not slow")


@nox.session(venv_backend="venv")
def minimums(session: nox.Session) -> None:
    """The quick tests of what the `train` extra serves, on the oldest versions that it allows."""
    wanted = nox.project.load_toml("pyproject.toml")["project"]["optional-dependencies"]["train"]
    oldest = [line.partition(",")[0].replace(">=", "==") for line in wanted]
    session.install("-e", ".", *oldest, "pytest", "hypothesis", TESTED_TORCH)
    session.run("adversharing", "intent", "train", "--help", silent=True)
    parts = ["data", "trainers", "test_diagnostics.py", "test_estimators.py"]
    session.run("python", "-m", "pytest", "-q", "-m", "not slow", *(f"tests/{p}" for p in parts))


@nox.session(venv_backend="venv")
@nox.parametrize("source", ["sdist", "wheel", "git"])
def packaging(session: nox.Session, source: str) -> None:
    """Installs into a clean environment and runs the demo elsewhere; the sdist without nvcc."""
    cuda = source != "sdist" and bool(shutil.which("nvcc"))
    with tempfile.TemporaryDirectory() as folder:
        url = f"git+{ROOT.as_uri()}"
        if source != "git":  # The wheel is built from the sdist, as a release's is.
            python(session, "build", "--outdir", folder, *["--sdist"] * (source == "sdist"))
            url = next(Path(folder).glob("*.whl" if source == "wheel" else "*.tar.gz")).as_uri()
        with session.chdir(folder):
            session.install(TESTED_TORCH, url, env={"ADVERSHARING_CUDA": str(int(cuda))})
            check = f"import adversharing; assert adversharing.build_info()['cuda'] is {cuda}"
            session.run("python", "-c", check)
            advice = session.run("adversharing", "demo", success_codes=[1], silent=True)
            assert "'train' extra" in str(advice)
            session.install("adversharing[train]")  # the installed copy's extra
            session.run("adversharing", "demo")
