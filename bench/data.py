"""Compares `drover preprocess` with `datasets`, and measures packing, and how time and memory grow with the data."""

import argparse
import gzip
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from chats import Problem, made_up_problems, read_problems, write_chats
from inputs import SMOLLM2, local_model
from measure import print_row

SEQUENCE_LEN = 2048


@dataclass(frozen=True)
class Preprocessing:
    seconds: float
    peak_bytes: int
    report: dict[str, float]


def write_documents(problems: list[Problem], copies: int, file: Path) -> Path:
    text = "".join(json.dumps({"text": "\n".join(problem)}) + "\n" for problem in problems)
    file.write_bytes(gzip.compress(text.encode()) * copies)
    return file


def preprocess(drover: Path, settings: dict[str, Any], *flags: str) -> Preprocessing:
    """From launch to exit, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        config = Path(folder, "config.yaml")
        shared = {"sequence_len": SEQUENCE_LEN, "sample_packing": True, "dataset_prepared_path": folder}
        config.write_text(yaml.safe_dump(shared | settings))
        start = time.monotonic()
        child = subprocess.Popen([drover, "preprocess", config, *flags], stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if child.returncode != 0:
        raise SystemExit(output)
    lines = re.findall(r"^(\w.*?)  +([\d,.]+)%?$", output, re.MULTILINE)
    return Preprocessing(
        seconds, usage.ru_maxrss * 1024, {name: float(value.replace(",", "")) for name, value in lines}
    )


def peer(model: Path, file: Path, *flags: str) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, Path(__file__).with_name("peer_data.py"), model, file, cache, *flags]
        seconds, tokens = subprocess.check_output(list(map(str, command)), text=True).split()
    return float(seconds), int(tokens)


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def compare_tokenizing(drover: Path, model: Path, problems: list[Problem], rounds: int, folder: Path) -> None:
    small, large = (write_chats(problems, copies, folder / f"chats-{copies}.jsonl") for copies in (1, 10))
    cores = len(os.sched_getaffinity(0))
    peers = {"`datasets`, one process with threads": [], f"`datasets`, {cores} processes": [f"--processes={cores}"]}
    runs: dict[Path, list[Preprocessing]] = {small: [], large: []}
    peer_seconds: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(rounds):
        for file, results in runs.items():
            results.append(preprocess(drover, {"base_model": str(model), "datasets": [{"path": str(file)}]}))
        for name, flags in peers.items():
            seconds, tokens = peer(model, large, *flags)
            if tokens != runs[large][0].report["Tokens"]:
                raise SystemExit(f"the peer made {tokens} tokens, and Drover {runs[large][0].report['Tokens']}")
            peer_seconds[name].append(seconds)

    once, ten_times = ([run.seconds for run in runs[file]] for file in (small, large))
    best_peer = min(map(statistics.median, peer_seconds.values()))
    print_row(f"Drover, {10 * len(problems):,} chats of {tokens:,} tokens", spread(ten_times))
    for name, all_seconds in peer_seconds.items():
        print_row(name, spread(all_seconds))
    print_row("Drover's speed over the better peer's", f"{best_peer / statistics.median(ten_times):.2f}")
    print_row("Drover, a tenth of the chats", spread(once))
    print_row("Time for ten times the data", f"{statistics.median(ten_times) / statistics.median(once):.2f}")
    print_row(
        f"Rows filled, {len(problems):,} chats at {SEQUENCE_LEN}", f"{runs[small][0].report['Packing efficiency']}%"
    )


def measure_packing(probe: Path) -> None:
    generator = random.Random(0)
    lengths = [min(SEQUENCE_LEN, 2 + round(250 * generator.lognormvariate(0, 0.8))) for _ in range(1_000_000)]
    text = " ".join(map(str, lengths))
    seconds, rows = subprocess.check_output([probe, str(SEQUENCE_LEN)], input=text, text=True).split()
    print_row(
        "Packing a million samples", f"{float(seconds):.2f} s, {sum(lengths) / int(rows) / SEQUENCE_LEN:.2%} filled"
    )


def measure_streaming(drover: Path, model: Path, problems: list[Problem], folder: Path) -> None:
    for copies in (5, 50):
        file = write_documents(problems, copies, folder / f"documents-{copies}.jsonl.gz")
        settings = {"pretraining_dataset": str(file), "pretraining_sample_concatenation": True, "max_steps": 1}
        run = preprocess(drover, {"base_model": str(model)} | settings, "--dump", os.devnull)
        print_row(
            f"Streaming {run.report['Tokens']:,.0f} tokens",
            f"{run.seconds:.1f} s, peak {run.peak_bytes / 2**20:.0f} MiB",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--problems", type=Path, help="JSON Lines with `question` and `answer`; unset: seeded words")
    parser.add_argument("--data-rounds", type=int, default=3, help="how often each tokenizer runs")
    options, _ = parser.parse_known_args()  # `make bench` gives all its scripts the same options.
    drover, model = options.drover.resolve(), local_model(SMOLLM2)
    problems = read_problems(options.problems) if options.problems else made_up_problems(model)

    print("\nData, with SmolLM2's tokenizer and template.\n")
    print_row("Measure", "Result")
    print_row("---", "---:")
    with tempfile.TemporaryDirectory(prefix="drover-bench-") as folder:
        compare_tokenizing(drover, model, problems, options.data_rounds, Path(folder))
        measure_packing(drover.with_name("data_probe"))
        measure_streaming(drover, model, problems, Path(folder))


if __name__ == "__main__":
    main()
