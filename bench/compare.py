"""Runs Drover and transformers in turn on the same work, and prints their speed, memory and start-up time."""

# A child's peak memory starts at its parent's, so this program never imports PyTorch.
import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from chats import made_up_problems, read_problems, write_chats
from inputs import (
    GPT2,
    KEEP_PAGES,
    LORA,
    MAMBA_HYBRID,
    MANY_EXPERTS,
    MIXTRAL,
    QWEN3_5,
    SMOLLM2,
    cpu_field,
    cpu_has_bf16,
    local_model,
    random_rows,
)
from measure import Measurement, measure, print_row

WORKLOADS: dict[str, dict[str, Any]] = {
    "smollm2-full": {"base_model": SMOLLM2},
    "smollm2-lora": {"base_model": SMOLLM2} | LORA,
    "gpt2-full": {
        "base_model": GPT2,
        "overrides_of_model_config": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    },
    "smollm2-long": {"base_model": SMOLLM2, "micro_batch_size": 1, "sequence_len": 8192},
    "smollm2-chats": {"base_model": SMOLLM2, "sample_packing": True, "sample_packing_sequentially": True},
    "mixtral-full": {"base_model": MIXTRAL},
    "experts64-full": {"base_model": MANY_EXPERTS},
    # The peer needs too much memory for larger steps.
    "qwen3.5-lora": {"base_model": QWEN3_5, "micro_batch_size": 1} | LORA,
    "mamba-hybrid-lora": {"base_model": MAMBA_HYBRID, "micro_batch_size": 1} | LORA,
}
PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
PEERS = {
    "eager": PEER,
    "tuned": ["env", KEEP_PAGES, *PEER],
    "compiled": ["env", KEEP_PAGES, *PEER, "--compile"],
    "eager-experts": ["env", KEEP_PAGES, *PEER, "--experts", "eager"],
}
COLUMNS = ("Workload", "Trainer", "Tokens/s", "Peak memory (MiB)", "To step 1 (s)", "First step (s)", "First loss")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    usual = ["bf16", "fp32"] if cpu_has_bf16() else ["fp32"]  # PyTorch's emulated bf16 is no fair peer.
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--other-drover", type=Path, help="a second one to run as a peer, such as the wheel's")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="what to run")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="the forms of transformers")
    parser.add_argument("--model", help="a folder or Hub id to run in place of each workload's model")
    parser.add_argument("--precision", nargs="+", choices=["bf16", "fp32"], default=usual, help="the compute types")
    parser.add_argument("--gpu", action="store_true", help="run on the first GPU, and report its memory")
    parser.add_argument("--problems", type=Path, help="GSM8K's train.jsonl for the chats, in place of made-up text")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each trainer, taken in turn")
    parser.add_argument("--steps", type=int, default=4, help="steps of each run; the first is not in tokens/s")
    parser.add_argument("--sequence-len", type=int, default=1024, help="tokens of each row but the long one")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="threads of each run")
    parser.add_argument("--time-limit", type=float, default=1800, help="seconds after which a run is stopped")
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


