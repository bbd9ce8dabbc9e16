"""Trains a real small model with DPO, as a reward model, with GRPO and with PPO, and prints what each learns."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from inputs import LORA, SMOLLM2
from measure import finished_steps, print_row

COMMON = LORA | {"base_model": SMOLLM2, "eval_on_start": True, "lr_scheduler": "constant"}
PAIRS = {"val_set_size": 100, "micro_batch_size": 8, "max_steps": 24}
PROMPTS = {"val_set_size": 64, "global_batch_size": 16, "max_steps": 12, "learning_rate": 5e-4}
RULE = {"rewards": [{"regex": ","}], "max_completion_length": 12, "temperature": 1}
# The settings of each run, and the figure that it is to raise.
RUNS: dict[str, tuple[dict[str, Any], str]] = {
    "dpo": (PAIRS | {"rl": "dpo", "learning_rate": 2e-4, "eval_on_start": False}, "eval_accuracy"),
    "reward": (PAIRS | {"reward_model": True, "learning_rate": 5e-4}, "eval_accuracy"),
    "grpo": (PROMPTS | {"rl": "grpo", "trl": RULE | {"num_generations": 8}}, "eval_reward"),
    "ppo": (PROMPTS | {"rl": "ppo", "trl": RULE | {"num_ppo_epochs": 1, "beta": 0.01}}, "eval_reward"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preferences", type=Path, help="records with instruction, input, chosen and rejected")
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS), help="what to run")
    options = parser.parse_args()
    print_row("Run", "Held-out figure", "Before", "After", "Steps")
    print_row("---", "---", *["---:"] * 3)
    for name in options.runs:
        settings, figure = RUNS[name]
        with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
            config, output = Path(folder, "run.yaml"), Path(folder, "out")
            places = {"datasets": [{"path": str(options.preferences)}], "output_dir": str(output)}
            config.write_text(json.dumps(COMMON | settings | places))
            subprocess.run([options.drover, "train", config], check=True)
            found = {
                line["step"]: f"{line[figure]:.3f}"
                for line in finished_steps(output / "metrics.jsonl")
                if figure in line
            }
        steps = settings["max_steps"]
        print_row(name, figure, found.get(0, "-"), found[steps], str(steps))


if __name__ == "__main__":
    main()
