"""The wheel's launcher, beside made-up PyTorches. `make test-wheel` tries the real ones."""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.fixture
def launch(tmp_path):
    """Its programs are shells. The Python sees no package but those made here."""
    shutil.copytree(ROOT / "python/drover", tmp_path / "drover")
    native = tmp_path / "drover/native"
    (native / "bin").mkdir(parents=True)
    for name in ("drover", "drover-cpu"):
        shutil.copy(shutil.which("sh"), native / "bin" / name)
    (native / "torch.json").write_text(json.dumps({"version": "2.11.0+cu130", "cuda": "13.0"}))
    (tmp_path / "certifi.py").write_text("def where(): return '/certificates'")
    (tmp_path / "nvidia/nccl/lib").mkdir(parents=True)

    def run(version, cuda, script="echo $0", **variables):
        if version:
            (tmp_path / "torch").mkdir(exist_ok=True)
            (tmp_path / "torch/__init__.py").write_text("raise SystemExit('PyTorch was imported')")
            (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")
        command = [sys.executable, "-S", "-m", "drover", "-c", script]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("version", "cuda", "program"),
    [("2.11.0+cu130", "13.0", "drover"), ("2.11.0", "13.2", "drover"), ("2.11.0+cpu", None, "drover-cpu")],
)
def test_it_starts_the_program_for_the_installed_build(launch, version, cuda, program):
    assert launch(version, cuda).stdout.endswith(f"/bin/{program}\n")


@pytest.mark.parametrize(
    ("version", "cuda", "words"),
    [
        (None, None, "has no PyTorch"),
        ("2.12.1+cu130", "13.0", "is 2.12.1+cu130"),
        ("2.11.0a0+1f2e3d.nv26", "13.0", "is 2.11.0a0"),
        ("2.11.0+cu128", "12.8", "is for CUDA 12.8"),
    ],
)
def test_another_pytorch_is_named_with_the_remedy(launch, version, cuda, words):
    result = launch(version, cuda)
    assert result.returncode == 2 and words in result.stderr and "torch==2.11.0`" in result.stderr
    assert ("make wheel TORCH_VERSION=2.12.1" in result.stderr) == (version == "2.12.1+cu130")


def test_a_missing_library_is_named(launch, programs, tmp_path):
    program = (programs / "hub_probe").read_bytes()
    (tmp_path / "drover/native/bin/drover").write_bytes(program.replace(b"libcurl.so.4", b"libnccl.so.9"))
    result = launch("2.11.0+cu130", "13.0")
    assert result.returncode == 2 and "the installed one lacks libnccl.so.9" in result.stderr


def test_pytorchs_libraries_come_before_the_users_own(launch, tmp_path):
    script = "echo $LD_LIBRARY_PATH $DROVER_OUTER_LIBRARY_PATH $DROVER_PYTHON $DROVER_CA_FILE"
    words = launch("2.11.0+cu130", "13.0", script, LD_LIBRARY_PATH="/own").stdout.split()
    assert words == [f"{tmp_path}/torch/lib:{tmp_path}/nvidia/nccl/lib:/own", "/own", sys.executable, "/certificates"]
