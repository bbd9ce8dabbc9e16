"""Exports a run as GGUF, and compares llama.cpp's answers and perplexity with Drover's and llama-quantize's."""

import argparse
import json
import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from measure import print_row

ROOT = Path(__file__).parent.parent


def output_of(*words: str | Path) -> str:
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    return result.stdout


def ask(port: int, messages: list[Any]) -> str:
    body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": 256}).encode()
    for _ in range(300):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/v1/chat/completions", body) as reply:
                return str(json.load(reply)["choices"][0]["message"]["content"])
        except OSError:  # The model is still loading.
            time.sleep(0.2)
    raise SystemExit("llama-server does not answer.")


def served_answers(file: Path, records: list[dict[str, Any]]) -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(["llama-server", "--model", file, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            return [ask(port, record["messages"][:-1]) for record in records]
        finally:
            server.terminate()


def perplexity(file: Path, text: Path) -> str:
    words = ["llama-perplexity", "--model", str(file), "--file", str(text), "--ctx-size", "512", "--chunks", "4"]
    log = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    return str(re.findall(r"PPL = ([0-9.]+)", log)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("records", type=Path, help="conversations that end with the expected answer")
    parser.add_argument("--text", type=Path, default=ROOT / "LICENSE", help="for the perplexity")
    parser.add_argument("--drover", default=os.fspath(ROOT / "build/release/bin/drover"))
    options = parser.parse_args()

    lines = output_of(options.drover, "generate", options.run, "--input", options.records).splitlines()
    records = [json.loads(line) for line in lines]
    print_row("File", "MiB", "Answers equal to Drover's", "Right answers", "Perplexity")
    print_row("---", *["---:"] * 4)
    with tempfile.TemporaryDirectory() as scratch:
        files = {kind: Path(scratch, f"{kind}.gguf") for kind in ("f32", "q8_0", "q4_k_m")}
        for kind, file in files.items():
            output_of(options.drover, "export", options.run, file, "--quantize", kind)
        files["`llama-quantize`'s q4_k_m"] = theirs = Path(scratch, "theirs.gguf")
        output_of("llama-quantize", files["f32"], theirs, "q4_k_m")
        for name, file in files.items():
            answered = list(zip(served_answers(file, records), records, strict=True))
            same = sum(answer == record["generated"] for answer, record in answered)
            right = sum(answer == record["messages"][-1]["content"] for answer, record in answered)
            counts = (f"{count} of {len(records)}" for count in (same, right))
            print_row(name, f"{file.stat().st_size / 2**20:.0f}", *counts, perplexity(file, options.text))


if __name__ == "__main__":
    main()
