"""`drover doctor`: alone, on several ranks, and under compute-sanitizer."""

import json
import shutil
from pathlib import Path

from gpu_kit.stage import Stage

SANITIZER_TOOLS = ("memcheck", "racecheck")
FINDINGS = 99  # The exit code that compute-sanitizer is asked for.


def examine(stage: Stage, title: str, *flags: str) -> int:
    """Records each of its checks, and gives the number of GPUs."""
    result = stage.command(stage.drover, "doctor", "--json", "--device", stage.options.device, *flags, limit=180)
    if not result.stdout.startswith("{"):
        stage.record(title, "failed", f"it exited with {result.returncode}", result.stderr)
        return 0
    report = json.loads(result.stdout)
    stage.host["libraries"] = report["libraries"]
    for device in report["devices"]:
        where = f"rank {device['rank']}" if "rank" in device else device["name"]
        for check in device["checks"]:
            error = f"off by {check['error'] if check['error'] is not None else float('inf'):.1e}"
            stage.record(
                f"{where}, {check['precision']}: {check['name']}",
                "passed" if check["passed"] else "failed",
                f"{error}, tolerance {check['tolerance']:.0e}" if "failure" not in check else "it raised an error",
                check.get("failure", ""),
            )
    stage.record(title, "failed" if result.returncode else "passed", f"exit code {result.returncode}", result.stderr)
    return int(report["gpus"])


def sanitize(stage: Stage, tool: str) -> None:
    name = f"compute-sanitizer's {tool}"
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if not stage.on_gpu or program is None:
        return stage.record(name, "skipped", "it is not installed" if stage.on_gpu else "it needs a GPU")
    log = Path(stage.scratch, f"{tool}.log")
    # Only our own kernels are instrumented. PyTorch and NCCL probe the driver with calls that are meant to fail.
    options = ["--tool", tool, "--kernel-name", "kns=run_tasks", "--report-api-errors", "no", "--log-file", str(log)]
    options += ["--target-processes", "all", "--error-exitcode", str(FINDINGS)]
    # Without the caching allocator, an access past a tensor's end is also past its allocation.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    result = stage.command(program, *options, stage.drover, "doctor", "--device", "cuda", limit=150, variables=uncached)
    findings = log.read_text(errors="replace") if log.exists() else ""
    if "not supported" in findings:
        return stage.record(name, "skipped", "it does not support this GPU or sandbox", findings)
    details = result.stdout[-1000:] + result.stderr[-1000:] + findings[:4000]
    stage.record(name, "failed" if result.returncode else "passed", f"exit code {result.returncode}", details)


def run(stage: Stage) -> None:
    gpus = examine(stage, "doctor")
    ranks = gpus if stage.on_gpu else 2
    if ranks > 1:
        examine(stage, f"doctor on {ranks} ranks", "--nproc", str(ranks))
    else:
        stage.record("doctor on several ranks", "skipped", "it needs two GPUs")
    for tool in SANITIZER_TOOLS:
        sanitize(stage, tool)
