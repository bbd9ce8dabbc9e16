"""The GPU kit's stages, from the checkout: on the CPU, and where they need no real GPU, on the mock for one."""

import json
import os
import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.fixture
def stage(programs, tmp_path):
    def run(name, *flags, program="drover", code=0):
        command = [sys.executable, "-m", "gpu_kit", name, tmp_path / "out", "--drover", programs / program, *flags]
        variables = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'bench'}", "MOCK_GPUS": "2"}
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert result.returncode == code, result.stdout + result.stderr
        results = json.loads((tmp_path / f"out/{name}.json").read_text())
        assert results["passed"] == (code == 0)
        assert (tmp_path / f"out/{name}.md").read_text().startswith(f"# {name}: {'failed' if code else 'passed'}")
        return results | {"outcomes": {check["name"]: check["outcome"] for check in results["checks"]}}

    return run


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Puts a shell script in the place of one of NVIDIA's tools."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


def test_doctor_on_the_cpu(stage):
    outcomes = stage("doctor", "--device", "cpu")["outcomes"]
    assert outcomes["rank 1, fp32: all-reduce"] == "passed" and outcomes["compute-sanitizer's memcheck"] == "skipped"


def test_doctor_on_gpus_fails_on_a_finding_and_skips_a_tool_that_cannot_run(stage, tool, monkeypatch):
    monkeypatch.setenv("MOCK_LACKS", "bf16 fp8")
    tool("compute-sanitizer", "[ $2 = memcheck ] && echo Invalid write > $8 || echo Device not supported > $8; exit 99")
    results = stage("doctor", program="drover_on_mock", code=1)
    failed = [check for check in results["checks"] if check["outcome"] == "failed"]
    assert [(check["name"], check["details"]) for check in failed] == [
        ("compute-sanitizer's memcheck", "Invalid write")
    ]
    assert results["outcomes"]["compute-sanitizer's racecheck"] == "skipped"
    assert results["outcomes"]["GPU 0: Mock GPU, fp32: NCCL with one rank"] == "passed"


@pytest.mark.parametrize(("device", "program"), [("cpu", "drover"), ("cuda", "drover_on_mock")])
def test_parity(stage, device, program):
    # On the mock, the first takes minutes, and test_gpu_path.py has the second.
    only = ["--only", "not fine_tuning and not recent_family"] * (device == "cuda")
    outcomes = stage("parity", "--device", device, "--sizes", "small", *only, program=program)["outcomes"]
    assert set(outcomes.values()) == {"passed"} and "test_gradients[qwen3_moe-bf16]" in outcomes


def test_parity_fails_where_a_fallback_ran(stage, monkeypatch):
    monkeypatch.setenv("MOCK_LACKS", "flash")
    results = stage("parity", "--sizes", "small", "--only", "test_lora", program="drover_on_mock", code=1)
    assert (results["outcomes"]["test_lora[fp32]"], results["outcomes"]["test_lora[bf16]"]) == ("passed", "failed")


@pytest.mark.timeout(600)
def test_speed_on_the_cpu(stage):
    results = stage("speed", "--device", "cpu")
    assert set(results["outcomes"].values()) == {"passed"}
    speeds = results["tables"]["Speed"]
    assert len(speeds) == 3 * len(results["tables"]["Memory, in MiB"]) == 39
    # The trainers have the same weights and data, but sample and drop out differently.
    ours = {row["workload"]: row["first loss"] for row in speeds if row["trainer"] == "Drover"}
    for row in speeds:
        if not row["workload"].endswith("grpo"):
            assert row["first loss"] == pytest.approx(ours[row["workload"]], rel=5e-3), row


def test_speed_on_a_gpu_gives_its_mfu_memory_and_kernels(stage, tool):
    tool(
        "nvidia-smi", 'case $1 in --id=0) printf "10\\n2010\\n"; exec sleep 100;; *) echo NVIDIA H100 80GB HBM3;; esac'
    )
    flags = ["--sizes", "small", "--peers", "--only", "qwen3-moe-full", "llama3.1-8b-sharded"]
    results = stage("speed", *flags, program="drover_on_mock")
    tables = {title.split(",")[0]: rows for title, rows in results["tables"].items()}
    (speed,), (memory,), kernels = tables["Speed"], tables["Memory"], tables["Time by kernel"]
    assert speed["MFU %"] is not None and memory["measured"] == 2000
    assert {"flash_attention", "grouped_mm", "drover_gpu"} <= {row["kernel"] for row in kernels}
    assert results["outcomes"]["llama3.1-8b-sharded, Drover"] == "skipped"


def test_a_stage_that_runs_out_of_time_says_what_is_left(stage):
    results = stage("speed", "--device", "cpu", "--seconds", "10", "--only", "gpt2-full", code=1)
    assert results["notes"][-1].endswith("--only gpt2-full`")
