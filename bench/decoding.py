"""Prints how fast Drover decodes SmolLM2-135M in bf16, beside llama.cpp on the same weights and cores."""

import argparse
import json
import os
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from inputs import SMOLLM2, local_model
from measure import print_row

BATCHES = (1, 32)
PROMPT_TOKENS = 32
NEW_TOKENS = 128


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--llama-cpp", type=Path, help="its `llama-batched-bench`, built for this CPU")
    parser.add_argument("--gguf", type=Path, nargs="+", help="the model as llama.cpp converts it, in bf16 and f16")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program, taken in turn")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="threads of each run")
    options, _ = parser.parse_known_args()  # `make bench` gives all its scripts the same options.
    if bool(options.llama_cpp) != bool(options.gguf):
        parser.error("--llama-cpp and --gguf go together")
    return options


def output_of(command: list[object], threads: int) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, env=environment).stdout


def llama_cpp(options: argparse.Namespace, gguf: Path, flash: str) -> dict[int, float]:
    """Tokens/s for each batch size. It feeds the model arbitrary tokens, and so spends no time on sampling."""
    sizes = ["-npp", PROMPT_TOKENS, "-ntg", NEW_TOKENS, "-npl", ",".join(map(str, BATCHES))]
    command = [options.llama_cpp, "-m", gguf, "-t", options.threads, "-fa", flash, *sizes, "--output-format", "jsonl"]
    lines = output_of([*command, "-c", max(BATCHES) * 256], options.threads).splitlines()
    return {run["pl"]: run["speed_tg"] for run in (json.loads(line) for line in lines if line.startswith("{"))}


def main() -> None:
    options = parse_options()
    model, programs = local_model(SMOLLM2), options.drover.resolve().parent
    speeds: dict[int, dict[str, list[float]]] = {batch: defaultdict(list) for batch in BATCHES}
    bandwidth = 0.0
    for _ in range(options.rounds):
        bandwidth = max(bandwidth, float(output_of([programs / "peak", "memory"], options.threads).split()[0]))
        for batch in BATCHES:
            command = [programs / "decode", model, batch, PROMPT_TOKENS, NEW_TOKENS]
            speeds[batch]["Drover"].append(float(output_of(command, options.threads)))
        for gguf in options.gguf or []:
            for flash in ("on", "off"):
                for batch, speed in llama_cpp(options, gguf, flash).items():
                    speeds[batch][f"llama.cpp, {gguf.name}, flash attention {flash}"].append(speed)

    print(f"\nMedians of {options.rounds} runs. {options.threads} threads read memory at {bandwidth:.1f} GB/s.\n")
    print_row("Sequences", "Program", "Tokens/s", "Drover's speed-up", "Weights read, as a share of that")
    print_row("---:", "---", "---:", "---:", "---:")
    weight_bytes = (model / "model.safetensors").stat().st_size
    for batch, runs in speeds.items():
        for name, each in runs.items():
            speed = statistics.median(each)
            cells = (
                f"{speed:.0f} ({min(each):.0f} to {max(each):.0f})",
                f"{statistics.median(runs['Drover']) / speed:.2f}",
            )
            print_row(str(batch), name, *cells, f"{speed / batch * weight_bytes / 1e9 / bandwidth:.0%}")


if __name__ == "__main__":
    main()
