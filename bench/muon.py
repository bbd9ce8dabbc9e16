"""Compares Muon with AdamW by the tokens and time that a small speedrun model takes to a validation loss."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import yaml
from measure import finished_steps, print_row

EXAMPLES = Path(__file__).parent.parent / "examples"
EMBEDDING_RATE = 3e-3  # AdamW's, beside Muon.
RUNS = [
    *({"optimizer": "adamw", "learning_rate": rate} for rate in (1e-3, 3e-3, 1e-2)),
    *(
        {"optimizer": "muon", "learning_rate": EMBEDDING_RATE, "muon_learning_rate": rate}
        for rate in (5e-3, 1.5e-2, 4.5e-2)
    ),
]


def shared_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "base_model": str(EXAMPLES / "nanogpt"),
        "overrides_of_model_config": {"vocab_size": 257, "n_embd": 128, "n_head": 4, "n_layer": 4},
        "tokenizer_config": str(EXAMPLES / "tiny-model"),
        "reinit_weights": True,
        "datasets": [{"path": str(options.text), "type": "completion"}],
        "val_set_size": 128,
        "sequence_len": 128,
        "micro_batch_size": 16,
        "max_steps": options.max_steps,
        "lr_scheduler": "constant_with_warmup",
        "warmup_steps": 20,
        "adam_beta2": 0.95,
        "eval_steps": 10,
        "target_eval_loss": options.target,
        "save_strategy": "no",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("text", type=Path, help="a text file, whose end is held out")
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--target", type=float, default=2.0, help="the validation loss, for each byte")
    parser.add_argument("--max-steps", type=int, default=500, help="after which a run is given up")
    options = parser.parse_args()

    print_row("Optimizer", "Rate", "Tokens", "Seconds", "Last validation loss")
    print_row("---", *["---:"] * 4)
    for run in RUNS:
        with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
            config, output = Path(folder, "config.yaml"), Path(folder, "out")
            places = {"output_dir": str(output), "dataset_prepared_path": folder}
            config.write_text(yaml.safe_dump(shared_settings(options) | run | places))
            subprocess.run([options.drover, "train", config], check=True, capture_output=True)
            lines = finished_steps(output / "metrics.jsonl")
        tokens, seconds = (sum(line.get(field, 0) for line in lines) for field in ("tokens", "step_time"))
        loss = lines[-1]["eval_loss"]
        short = "over " if loss > options.target else ""
        rate = run.get("muon_learning_rate", run["learning_rate"])
        print_row(str(run["optimizer"]), str(rate), f"{short}{tokens:,}", f"{short}{seconds:.1f}", f"{loss:.3f}")


if __name__ == "__main__":
    main()
