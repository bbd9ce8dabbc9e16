"""Runs one stage, and writes STAGE.json and STAGE.md. It exits 1 if a check failed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from gpu_kit import doctor, parity, speed
from gpu_kit.stage import Stage
from gpu_kit.workloads import WORKLOADS

STAGES = {"doctor": doctor.run, "parity": parity.run, "speed": speed.run}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("run.sh", description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("results"), help="for the results (results)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="`cpu` rehearses the stage (cuda)")
    parser.add_argument("--sizes", choices=["full", "small"], help="of the models (full on GPUs, small on the CPU)")
    parser.add_argument("--seconds", type=float, default=510, help="after which the stage stops (510)")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="NAME",
        help=f"parity: the tests with one of these in their names. speed: some of {', '.join(WORKLOADS)}",
    )
    parser.add_argument("--peers", nargs="*", choices=speed.PEERS, default=list(speed.PEERS), help="of speed (all)")
    parser.add_argument("--drover", type=Path, required=True, help="another program than the kit's")
    options = parser.parse_args()
    options.sizes = options.sizes or ("full" if options.device == "cuda" else "small")
    if options.stage == "speed" and (unknown := set(options.only or ()) - set(WORKLOADS)):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}. Choose from {', '.join(WORKLOADS)}")
    if not os.access(options.drover, os.X_OK):
        parser.error(f"{options.drover} cannot be run. Set TMPDIR to a folder that allows programs, or fix --drover")
    return options


def main() -> int:
    options = parse_options()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory(prefix="drover-stage-") as scratch:
        stage = Stage(options, Path(scratch))
        if stage.start():
            STAGES[options.stage](stage)
    return stage.finish()


if __name__ == "__main__":
    sys.exit(main())
