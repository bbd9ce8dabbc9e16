"""Replaces this process with the native program, on the LibTorch of the installed PyTorch, which it never imports."""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

NATIVE = Path(__file__).parent / "native"


class UnusableTorchError(Exception):
    """What is wrong with the installed PyTorch."""


@dataclass(frozen=True)
class Torch:
    version: str
    cuda: str | None  # None in a build for CPUs or for ROCm.

    @property
    def release(self) -> str:
        return self.version.partition("+")[0]


def package_folders(name: str) -> list[Path]:
    spec = find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def find_torch() -> tuple[Torch, Path]:
    for folder in package_folders("torch"):
        if (folder / "version.py").is_file():
            facts = runpy.run_path(str(folder / "version.py"))
            return Torch(facts["__version__"], facts.get("cuda")), folder
    raise UnusableTorchError(f"{sys.executable} has no PyTorch")


def choose_program(built_for: Torch, installed: Torch) -> Path:
    """ATen's binary interface changes with every release, and CUDA's with its major version."""
    if installed.release != built_for.release:
        raise UnusableTorchError(f"the installed one is {installed.version}")
    if installed.cuda is None:
        return NATIVE / "bin/drover-cpu"
    if installed.cuda.split(".")[0] != str(built_for.cuda).split(".")[0]:
        raise UnusableTorchError(f"the installed one is for CUDA {installed.cuda}")
    return NATIVE / "bin/drover"


def environment_for(torch_folder: Path) -> dict[str, str]:
    import certifi

    folders = [torch_folder / "lib", *(lib for root in package_folders("nvidia") for lib in sorted(root.glob("*/lib")))]
    outer = os.environ.get("LD_LIBRARY_PATH", "")
    return (
        {"DROVER_PYTHON": sys.executable, "DROVER_CA_FILE": certifi.where()}
        | os.environ
        | {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*map(str, folders), outer])),
            "DROVER_OUTER_LIBRARY_PATH": outer,  # For the user's own commands, which may use another PyTorch.
        }
    )


def require_loadable(program: Path, environment: dict[str, str]) -> None:
    """Has the loader resolve the program's libraries without running it, as ldd does."""
    trace = subprocess.run(
        [program],
        env=environment | {"LD_TRACE_LOADED_OBJECTS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if missing := sorted(set(re.findall(r"(\S+) => not found", trace.stdout))):
        raise UnusableTorchError(f"the installed one lacks {', '.join(missing)}")
    if trace.returncode != 0 or "not found" in trace.stdout:
        problem = next(line for line in trace.stdout.splitlines() + [""] if not line.startswith("\t"))
        raise UnusableTorchError(f"the installed one cannot be loaded ({problem})")


def replace_process(program: Path, environment: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(program, [str(program), *sys.argv[1:]], environment)


def find_program() -> tuple[Path, dict[str, str]]:
    """The program and its environment. Raises UnusableTorchError, with a remedy."""
    if built := os.environ.get("DROVER_PROGRAM"):
        return Path(built), {"DROVER_PYTHON": sys.executable} | os.environ
    built_for = Torch(**json.loads((NATIVE / "torch.json").read_text(encoding="utf-8")))
    installed = None
    try:
        installed, folder = find_torch()
        program = choose_program(built_for, installed)
        environment = environment_for(folder)
        require_loadable(program, environment)
    except UnusableTorchError as error:
        message = (
            f"this Drover runs on PyTorch {built_for.release}, for CUDA {built_for.cuda} or for CPUs, and "
            f"{error}. Run `{sys.executable} -m pip install --force-reinstall torch=={built_for.release}`"
        )
        if installed and installed.release != built_for.release and re.fullmatch(r"[0-9.]+", installed.release):
            message += f", or build the wheel for yours with `make wheel TORCH_VERSION={installed.release}`"
        raise UnusableTorchError(message + ".") from None
    return program, environment


def main() -> NoReturn:
    try:
        replace_process(*find_program())
    except UnusableTorchError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def mpirun() -> NoReturn:
    """The mpirun of the Open MPI that the program loads."""
    replace_process(NATIVE / "bin/mpirun", dict(os.environ))
