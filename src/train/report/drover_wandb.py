"""Sends a run's metrics.jsonl to Weights & Biases as it grows. Drover starts this, and ends it by closing its input."""

import argparse
import json
import os
import select
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def follow(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        unfinished, has_ended = b"", False
        while not has_ended:
            has_ended = bool(select.select([sys.stdin], [], [], 0.5)[0])
            *lines, unfinished = (unfinished + file.read()).split(b"\n")
            yield from (json.loads(line) for line in lines if line.strip())


def tagged(line: dict[str, Any]) -> dict[str, float]:
    """Under the names that TensorBoard has, and with the step as transformers names it."""
    numbers = {name: value for name, value in line.items() if name != "step" and isinstance(value, (int, float))}
    tags = {name: "eval/" + name[5:] if name.startswith("eval_") else "train/" + name for name in numbers}
    return {"train/global_step": line["step"]} | {tags[name]: value for name, value in numbers.items()}


def send(folder: Path, lines_sent: int) -> None:
    import wandb
    import yaml

    settings = yaml.safe_load((folder / "drover.yaml").read_text(encoding="utf-8"))
    id_file = folder / "wandb/drover-run-id"
    earlier_id = id_file.read_text() if lines_sent and id_file.exists() else None
    run_id = str(settings.get("wandb_run_id") or earlier_id or uuid.uuid4().hex[:12])
    id_file.unlink(missing_ok=True)  # Until a run has started there, a resume must send every line.
    keys = ("project", "entity", "name", "mode")
    options: dict[str, Any] = {key: str(settings[f"wandb_{key}"]) for key in keys if f"wandb_{key}" in settings}
    run = wandb.init(dir=folder, id=run_id, resume="allow", config=settings, **options)
    id_file.parent.mkdir(exist_ok=True)
    id_file.write_text(run_id)
    # A resume repeats steps, which the client's own counter would refuse.
    run.define_metric("*", step_metric="train/global_step")
    for index, line in enumerate(follow(folder / "metrics.jsonl")):
        if run_id != earlier_id or index >= lines_sent:
            run.log(tagged(line))
    run.finish(exit_code=0 if sys.stdin.read() else 1)  # A run that fails, stops or is killed says nothing.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the run's output_dir")
    parser.add_argument("lines_sent", type=int, help="the lines that a resumed run started with")
    options = parser.parse_args()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nobody reads the output.
    try:
        send(options.folder, options.lines_sent)
    except ImportError as error:
        sys.exit(
            f"warning: Weights & Biases needs `pip install wandb` for {sys.executable} ({error}). Training goes on."
        )
    except Exception as error:
        sys.exit(f"warning: Weights & Biases failed ({error}). Training goes on.")


if __name__ == "__main__":
    main()
