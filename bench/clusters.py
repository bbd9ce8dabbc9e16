"""Prints the layouts that the plan chooses for Llama 3.1 on clusters of H100s, beside torchtitan's. Nothing is run."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from inputs import shape
from measure import print_row

TOKENS = 8192
GPUS_IN_HOST = 8
SHORT_NAMES = {"dp_replicate_size": "DDP", "dp_shard_size": "FSDP", "tensor_parallel_size": "TP"}
SHORT_NAMES |= {
    "context_parallel_size": "CP",
    "pipeline_parallel_size": "PP",
    "virtual_pipeline_size": "virtual stages",
}
TENSOR = {"tensor_parallel_size": 8, "gradient_checkpointing": True}
# The model's sizes, its GPUs, the sequences of a step, and torchtitan's layout in Drover's keys.
RUNS: dict[str, tuple[tuple[int, ...], int, int, dict[str, Any]]] = {
    "8B": ((4096, 14336, 32, 32, 8), 8, 16, {"dp_shard_size": 8}),
    "70B": ((8192, 28672, 80, 64, 8), 256, 512, TENSOR | {"dp_shard_size": 32}),
    "405B": ((16384, 53248, 126, 128, 8), 512, 256, TENSOR | {"dp_shard_size": 8, "pipeline_parallel_size": 8}),
}


def describe(layout: dict[str, Any]) -> str:
    sizes = [f"{name} {layout[key]}" for key, name in SHORT_NAMES.items() if layout[key] > 1]
    return ", ".join(sizes).replace("FSDP", "ZeRO-1" if layout["zero_stage"] == 1 else "FSDP")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    options = parser.parse_args()
    print_row("Model", "GPUs", "Sequences", "Chosen by", "Layout", "Blocks recomputed", "GiB", "Tokens/s per GPU")
    print_row("---", "---:", "---:", "---", "---", "---:", "---:", "---:")
    for name, (sizes, gpus, sequences, published) in RUNS.items():
        for chooser, keys in {"Drover": {}, "torchtitan": published}.items():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "config.json").write_text(json.dumps(shape("llama", sizes, 128256)))
                settings = {
                    "base_model": folder,
                    "sequence_len": TOKENS,
                    "global_batch_size": sequences,
                    "max_steps": 1,
                }
                Path(folder, "run.yaml").write_text(json.dumps(settings | keys))
                machine = ["--gpu=h100", f"--nproc={GPUS_IN_HOST}", f"--nnodes={gpus // GPUS_IN_HOST}", "--json"]
                command = [options.drover, "plan", Path(folder, "run.yaml"), *machine]
                plan = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            layout, speed = plan["layout"], sequences * TOKENS / plan["estimated_seconds"] / gpus
            cells = describe(layout), str(layout["recomputed_blocks"]), f"{plan['peak_memory_bytes'] / 2**30:.0f}"
            print_row(name, str(gpus), str(sequences), chooser, *cells, f"{speed:.0f}")


if __name__ == "__main__":
    main()
