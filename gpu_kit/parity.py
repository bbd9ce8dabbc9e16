"""Runs tests/gpu. This module is also pytest's plugin, which writes each result as it comes."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from gpu_kit.stage import ROOT, Stage

RESULTS_VARIABLE = "DROVER_KIT_RESULTS"


def pytest_runtest_logreport(report: Any) -> None:
    is_relayed = hasattr(report, "node")  # By a worker, which has written it already.
    if is_relayed or (report.when != "call" and report.passed):
        return
    summary = "; ".join(f"{name} {value}" for name, value in report.user_properties)
    result = {"name": report.nodeid.partition("::")[2], "outcome": report.outcome}
    result |= {"summary": report.longrepr[2] if report.skipped else summary, "details": report.longreprtext}
    with open(os.environ[RESULTS_VARIABLE], "a", encoding="utf-8") as results:
        print(json.dumps(result), file=results)


def run(stage: Stage) -> None:
    options = stage.options
    results = stage.scratch / "results.jsonl"
    results.touch()
    cores = stage.host["cores"]
    workers = max(1, min(4, cores // 4))
    flags = ["--drover", stage.drover, "--timeout", "240", "--basetemp", stage.scratch / "tests", "--tb=short"]
    flags += ["--on-gpu"] * stage.on_gpu + ["--full-size"] * (options.sizes == "full")
    flags += ["--numprocesses", str(workers)] * (workers > 1)
    flags += ["-k", " or ".join(options.only)] if options.only else []
    search_path = [str(ROOT), str(ROOT / "tests/reference"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    variables = {
        RESULTS_VARIABLE: str(results),
        "OMP_NUM_THREADS": str(cores // workers),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The host's own plugins are unknown.
        "PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in search_path if folder),
    }
    plugins = ["-pxdist.plugin", "-ppytest_timeout", f"-p{__name__}", "-pno:cacheprovider"]
    result = stage.command(sys.executable, "-m", "pytest", *plugins, *flags, ROOT / "tests/gpu", variables=variables)
    for line in results.read_text(encoding="utf-8").splitlines():
        stage.record(**json.loads(line))
    stage.record("pytest", "failed" if result.returncode else "passed", details=result.stdout[-2000:] + result.stderr)
