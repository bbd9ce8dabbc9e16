"""Times each workload with Drover and then with transformers, for as long as the stage's time lasts."""

import json
import random
import shutil
import string
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

from inputs import random_rows
from measure import Measurement, finished_steps, measure, summarise, write_config

from gpu_kit.peer_worker import PeerWorker
from gpu_kit.stage import ROOT, Stage
from gpu_kit.workloads import WORKLOADS, Workload

PEER = ROOT / "bench/peer.py"
PEERS = ("eager", "compiled")
WARM_STEPS = 2  # The second is the one that Drover profiles.
LEAST_SECONDS = 20  # No run starts with less time left.
# Dense bf16, from NVIDIA's data sheets. The first name that matches counts.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "B200": 2250, "A100": 312}
PEAK_TFLOPS |= {"L40S": 362, "RTX 4090": 165}


def mebibytes(count: float) -> int:
    return round(count / 2**20)


@contextmanager
def gpu_memory_watch(stage: Stage) -> Iterator[list[int]]:
    """Fills the list with what the driver counts as used, in MiB, from before the work to its end."""
    samples: list[int] = []
    if not stage.gpus:
        yield samples
        return
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=250"]
    with Popen(query, stdout=PIPE, text=True) as watcher:
        try:
            yield samples
        finally:
            watcher.terminate()
            samples += [int(line) for line in watcher.communicate()[0].split() if line.isdigit()]


