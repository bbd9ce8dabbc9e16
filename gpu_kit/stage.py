"""What the stages share: a deadline, commands that keep to it, and results that are saved as they come."""

import argparse
import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

ROOT = Path(__file__).parent.parent
Outcome = Literal["passed", "failed", "skipped"]


def markdown_table(rows: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines: list[list[Any]] = [
        columns,
        ["---"] * len(columns),
        *([row.get(column) for column in columns] for row in rows),
    ]
    cells = (["" if cell is None else str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


class Stage:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.drover = str(options.drover.absolute())
        self.on_gpu: bool = options.device == "cuda"
        self.started = time.monotonic()
        self.host: dict[str, Any] = {}
        self.gpus: list[str] = []
        self.checks: list[dict[str, Any]] = []
        self.tables: dict[str, list[dict[str, Any]]] = {}
        self.notes: list[str] = []
        self.is_finished = False

    def seconds_left(self) -> float:
        return float(self.options.seconds - (time.monotonic() - self.started))

    def command(
        self, *words: Any, limit: float | None = None, variables: dict[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """At `limit` or at the stage's deadline, it is killed with its children, and has the code 124."""
        arguments = list(map(str, words))
        with subprocess.Popen(
            arguments,
            cwd=self.scratch,
            env=os.environ | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as child:
            try:
                output, errors = child.communicate(timeout=min(limit or self.seconds_left(), self.seconds_left()))
                return subprocess.CompletedProcess(arguments, child.returncode, output, errors)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                output, errors = child.communicate()
                return subprocess.CompletedProcess(arguments, 124, output, errors + "\nStopped at its time limit.")
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)

    def start(self) -> bool:
        """Describes the host. False if the program does not start there."""
        self.host = {"system": platform.platform(), "cores": len(os.sched_getaffinity(0))}
        self.host |= {name: version(name) for name in ("torch", "transformers", "peft")}
        if self.on_gpu and shutil.which("nvidia-smi"):
            query = self.command("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
            self.gpus = query.stdout.splitlines() if query.returncode == 0 else []
            self.host["gpus"] = "; ".join(self.gpus)
        started = self.command(self.drover, "--version")
        self.host["program"] = started.stdout.strip()
        self.record("the program starts", "failed" if started.returncode else "passed", details=started.stderr)
        return started.returncode == 0

    def record(self, name: str, outcome: Outcome, summary: str = "", details: str = "") -> None:
        details = details[-6000:].strip()
        self.checks.append({"name": name, "outcome": outcome, "summary": summary, "details": details})
        print(f"{outcome:8}{name}{summary and ': '}{summary}", flush=True)
        if outcome == "failed":
            print(details[-1500:], flush=True)
        self.save()

    def add_row(self, table: str, row: dict[str, Any]) -> None:
        self.tables.setdefault(table, []).append(row)

    def has_passed(self) -> bool:
        return self.is_finished and all(check["outcome"] != "failed" for check in self.checks)

    def save(self) -> None:
        options = self.options
        seconds = round(time.monotonic() - self.started, 1)
        facts = {"stage": options.stage, "device": options.device, "sizes": options.sizes, "seconds": seconds}
        results = facts | {"passed": self.has_passed(), "host": self.host, "notes": self.notes}
        results |= {"tables": self.tables, "checks": self.checks}
        verdict = "passed" if self.has_passed() else "failed" if self.is_finished else "not finished"
        parts = [f"# {options.stage}: {verdict}\n", markdown_table([facts | self.host])]
        parts += [f"{note}\n" for note in self.notes]
        parts += [f"## {title}\n\n{markdown_table(rows)}" for title, rows in self.tables.items()]
        brief = [{field: check[field] for field in ("name", "outcome", "summary")} for check in self.checks]
        parts.append(f"## Checks\n\n{markdown_table(brief)}")
        for check in self.checks:
            if check["outcome"] == "failed":
                indented = "".join(f"    {line}\n" for line in check["details"].splitlines())
                parts.append(f"## Failed: {check['name']}\n\n{indented}")
        options.folder.mkdir(parents=True, exist_ok=True)
        (options.folder / f"{options.stage}.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
        (options.folder / f"{options.stage}.md").write_text("\n".join(parts), encoding="utf-8")

    def finish(self) -> int:
        self.is_finished = True
        self.save()
        verdict = "passed" if self.has_passed() else "FAILED"
        print(*self.notes, f"{self.options.stage} {verdict}. The results are in {self.options.folder}.", sep="\n")
        return 0 if self.has_passed() else 1
