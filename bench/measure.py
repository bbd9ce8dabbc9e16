"""Runs one trainer in a process of its own, and measures it from outside."""

import json
import os
import signal
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Measurement:
    steps: int  # Those that ended. With none, tokens_per_second is an upper bound.
    stopped: bool  # At the time limit, so peak_bytes is a lower bound.
    seconds: float
    tokens_per_second: float
    peak_bytes: int
    first_step_seconds: float | None
    first_loss: float | None
    gflops: float | None = None  # Drover's own count.
    start_seconds: float | None = None  # To the start of the first step.


def finished_steps(metrics: Path) -> list[dict[str, Any]]:
    whole_lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    return [json.loads(line) for line in whole_lines]


def measure(command: list[str], settings: dict[str, Any], folder: Path, time_limit: float) -> Measurement:
    """Runs `command CONFIG` with its files in the empty `folder`."""
    config, log, metrics = folder / "config.yaml", folder / "log.txt", folder / "out/metrics.jsonl"
    places = {"output_dir": str(metrics.parent), "dataset_prepared_path": str(folder / "prepared")}
    config.write_text(yaml.safe_dump(settings | places))
    environment = os.environ | {"OMP_NUM_THREADS": str(settings["threads"])}

    start = time.monotonic()
    loading_seconds = 0.0  # Until metrics.jsonl is opened.
    first_step_seconds = None
    stopped = False
    with log.open("w") as output:
        child = subprocess.Popen([*command, config], stdout=output, stderr=output, env=environment)
    while child.returncode is None:
        time.sleep(POLL_SECONDS)
        elapsed = time.monotonic() - start
        if elapsed > time_limit:
            os.kill(child.pid, signal.SIGKILL)
            stopped = True
        ended, status, usage = os.wait4(child.pid, 0 if stopped else os.WNOHANG)
        if ended:
            child.returncode = os.waitstatus_to_exitcode(status)
        if not metrics.exists():
            loading_seconds = elapsed
        elif first_step_seconds is None and finished_steps(metrics):
            first_step_seconds = elapsed

    if child.returncode != 0 and not stopped:
        raise SystemExit(f"{' '.join(command)} ended with {child.returncode}:\n{log.read_text()}")
    if not metrics.exists():
        raise SystemExit(f"{' '.join(command)} had not begun to train after {elapsed:.0f} s: raise --time-limit")
    steps = finished_steps(metrics)
    if steps:
        speed = statistics.median(step["tokens"] / step["step_time"] for step in steps[1:] or steps)
    else:
        speed = settings["micro_batch_size"] * settings["sequence_len"] / (elapsed - loading_seconds)
    peak = steps[-1]["peak_memory_bytes"] if steps and settings.get("device") == "auto" else usage.ru_maxrss * 1024
    if not steps:
        return Measurement(0, stopped, elapsed, speed, peak, None, None)
    gflops = statistics.median(1000 * step.get("tflops_per_device", 0) for step in steps[1:] or steps)
    start_seconds = first_step_seconds and first_step_seconds - steps[0]["step_time"]
    return Measurement(
        len(steps), stopped, elapsed, speed, peak, first_step_seconds, steps[0]["loss"], gflops or None, start_seconds
    )


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
