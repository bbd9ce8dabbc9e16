"""Compares two one-thread ranks with one, and with PyTorch's DDP and FSDP on Gloo, on the same rows for each rank."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from inputs import KEEP_PAGES, SMOLLM2, cpu_has_bf16, local_model, random_rows
from measure import measure, print_row

TIME_LIMIT = 1800
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
PEER = ["env", KEEP_PAGES, *TORCHRUN, str(Path(__file__).with_name("peer.py"))]
ONE_RANK = "Drover, 1 rank"
RIVALS = {
    "Drover, 2 ranks, replicated": "PyTorch DDP, 2 ranks",
    "Drover, 2 ranks, fully sharded": "PyTorch FSDP, 2 ranks",
}


def trainers(drover: str) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """The command of each, and its own settings. Rivals are neighbours, so that they meet the machine in one state."""
    (replicated, ddp), (sharded, fsdp) = RIVALS.items()
    return {
        ddp: ([*PEER, "--wrapper=ddp"], {}),
        replicated: ([drover, "train", "--nproc=2"], {"dp_replicate_size": 2}),
        ONE_RANK: ([drover, "train"], {}),
        sharded: ([drover, "train", "--nproc=2"], {"dp_shard_size": 2}),
        fsdp: ([*PEER, "--wrapper=fsdp"], {}),
    }


def prepare(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    model = local_model(SMOLLM2)
    return {
        "base_model": str(model),
        "datasets": random_rows(model, [options.sequence_len] * 2 * options.steps, folder),
        "curriculum_sampling": True,
        "sequence_len": options.sequence_len,
        "micro_batch_size": 1,
        "max_steps": options.steps,
        "learning_rate": 1e-5,
        "lr_scheduler": "constant",
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "threads": 1,
        "bf16": cpu_has_bf16(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--steps", type=int, default=3, help="steps of each run; the first is not in tokens/s")
    parser.add_argument("--sequence-len", type=int, default=1024, help="tokens of each rank in a step")
    parser.add_argument("--rounds", type=int, default=1, help="how often each trainer runs")
    options, _ = parser.parse_known_args()  # `make bench` gives all its scripts the same options.

    speeds: dict[str, list[float]] = {}
    losses = {}
    with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
        settings = prepare(options, Path(folder))
        for _ in range(options.rounds):
            for name, (command, own) in trainers(str(options.drover.resolve())).items():
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    run = measure(command, settings | own, Path(scratch), TIME_LIMIT)
                speeds.setdefault(name, []).append(run.tokens_per_second)
                losses[name] = run.first_loss

    print(f"\nSmolLM2-135M in full, {'bf16' if settings['bf16'] else 'fp32'}, {options.sequence_len} tokens a rank.\n")
    print_row("Trainer", "Tokens/s", "Of twice one rank", "Of PyTorch's", "First loss")
    print_row("---", *["---:"] * 4)
    median = {name: statistics.median(rounds) for name, rounds in speeds.items()}
    for name, rounds in speeds.items():
        ratios = (
            [f"{median[name] / (2 * median[ONE_RANK]):.2f}", f"{median[name] / median[RIVALS[name]]:.2f}"]
            if name in RIVALS
            else ["", ""]
        )
        print_row(name, ", ".join(f"{speed:.1f}" for speed in rounds), *ratios, f"{losses[name]:.4f}")


if __name__ == "__main__":
    main()
