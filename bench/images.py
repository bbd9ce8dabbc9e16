"""Trains examples/shapes with Drover and with TRL in turn, and prints their time and memory, and Drover's plan."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from inputs import KEEP_PAGES, cpu_has_bf16, local_model
from measure import finished_steps, measure, print_row

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/shapes"
TIME_LIMIT = 3600
MIB = 2**20


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="threads of each run")
    return parser.parse_known_args()[0]  # `make bench` gives all its scripts the same options.


def example_settings(folder: Path, threads: int) -> dict[str, Any]:
    """Without evaluation, and in file order, so that each step has the same samples in both trainers."""
    subprocess.run([sys.executable, EXAMPLE / "make_pictures.py"], cwd=folder, check=True, capture_output=True)
    example = yaml.safe_load((EXAMPLE / "lora.yaml").read_text())
    settings = {key: value for key, value in example.items() if not key.startswith(("eval_", "test_"))}
    settings["datasets"][0]["path"] = str(folder / settings["datasets"][0]["path"])
    return settings | {"curriculum_sampling": True, "bf16": cpu_has_bf16(), "threads": threads}


def run(name: str, command: list[str], settings: dict[str, Any], folder: Path) -> list[float]:
    """Prints and gives the seconds of the first epoch's steps, of all steps and of the process, and its MiB."""
    folder.mkdir()
    whole = measure(command, settings, folder, TIME_LIMIT)
    steps = finished_steps(folder / "out/metrics.jsonl")
    seconds = [step["step_time"] for step in steps]
    figures = [
        sum(seconds[: len(steps) // settings["num_epochs"]]),
        sum(seconds),
        whole.seconds,
        whole.peak_bytes / MIB,
    ]
    tokens = sum(step["tokens"] for step in steps)
    print_row(name, str(len(steps)), f"{tokens:.0f}", *(f"{figure:.1f}" for figure in figures))
    return figures


def main() -> None:
    options = parse_options()
    drover = str(options.drover.resolve())
    peer = ["env", KEEP_PAGES, sys.executable, str(Path(__file__).with_name("peer_images.py"))]
    with tempfile.TemporaryDirectory(prefix="drover-bench-") as scratch:
        folder = Path(scratch)
        settings = example_settings(folder, options.threads)
        local_model(settings["base_model"])
        precision = "bf16" if settings["bf16"] else "fp32"
        print(f"{settings['base_model']} in {precision}, {options.threads} threads, TRL {version('trl')}.\n")
        print_row("Trainer", "Steps", "Tokens", "First epoch (s)", "All steps (s)", "Process (s)", "Peak memory (MiB)")
        print_row("---", *["---:"] * 6)
        *our_seconds, our_memory = run("Drover", [drover, "train"], settings, folder / "drover")
        *their_seconds, their_memory = run("TRL", peer, settings, folder / "trl")
        speeds = (f"{theirs / ours:.2f}x as fast" for ours, theirs in zip(our_seconds, their_seconds, strict=True))
        print_row("**Drover / TRL**", "", "", *speeds, f"{our_memory / their_memory:.2f}x")
        plan = json.loads(subprocess.check_output([drover, "plan", folder / "drover/config.yaml", "--json"]))
        planned = plan["peak_memory_bytes"] / MIB
        print(f"\nThe plan is {planned:.0f} MiB, which is {planned / our_memory - 1:+.1%} from the peak.")


if __name__ == "__main__":
    main()
