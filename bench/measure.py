"""Runs one trainer in a process of its own, and measures it from outside."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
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


def summarise(steps: list[dict[str, Any]], warm_steps: int, seconds: float) -> Measurement:
    """What the lines of metrics.jsonl tell. The first `warm_steps` are not in the speed, unless they are all."""
    timed = steps[warm_steps:] or steps
    speed = statistics.median(step["tokens"] / step["step_time"] for step in timed)
    gflops = statistics.median(1000 * step.get("tflops_per_device", 0) for step in timed)
    peak = steps[-1].get("peak_memory_bytes", 0)
    return Measurement(len(steps), False, seconds, speed, peak, None, steps[0]["loss"], gflops or None)


def write_config(settings: dict[str, Any], folder: Path) -> tuple[Path, Path]:
    """The config of a run that keeps its files in `folder`, and the metrics.jsonl that it will write."""
    config, metrics = folder / "config.yaml", folder / "out/metrics.jsonl"
    places = {"output_dir": str(metrics.parent), "dataset_prepared_path": str(folder / "prepared")}
    config.write_text(yaml.safe_dump(settings | places))
    return config, metrics


def measure(
    command: list[str], settings: dict[str, Any], folder: Path, time_limit: float, warm_steps: int = 1
) -> Measurement:
    """Runs `command CONFIG` with its files in the empty `folder`."""
    (config, metrics), log = write_config(settings, folder), folder / "log.txt"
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
            for process in [*psutil.Process(child.pid).children(recursive=True), child]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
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
    if not steps:
        speed = settings["micro_batch_size"] * settings["sequence_len"] / (elapsed - loading_seconds)
        return Measurement(0, stopped, elapsed, speed, usage.ru_maxrss * 1024, None, None)
    run = summarise(steps, warm_steps, elapsed)
    return replace(
        run,
        stopped=stopped,
        peak_bytes=run.peak_bytes if settings.get("device") == "cuda" else usage.ru_maxrss * 1024,
        first_step_seconds=first_step_seconds,
        start_seconds=first_step_seconds and first_step_seconds - steps[0]["step_time"],
    )


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
