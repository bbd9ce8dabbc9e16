"""Assembles the GPU kit: the wheel's files in two archives, and the stages with the tests and benchmarks they run."""

import argparse
import hashlib
import io
import shutil
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_BYTES = 50 * 2**20
SOURCES = (
    "LICENSE",
    "bench/draw.py",
    "bench/inputs.py",
    "bench/measure.py",
    "bench/peer.py",
    "docs/*.md",
    "examples/tiny-model/*",
    "gpu_kit/*.py",
    "tests/conftest.py",
    "tests/gpu/*.py",
    "tests/reference/alignment.py",
    "tests/reference/nf4.py",
    "tests/reference/parity.py",
    "tests/reference/tiny_families.py",
    "tests/reference/tiny_models.py",
    "tests/reference/tiny_vision.py",
    "tests/reference/vision_case.py",
)
# They change with the code.
OWN_FILES = (
    "bin/drover",
    "lib/drover/libdrover_arrow.so",
    "lib/drover/drover_wandb.py",
    "lib/drover/drover_functions.py",
    "lib/drover/drover_tools.py",
)
STARTER = b"""#!/bin/sh
PYTHONPATH=$(dirname "$0")/..${PYTHONPATH:+:$PYTHONPATH} exec "${PYTHON:-python3}" -P -m drover "$@"
"""


def archive(files: dict[str, Path], target: Path, cache: Path, with_starter: bool = False) -> None:
    """xz takes a minute over the libraries, so an archive is made again only when its files have changed."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for name, file in sorted(files.items()):
        digest.update(name.encode() + hashlib.sha256(file.read_bytes()).digest())
    kept = cache / f"{target.name}-{digest.hexdigest()}"
    if not kept.exists():
        for outdated in cache.glob(f"{target.name}-*"):
            outdated.unlink()
        unfinished = kept.with_name(f"{kept.name}.partial")
        with tarfile.open(unfinished, "w:xz", preset=2 if with_starter else 6, dereference=True) as tar:
            for name, file in sorted(files.items()):
                tar.add(file, name)
            if with_starter:
                entry = tarfile.TarInfo("bin/drover")
                entry.size, entry.mode = len(STARTER), 0o755
                tar.addfile(entry, io.BytesIO(STARTER))
        unfinished.rename(kept)
    shutil.copyfile(kept, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("native", type=Path, help="the wheel's native files")
    parser.add_argument("parts", type=Path, help="the folder of ensure-wheel-parts.sh")
    parser.add_argument("kit", type=Path, help="the folder to write, which is emptied first")
    options = parser.parse_args()
    native, kit = options.native, options.kit

    shutil.rmtree(kit, ignore_errors=True)
    copies = {kit / file.relative_to(ROOT): file for pattern in SOURCES for file in ROOT.glob(pattern)}
    copies[kit / "run.sh"] = ROOT / "gpu_kit/run.sh"
    copies[kit / "site/pytest_timeout.py"] = options.parts / "pytest_timeout.py"
    copies[kit / "site/pytest_timeout.LICENSE"] = next(options.parts.glob("pytest_timeout-*/**/LICENSE"))
    for target, file in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    (kit / "pytest.ini").write_text("[pytest]\n")  # Or pytest would take the settings of a folder above the kit.

    libraries = {f"drover/native/{file.relative_to(native)}": file for file in native.rglob("*") if file.is_file()}
    program = {name: libraries.pop(name) for name in (f"drover/native/{own}" for own in OWN_FILES)}
    program |= {f"drover/{file.name}": file for file in (ROOT / "python/drover").glob("*.py")}
    del libraries["drover/native/bin/drover-cpu"]  # The kit's host has a PyTorch for CUDA.
    archive(libraries, kit / "libraries.tar.xz", native.parent)
    archive(program, kit / "program.tar.xz", native.parent, with_starter=True)

    size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
    if size > MOST_BYTES:
        raise SystemExit(f"{kit} has {size / 2**20:.1f} MiB, and may have {MOST_BYTES >> 20}.")
    print(f"Wrote {kit}, {size / 2**20:.1f} MiB. Copy it to the host, and start with `run.sh doctor FOLDER`.")


if __name__ == "__main__":
    main()
