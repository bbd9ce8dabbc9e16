"""Runs DPO, GRPO and distillation steps with Drover and with TRL in turn, and prints their speed and memory."""

import argparse
import json
import os
import random
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from inputs import KEEP_PAGES, SMOLLM2, cpu_has_bf16, local_model
from measure import measure, print_row

WORKLOADS: dict[str, dict[str, Any]] = {
    "dpo": {"rl": "dpo", "micro_batch_size": 8},
    "grpo": {
        "rl": "grpo",
        "micro_batch_size": 16,
        "trl": {"num_generations": 8, "max_completion_length": 32, "beta": 0.0, "rewards": [{"regex": " the "}]},
    },
    "distillation": {
        "kd_loss": "reverse_kl",
        "kd_on_policy": 1,
        "micro_batch_size": 16,
        "trl": {"max_completion_length": 32},
    },
    "distillation-on-text": {"micro_batch_size": 16},
}
SAMPLE_CHATS = Path(__file__).parent.parent / "examples/sheepdog.jsonl"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--objectives", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="what to run")
    parser.add_argument(
        "--preferences",
        type=Path,
        help="a JSON list with instruction, input, chosen and rejected, in place of examples/",
    )
    parser.add_argument("--steps", type=int, default=4, help="steps of each run; the first is not in tokens/s")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="threads of each run")
    parser.add_argument("--time-limit", type=float, default=300, help="seconds after which a run is stopped")
    return parser.parse_known_args()[0]  # `make bench` gives all its scripts the same options.


def read_pairs(file: Path | None) -> list[tuple[str, str, str]]:
    """Each is a prompt, the chosen reply and the rejected."""
    if file:
        rows = json.loads(file.read_text())
        return [(f"{row['instruction']}\n{row['input']}".strip(), row["chosen"], row["rejected"]) for row in rows]
    chats = [json.loads(line)["messages"] for line in SAMPLE_CHATS.read_text().splitlines()]
    replies = [chat[-1]["content"] for chat in chats]
    return list(zip([chat[-2]["content"] for chat in chats], replies, replies[1:] + replies[:1], strict=True))


def write_records(objective: str, options: argparse.Namespace, file: Path) -> None:
    """Only as many as the steps take, since both trainers first score them all with the reference."""
    workload = WORKLOADS[objective]
    count = options.steps * workload["micro_batch_size"] // workload.get("trl", {}).get("num_generations", 1)
    with file.open("w") as lines:
        for prompt, *replies in random.Random(0).choices(read_pairs(options.preferences), k=count):
            record = {"prompt": [{"role": "user", "content": prompt}]}
            for side, reply in zip(("chosen", "rejected"), replies, strict=True) if objective == "dpo" else ():
                record[side] = [{"role": "assistant", "content": reply}]
            if objective == "distillation-on-text":
                record = {"messages": [*record["prompt"], {"role": "assistant", "content": replies[0]}]}
            print(json.dumps(record), file=lines)


def compare(objective: str, options: argparse.Namespace, folder: Path) -> None:
    write_records(objective, options, folder / "records.jsonl")
    settings = WORKLOADS[objective] | {
        "base_model": str(local_model(SMOLLM2)),
        "datasets": [{"path": str(folder / "records.jsonl")}],
        "curriculum_sampling": True,
        "sequence_len": 512,
        "max_steps": options.steps,
        "learning_rate": 1e-6,
        "lr_scheduler": "constant",
        "bf16": cpu_has_bf16(),
        "threads": options.threads,
    }
    if "rl" not in settings:
        settings["teacher_model"] = settings["base_model"]  # The time does not depend on the weights.
    peer = [sys.executable, str(Path(__file__).with_name("peer_trl.py"))]
    commands = {"Drover": [str(options.drover.resolve()), "train"], "TRL": ["env", KEEP_PAGES, *peer]}
    runs = []
    for name, command in commands.items():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            runs.append(measure(command, settings, Path(scratch), options.time_limit))
        print_row(objective, name, f"{runs[-1].tokens_per_second:.1f}", f"{runs[-1].peak_bytes / 2**20:.0f}")
    ours, theirs = runs
    speed, memory = ours.tokens_per_second / theirs.tokens_per_second, ours.peak_bytes / theirs.peak_bytes
    print_row(objective, "**Drover / TRL**", f"{speed:.2f}x", f"{memory:.2f}x")


def main() -> None:
    options = parse_options()
    print(f"{SMOLLM2} in {'bf16' if cpu_has_bf16() else 'fp32'}, {options.threads} threads, TRL {version('trl')}.\n")
    print_row("Objective", "Trainer", "Tokens/s", "Peak memory (MiB)")
    print_row("---", "---", "---:", "---:")
    for objective in options.objectives:
        with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
            compare(objective, options, Path(folder))


if __name__ == "__main__":
    main()
