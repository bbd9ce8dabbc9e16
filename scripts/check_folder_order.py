"""Checks that each folder of src/ keeps to its namespace, and to its place in the order of src/folders.txt."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from includes import ROOT, includes_of

SUFFIXES = {".cpp", ".h", ".cu", ".cuh"}
FIRST_FOLDER_WITH_TORCH = "backend/kernels/gpu"
# Every other folder has the namespace of its top folder.
OWN_NAMESPACES = {"base": "drover", "backend/kernels": "drover::kernels", "backend/ops": "drover::ops"}
TORCH_PREFIXES = ("ATen/", "c10/", "torch/")
# Each of these adds many seconds to the compilation of a file.
TORCH_UMBRELLAS = {
    "ATen/ATen.h",
    "ATen/Functions.h",
    "ATen/NativeFunctions.h",
    "ATen/Operators.h",
    "torch/all.h",
    "torch/autograd.h",
    "torch/extension.h",
    "torch/nn.h",
    "torch/optim.h",
    "torch/script.h",
    "torch/torch.h",
    "torch/types.h",
}


def sources_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in SUFFIXES)


def folder_of(file: Path, src: Path) -> str:
    folder = file.parent.relative_to(src).as_posix()
    # The headers that all kernels have in common have no target of their own.
    return "backend/kernels/cpu" if folder == "backend/kernels" and file.suffix == ".h" else folder


def order_problems(root: Path) -> Iterator[str]:
    src = root / "src"
    order = (src / "folders.txt").read_text(encoding="utf-8").split()
    for source in sources_under(src):
        name = source.relative_to(root)
        folder = folder_of(source, src)
        if folder not in order:
            yield f"{name}: its folder is not listed in src/folders.txt"
            continue
        allowed = order[: order.index(folder) + 1]
        for include in includes_of(source, [src]):
            place = f"{name}:{include.line}"
            if include.file is None:
                if include.name.startswith(TORCH_PREFIXES) and FIRST_FOLDER_WITH_TORCH not in allowed:
                    yield f"{place}: {include.name} is LibTorch, which no folder before {FIRST_FOLDER_WITH_TORCH} uses"
            elif not include.file.is_relative_to(src) or folder_of(include.file, src) not in allowed:
                yield f"{place}: {include.name} is not in {folder} or a folder before it in src/folders.txt"


def namespace_problems(root: Path) -> Iterator[str]:
    for source in sources_under(root / "src"):
        path = source.relative_to(root / "src")
        own = (namespace for folder, namespace in OWN_NAMESPACES.items() if path.is_relative_to(folder))
        wanted = next(own, f"drover::{path.parts[0]}")
        text = source.read_text(encoding="utf-8")
        # Another folder's namespace may be opened to declare one of its types.
        for opened in re.finditer(r"^namespace (drover[\w:]*) {$(?!\n\w+ \w+;\n})", text, re.MULTILINE):
            if not f"{opened[1]}::".startswith(f"{wanted}::"):
                line = text.count("\n", 0, opened.start()) + 1
                yield f"{source.relative_to(root)}:{line}: {opened[1]} is not within its folder's {wanted}"


def umbrella_problems(root: Path) -> Iterator[str]:
    for source in sources_under(root / "src") + sources_under(root / "tests"):
        for include in includes_of(source, []):
            if include.name in TORCH_UMBRELLAS:
                place = f"{source.relative_to(root)}:{include.line}"
                yield f"{place}: {include.name} is an umbrella header; include ATen/ops/NAME.h for each operator"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=ROOT, help="the project's folder")
    root = parser.parse_args().root.resolve()
    problems = [*order_problems(root), *namespace_problems(root), *umbrella_problems(root)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
