"""Prints the plan's estimate of a step's time beside the measured time."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from inputs import GPT2, LORA, MANY_EXPERTS, MIXTRAL, SMOLLM2
from measure import finished_steps, print_row, write_config
from memory import RECOMPUTE, Case, prepare

STEPS = {"max_steps": 4, "bf16": "auto", "save_strategy": "no"}
CASES = {
    "SmolLM2-135M": Case(SMOLLM2, 2, 1024, STEPS),
    "SmolLM2-135M, LoRA, varied lengths": Case(SMOLLM2, 8, 512, STEPS | LORA, uneven=True),
    "SmolLM2-135M, gradient checkpointing": Case(SMOLLM2, 1, 4096, STEPS | RECOMPUTE),
    "GPT-2 124M, fp32, dropout on": Case(GPT2, 1, 1024, STEPS | {"bf16": False}),
    "Mixtral 214M": Case(MIXTRAL, 2, 1024, STEPS),
    "64 experts": Case(MANY_EXPERTS, 2, 1024, STEPS),
    "SmolLM2-135M, 2 ranks, fully sharded": Case(
        SMOLLM2, 1, 1024, STEPS | {"dp_shard_size": 2, "global_batch_size": 2}, ranks=2
    ),
    "GPT-2 124M, 2 ranks, pipeline": Case(
        GPT2, 1, 512, STEPS | {"pipeline_parallel_size": 2, "global_batch_size": 4}, ranks=2
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    options, _ = parser.parse_known_args()  # `make bench` gives all its scripts the same options.
    print()
    print_row("Run", "Micro-batch", "Estimated (s)", "Measured (s)", "Estimated / measured")
    print_row("---", *["---:"] * 4)
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
            config, metrics = write_config(prepare(case, Path(folder)), Path(folder))
            arguments = [str(config), f"--nproc={case.ranks}"]
            plan = subprocess.run([options.drover, "plan", *arguments, "--json"], check=True, capture_output=True)
            subprocess.run([options.drover, "train", *arguments], check=True, capture_output=True)
            measured = statistics.median(step["step_time"] for step in finished_steps(metrics)[1:])
        estimated = json.loads(plan.stdout)["estimated_seconds"]
        print_row(
            name, f"{case.rows} x {case.tokens}", *(f"{it:.2f}" for it in (estimated, measured, estimated / measured))
        )


if __name__ == "__main__":
    main()