def chat_rows(model: Path, options: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    """Drover tokenizes and masks them for both trainers."""
    problems = read_problems(options.problems) if options.problems else made_up_problems(model)
    chats = write_chats(problems[: 20 * options.steps], 1, folder / "chats.jsonl")
    settings = {"base_model": str(model), "datasets": [{"path": str(chats)}], "sequence_len": options.sequence_len}
    (folder / "chats.yaml").write_text(json.dumps(settings | {"dataset_prepared_path": str(folder)}))
    command = [options.drover.resolve(), "preprocess", folder / "chats.yaml", "--dump", folder / "dump.jsonl"]
    subprocess.run(command, check=True, capture_output=True)
    samples = map(json.loads, (folder / "dump.jsonl").read_text().splitlines())
    lines = (json.dumps({field: sample[field] for field in ("input_ids", "labels")}) + "\n" for sample in samples)
    (folder / "rows.jsonl").write_text("".join(lines))
    return [{"path": str(folder / "rows.jsonl")}]


def prepare(workload: str, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Writes token ids into `folder`, and gives the settings that both trainers read."""
    settings: dict[str, Any] = {"sequence_len": options.sequence_len, "micro_batch_size": 2} | WORKLOADS[workload]
    source = options.model or settings["base_model"]
    model = local_model(source) if isinstance(source, str) else random_model(source, options.drover, folder)
    lengths = [settings["sequence_len"]] * settings["micro_batch_size"] * options.steps
    # Without recomputing, the peer needs over 20 GiB for the long row.
    if settings["sequence_len"] > 4096 and os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 30 * 2**30:
        settings["gradient_checkpointing"] = "auto"
    is_chat = "sample_packing" in settings
    return settings | {
        "base_model": str(model),
        "datasets": chat_rows(model, options, folder) if is_chat else random_rows(model, lengths, folder),
        "curriculum_sampling": True,
        "max_steps": options.steps,
        "optimizer": "adamw",
        "learning_rate": 1e-5,
        "lr_scheduler": "constant",
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "threads": options.threads,
        "device": "cuda" if options.gpu else "cpu",
    }


def trainers(workload: str, options: argparse.Namespace) -> dict[str, list[str]]:
    peers = [name for name in options.peers if name != "eager-experts" or workload.startswith(("mixtral", "experts"))]
    programs = {"Drover": options.drover, "the other Drover": options.other_drover}
    ours = {name: [str(program.resolve()), "train"] for name, program in programs.items() if program}
    return ours | {f"transformers, {name}": PEERS[name] for name in peers}


def vector_peak(precision: str, options: argparse.Namespace) -> list[float]:
    """GFLOP/s in the best short burst, and in the usual one."""
    command = ["env", f"OMP_NUM_THREADS={options.threads}", str(options.drover.resolve().with_name("peak")), precision]
    return list(map(float, subprocess.check_output(command).split()))


def median(runs: list[Measurement], field: str) -> float:
    values = [value for run in runs if (value := getattr(run, field)) is not None]
    return float(statistics.median(values)) if values else float("nan")


def figures(runs: list[Measurement]) -> list[str]:
    speeds = [run.tokens_per_second for run in runs]
    speed = f"{statistics.median(speeds):.1f}" + (f" ({min(speeds):.1f} to {max(speeds):.1f})" if runs[1:] else "")
    return [
        speed if all(run.steps > 1 for run in runs) else f"{speed}, stopped before a second step",
        f"{median(runs, 'peak_bytes') / 2**20:.0f}",
        *(f"{median(runs, field):.1f}" for field in ("start_seconds", "first_step_seconds")),
        f"{median(runs, 'first_loss'):.4f}",
    ]


def compare(workload: str, precision: str, options: argparse.Namespace, folder: Path) -> str:
    """Prints each trainer's figures, and returns a line about Drover's."""
    settings = prepare(workload, options, folder) | {"bf16": precision == "bf16"}
    commands = trainers(workload, options)
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    peaks = []
    measures_peak = not options.gpu and options.drover.resolve().with_name("peak").exists()
    for _ in range(options.rounds):
        for name, command in commands.items():
            peaks += [vector_peak(precision, options)] if measures_peak else []
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                runs[name].append(measure(command, settings, Path(scratch), options.time_limit))
    label = f"{workload}, {precision}"
    for name, results in runs.items():
        print_row(label, name, *figures(results))

    # A run that was stopped early has not shown its speed, nor all of its memory.
    runs = {name: results for name, results in runs.items() if all(run.steps > 1 for run in results)}
    ours = runs.pop("Drover", None)
    if not ours:
        return f"{label}: too few steps ended to compare. Raise --time-limit."
    gflops = median(ours, "gflops")
    verdict = f"{label}: {gflops:.0f} GFLOP/s."
    if peaks:
        best, usual = max(peak[0] for peak in peaks), statistics.median(peak[1] for peak in peaks)
        verdict += f" That is {gflops / best:.0%} of the peak of {best:.0f}, whose median was {usual:.0f}."
    if not runs:
        return verdict
    speed = median(ours, "tokens_per_second") / max(median(peer, "tokens_per_second") for peer in runs.values())
    memory = median(ours, "peak_bytes") / min(median(peer, "peak_bytes") for peer in runs.values())
    return f"{verdict} It is {speed:.2f}x the fastest peer, in {memory:.2f}x the leanest one's memory."


def main() -> None:
    options = parse_options()
    drover = subprocess.run([options.drover.resolve(), "--version"], capture_output=True, text=True, check=True)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
    instructions = "with" if cpu_has_bf16() else "without"
    print(f"{cpu_field('model name')}, {instructions} bf16 instructions, {options.threads} threads.")
    print(f"Drover {drover.stdout.split()[-1]}, {libraries}.")
    print(f"Medians of {options.rounds} runs of {options.steps} steps. The first is not in tokens/s.\n")
    print_row(*COLUMNS)
    print_row("---", "---", *["---:"] * (len(COLUMNS) - 2))
    verdicts = []
    for workload in options.workloads:
        for precision in options.precision:
            with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
                verdicts.append(compare(workload, precision, options, Path(folder)))
    print("", *verdicts, sep="\n")


if __name__ == "__main__":
    main()
