"""Runs Drover and transformers in turn on the same work, and prints their speed, memory and start-up time."""

# A child's peak memory starts at its parent's, so this program never imports PyTorch.
import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from inputs import GPT2, KEEP_PAGES, LORA, MIXTRAL, SMOLLM2, cpu_field, cpu_has_bf16, local_model, random_rows
from measure import Measurement, measure, print_row

WORKLOADS: dict[str, dict[str, Any]] = {
    "smollm2-full": {"base_model": SMOLLM2},
    "smollm2-lora": {"base_model": SMOLLM2} | LORA,
    "gpt2-full": {
        "base_model": GPT2,
        "overrides_of_model_config": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    },
    "mixtral-full": {"base_model": MIXTRAL},
}
ROWS_PER_STEP = 2
COLUMNS = ("Workload", "Trainer", "Tokens/s", "Peak memory (MiB)", "To first step (s)", "First loss")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="what to run")
    parser.add_argument("--model", help="a folder or Hub id to run in place of each workload's model")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16", help="the compute type")
    parser.add_argument("--steps", type=int, default=4, help="steps of each run; the first is not in tokens/s")
    parser.add_argument("--sequence-len", type=int, default=1024, help="tokens of each row")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="threads of each run")
    parser.add_argument("--time-limit", type=float, default=300, help="seconds after which a run is stopped")
    options, _ = parser.parse_known_args()  # `make bench` gives all its scripts the same options.
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    if not options.drover.is_file():
        parser.error(f"{options.drover} does not exist: run `make build`")
    return options


def random_model(config: dict[str, Any], drover: Path, folder: Path) -> Path:
    """Has Drover draw the weights, which both trainers then load."""
    (folder / "config.json").write_text(json.dumps(config))
    settings = {"base_model": str(folder), "reinit_weights": True, "datasets": random_rows(folder, [2], folder)}
    settings |= {"optimizer": "sgd", "learning_rate": 0, "output_dir": str(folder / "model")}
    (folder / "draw.yaml").write_text(json.dumps(settings))
    subprocess.run([drover.resolve(), "train", folder / "draw.yaml"], check=True, capture_output=True)
    return folder / "model"


def prepare(workload: str, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Writes seeded token ids into `folder`, and gives the settings that both trainers read."""
    source = options.model or WORKLOADS[workload]["base_model"]
    model = local_model(source) if isinstance(source, str) else random_model(source, options.drover, folder)
    return WORKLOADS[workload] | {
        "base_model": str(model),
        "datasets": random_rows(model, [options.sequence_len] * ROWS_PER_STEP * options.steps, folder),
        "curriculum_sampling": True,
        "sequence_len": options.sequence_len,
        "micro_batch_size": ROWS_PER_STEP,
        "max_steps": options.steps,
        "optimizer": "adamw",
        "learning_rate": 1e-5,
        "lr_scheduler": "constant",
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "threads": options.threads,
    }


def figures(run: Measurement) -> list[str]:
    speed = f"{run.tokens_per_second:.1f}" if run.steps else f"slower than {run.tokens_per_second:.1f}"
    return [
        speed + (f" (time limit, steps done: {run.steps})" if run.stopped else ""),
        ("at least " if run.stopped else "") + f"{run.peak_bytes / 2**20:.0f}",
        "-" if run.first_step_seconds is None else f"{run.first_step_seconds:.1f}",
        "-" if run.first_loss is None else f"{run.first_loss:.4f}",
    ]


def ratios(ours: Measurement, peer: Measurement) -> list[str]:
    def ratio(first: float | None, second: float | None, digits: int = 2) -> str:
        return "-" if first is None or second is None else f"{first / second:.{digits}f}x"

    speed = ("" if peer.steps else "over ") + ratio(ours.tokens_per_second, peer.tokens_per_second)
    memory = ("at most " if peer.stopped else "") + ratio(ours.peak_bytes, peer.peak_bytes)
    return [
        speed if ours.steps else "-",
        "-" if ours.stopped else memory,
        ratio(ours.first_step_seconds, peer.first_step_seconds),
        ratio(ours.first_loss, peer.first_loss, digits=4),
    ]


def compare(workload: str, options: argparse.Namespace, emulated_bf16: bool, folder: Path) -> None:
    settings = prepare(workload, options, folder)

    def run(trainer: str, command: list[str], precision: str, time_limit: float) -> Measurement:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            result = measure(command, settings | {"bf16": precision == "bf16"}, Path(scratch), time_limit)
        print_row(workload, f"{trainer}, {precision}", *figures(result))
        return result

    ours = run("Drover", [str(options.drover.resolve()), "train"], options.precision, options.time_limit)
    peer_command = [sys.executable, str(Path(__file__).with_name("peer.py"))]
    peers = {}
    time_limit = options.time_limit
    if emulated_bf16:
        peers["fp32"] = run("transformers", peer_command, "fp32", time_limit)
        time_limit = min(time_limit, 1.5 * peers["fp32"].seconds)  # By then bf16 has shown itself the slower.
    peers[options.precision] = run("transformers", peer_command, options.precision, time_limit)
    best = "fp32" if emulated_bf16 else options.precision
    tunings: dict[str, list[str]] = {"pages kept": []}
    if workload.startswith("mixtral"):
        tunings["pages kept, eager experts"] = ["--experts", "eager"]
    for name, flags in tunings.items():
        command = ["env", KEEP_PAGES, *peer_command, *flags]
        peers[f"{name}, {best}"] = run(f"transformers, {name}", command, best, options.time_limit)
    for name, peer in peers.items():
        print_row(workload, f"**Drover / transformers, {name}**", *ratios(ours, peer))


def main() -> None:
    options = parse_options()
    drover = subprocess.run([options.drover.resolve(), "--version"], capture_output=True, text=True, check=True)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
    instructions = "with" if cpu_has_bf16() else "without"
    print(f"{cpu_field('model name')}, {instructions} bf16 instructions, {options.threads} threads.")
    print(f"Drover {drover.stdout.split()[-1]}, {libraries}.")
    print(f"{options.steps} steps of {ROWS_PER_STEP} x {options.sequence_len} tokens.")
    print("Tokens/s is the median of the steps after the first.")

    emulated_bf16 = options.precision == "bf16" and not cpu_has_bf16()
    if emulated_bf16:
        print("PyTorch emulates bf16 on this CPU, so transformers also runs in fp32, which is its best here.")

    print()
    print_row(*COLUMNS)
    print_row("---", "---", *["---:"] * (len(COLUMNS) - 2))
    for workload in options.workloads:
        with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
            compare(workload, options, emulated_bf16, Path(folder))


if __name__ == "__main__":
    main()