class Speed:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.small = stage.options.sizes == "small"
        chosen = set(stage.options.only or WORKLOADS)
        chosen |= {WORKLOADS[name].peers_of for name in chosen}
        self.workloads = {name: it.shrunk() if self.small else it for name, it in WORKLOADS.items() if name in chosen}
        self.runs: dict[tuple[str, str], Measurement] = {}
        self.left_out: list[str] = []
        self.worker = PeerWorker()
        self.peak = next((rate for name, rate in PEAK_TFLOPS.items() if stage.gpus and name in stage.gpus[0]), None)

    def write_model(self, work: Workload) -> Path:
        """All of it but the weights."""
        folder = self.stage.scratch / work.model
        shutil.copytree(ROOT / "examples/tiny-model", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        folder.chmod(0o700)
        special = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": 256}
        (folder / "config.json").write_text(json.dumps(work.config(self.small) | special))
        return folder

    def settings(self, work: Workload, folder: Path) -> dict[str, Any]:
        model = self.stage.scratch / work.model
        rows = work.rows * work.settings.get("gradient_accumulation_steps", 1) * work.ranks * work.steps
        if "rl" in work.settings:
            letters = random.Random(0).choices(string.ascii_lowercase, k=work.length * rows)
            prompts = ("".join(letters[start : start + work.length]) for start in range(0, len(letters), work.length))
            (folder / "prompts.jsonl").write_text("".join(json.dumps({"prompt": text}) + "\n" for text in prompts))
            datasets = [{"path": str(folder / "prompts.jsonl")}]
        else:
            datasets = random_rows(model, [work.length] * rows, folder)
        return work.settings | {
            "base_model": str(model),
            "datasets": datasets,
            "sequence_len": work.length,
            "micro_batch_size": work.rows,
            "curriculum_sampling": True,
            "max_steps": work.steps,
            "optimizer": "adamw",
            "learning_rate": 1e-5,
            "lr_scheduler": "constant",
            "weight_decay": 0.0,
            "max_grad_norm": 1.0,
            "bf16": True,
            "profile_step": WARM_STEPS,
            "threads": max(1, self.stage.host["cores"] // work.ranks),
            "device": self.stage.options.device,
        }

    def can_run(self, name: str, trainer: str) -> bool:
        ranks = self.workloads[name].ranks
        if self.stage.on_gpu and ranks > max(1, len(self.stage.gpus)):
            self.stage.record(f"{name}, {trainer}", "skipped", f"it needs {ranks} GPUs")
        elif self.stage.seconds_left() < LEAST_SECONDS:
            self.leave_out(name, trainer)
        else:
            return True
        return False

    def leave_out(self, name: str, trainer: str) -> None:
        self.left_out.append(name)
        self.stage.record(f"{name}, {trainer}", "skipped", "the stage's time ran out")

    def train(self, work: Workload, trainer: str, settings: dict[str, Any], folder: Path) -> Measurement:
        """Raises SystemExit with the output of a run that fails."""
        seconds = self.stage.seconds_left()
        if trainer == "Drover":
            command = [self.stage.drover, "train", f"--nproc={work.ranks}"]
            return measure(command, settings, folder, seconds, WARM_STEPS)
        # A rehearsal traces the same graphs, and spares the minutes of generating their code.
        flags = ["--draw"] + ["--compile-blocks", "aot_eager" if self.small else "inductor"] * (trainer == "compiled")
        if work.ranks > 1:
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={work.ranks}"]
            return measure([*torchrun, str(PEER), *flags, "--wrapper=fsdp"], settings, folder, seconds, WARM_STEPS)
        config, metrics = write_config(settings, folder)
        if failure := self.worker.run("peer", [*flags, str(config)], seconds):
            raise SystemExit(failure)
        return summarise(finished_steps(metrics), WARM_STEPS, seconds - self.stage.seconds_left())

    def record_failure(self, name: str, trainer: str, details: str) -> None:
        if self.stage.seconds_left() <= 0:
            return self.leave_out(name, trainer)
        self.stage.record(f"{name}, {trainer}", "failed", details=details)

    def time(self, name: str, trainer: str, folder: Path, **changes: Any) -> Measurement | None:
        work = self.workloads[name]
        try:
            run = self.train(work, trainer, self.settings(work, folder) | changes, folder)
        except SystemExit as failure:
            if trainer in PEERS and "out of memory" in str(failure) and not changes:
                self.stage.notes.append(f"For {name}, {trainer} transformers ran out of memory and now recomputes.")
                return self.time(name, trainer, folder, gradient_checkpointing=True)
            self.record_failure(name, trainer, str(failure))
            return None
        if run.stopped:
            self.leave_out(name, trainer)
            return None
        self.runs[name, trainer] = run
        self.tabulate_speed()
        summary = f"{run.tokens_per_second:.0f} tokens/s, in {run.seconds:.0f} s"
        self.stage.record(f"{name}, {trainer}", "passed", summary)
        return run

    def time_drover(self, name: str, folder: Path) -> None:
        with gpu_memory_watch(self.stage) as used:
            run = self.time(name, "Drover", folder)
        if run is None:
            return
        self.tabulate_kernels(name, folder / f"out/profile/step-{WARM_STEPS}-rank-0.json")
        ranks = f"--nproc={self.workloads[name].ranks}"
        planned = self.stage.command(self.stage.drover, "plan", folder / "config.yaml", "--json", ranks)
        if planned.returncode != 0:
            return self.record_failure(name, "the plan", planned.stderr)
        plan = json.loads(planned.stdout)
        measured = mebibytes(run.peak_bytes)
        row: dict[str, Any] = {"workload": name, "planned": mebibytes(plan["peak_memory_bytes"])}
        if self.stage.on_gpu:
            row |= {"planned tensors": mebibytes(plan["tensor_bytes"]), "reserved by the allocator": measured}
            measured = max(used) - min(used) if used else 0
        row |= {"measured": measured or None, "ratio": round(row["planned"] / measured, 3) if measured else None}
        self.stage.add_row("Memory, in MiB", row)

    def tabulate_kernels(self, name: str, trace: Path) -> None:
        events = json.loads(trace.read_text())["traceEvents"]
        times: dict[tuple[str, str], list[float]] = defaultdict(list)
        for event in events:
            if event.get("cat") == "operation":
                times[event["name"], event["args"]["kernel"]].append(event["dur"])
        step = max(event.get("ts", 0) + event.get("dur", 0) for event in events)
        for (operation, kernel), calls in sorted(times.items(), key=lambda item: -sum(item[1])):
            row = {"workload": name, "operation": operation, "kernel": kernel, "calls": len(calls)}
            row |= {"ms": round(sum(calls) / 1000, 2), "% of the step": round(100 * sum(calls) / step, 1)}
            self.stage.add_row("Time by kernel, in a step that synchronises after each kernel", row)

    def tabulate_speed(self) -> None:
        self.stage.tables["Speed"] = []
        for name, work in self.workloads.items():
            if (ours := self.runs.get((name, "Drover"))) is None:
                continue
            peers = {peer: self.runs[key] for peer in PEERS if (key := (work.peers_of or name, peer)) in self.runs}
            for trainer, run in ({"Drover": ours} | peers).items():
                tflops = (ours.gflops or 0) / 1000 * run.tokens_per_second / ours.tokens_per_second
                row = {"workload": name, "trainer": trainer, "tokens/s": round(run.tokens_per_second)}
                row |= {"Drover's ratio": round(ours.tokens_per_second / run.tokens_per_second, 2)}
                row |= {"TFLOP/s": round(tflops, 3), "MFU %": self.peak and round(100 * tflops / self.peak, 1)}
                row |= {"peak MiB": mebibytes(run.peak_bytes) or None, "first loss": round(run.first_loss or 0, 4)}
                self.stage.add_row("Speed", row)

    def run_drover(self) -> None:
        """One model's weights are on disk at a time."""
        for name, work in self.workloads.items():
            if not self.can_run(name, "Drover"):
                continue
            if not any(self.stage.scratch.glob(f"{work.model}/*.safetensors")):
                for file in list(self.stage.scratch.glob("*/*.safetensors*")):
                    file.unlink()
                if failure := self.worker.run("draw", [str(self.write_model(work))], self.stage.seconds_left()):
                    self.record_failure(name, "Drover", failure)
                    continue
            with tempfile.TemporaryDirectory(dir=self.stage.scratch) as folder:
                self.time_drover(name, Path(folder))

    def run_peer(self, peer: str) -> None:
        for name, work in self.workloads.items():
            if not work.peers_of and (name, "Drover") in self.runs and self.can_run(name, peer):
                with tempfile.TemporaryDirectory(dir=self.stage.scratch) as folder:
                    self.time(name, peer, Path(folder))


def run(stage: Stage) -> None:
    speed = Speed(stage)
    stage.notes.append(
        f"MFU is of {speed.peak} TFLOP/s for each GPU."
        if speed.peak
        else "The peak TFLOP/s of this device is unknown, so there is no MFU."
    )
    try:
        speed.run_drover()
        for peer in stage.options.peers:
            speed.run_peer(peer)
    finally:
        speed.worker.stop()
    if speed.left_out:
        names = " ".join(dict.fromkeys(speed.left_out))
        stage.notes.append(f"The time ran out. For the rest: `run.sh speed OTHER_FOLDER --only {names}`")
    if not speed.runs:
        stage.record("some workload ran", "failed")
