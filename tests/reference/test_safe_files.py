"""Saves from several hosts, long runs' records, and files that change under a run."""

import collections
import json
import os
import shutil
import signal
import time

import layouts
import pytest
from checkpoints import assert_whole
from conftest import wait_for
from parity import FRESH_LORA, SAMPLES, TEN_ADAMW_STEPS, Run
from tiny_models import load_model, read_json, write_model

PAGE = 4096
TWO_RANKS = TEN_ADAMW_STEPS | {"max_steps": 3, "save_steps": 3, "micro_batch_size": 3, "output_dir": "out"}


def traced(job, layout, code=0, **variables):
    write_model(job.model, "llama")
    variables |= {
        "LD_PRELOAD": str(job.drover.programs / "libwrite_trace.so"),
        "WRITE_TRACE": str(job.folder / "trace"),
    }
    return job.drover("train", job.config(**TWO_RANKS), *layouts.flags(layout), env=variables, code=code)


@pytest.mark.parametrize("layout", ["shard2", "tensor2", "pipeline2"])
def test_no_page_is_written_by_two_ranks_without_a_lock(job, layout):
    traced(job, layout)
    writers, unlocked = collections.defaultdict(set), set()
    for line in (job.folder / "trace").read_text().splitlines():
        *numbers, path = line.split(maxsplit=5)
        process, first, end, locked_first, locked_end = map(int, numbers)
        for page in range(first // PAGE, (end - 1) // PAGE + 1):
            writers[path, page].add(process)
            if not locked_first <= page * PAGE < (page + 1) * PAGE <= locked_end:
                unlocked.add((path, page))
    shared = {page for page, processes in writers.items() if len(processes) > 1}
    assert len({path for path, _ in shared}) == 3  # The weights, the optimizer's state and the export.
    assert not shared & unlocked


def test_a_lost_write_gets_no_checksum(job):
    assert "does not hold what this rank wrote" in traced(job, "shard2", code=1, LOSE_WRITES="1").stderr
    assert not list((job.folder / "out").glob("checkpoint-*"))


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_checkpoints_do_not_grow_with_the_metrics_and_a_resume_has_them_all(job):
    write_model(job.model, "llama")
    settings = FRESH_LORA | {"max_steps": 400, "save_steps": 100, "learning_rate": 1e-3}
    run = job.train(**settings)
    whole = (run.output / "metrics.jsonl").read_text().splitlines()
    sizes = [size_of(run.output / f"checkpoint-{step}") for step in run.checkpoints()]
    assert max(sizes) - min(sizes) < 1000
    assert max(sizes) <= job.plan(**settings)["checkpoint_bytes"]
    start = run.output / "checkpoint-300"
    assert_whole(start)
    assert read_json(start / "manifest.json")["version"] == 2

    for output in (job.folder / "elsewhere", run.output):
        resumed = job.train(**settings, resume_from_checkpoint=start, output_dir=output)
        assert (output / "metrics.jsonl").read_text().splitlines()[:300] == whole[:300]
        assert resumed.column("loss") == [json.loads(line)["loss"] for line in whole]

    moved = job.train(**settings, resume_from_checkpoint=shutil.copytree(start, job.folder / "moved"))
    steps = moved.column("step")
    assert "starts with the last lines" in moved.stderr and steps == list(range(steps[0], 401)) and steps[0] < 290


def heed_ctrl_c():
    """A shell's background job inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start_tokenizing(data):
    """A `preprocess` that has begun to write its cache entry, and stands still."""
    data.run([data.file([{"text": "one"}])])
    data.file([{"text": "one two three " * 200}] * 6000)
    process = data.drover.start("preprocess", "run.yaml", "--threads", 1, preexec_fn=heed_ctrl_c)
    while not list(data.folder.rglob("*.partial")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    process.send_signal(signal.SIGSTOP)
    return process


def test_a_file_that_is_saved_while_it_is_tokenized_is_not_cached(data):
    process = start_tokenizing(data)
    data.file([{"text": "six two three " * 200}] * 6000)
    process.send_signal(signal.SIGCONT)
    assert "data.jsonl: changed while it was being read" in process.stderr.read() and process.wait() == 2
    assert len(list((data.folder / "cache/drover/prepared").iterdir())) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_preprocess_leaves_no_partial_file(data, stop):
    process = start_tokenizing(data)
    process.send_signal(stop)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == -stop and not list(data.folder.rglob("*.partial"))


def start_training(job, **settings):
    write_model(job.model, "llama")
    process = job.drover.start(
        "train", job.config(max_steps=10**5, save_steps=5, save_total_limit=1, output_dir="out", **settings)
    )
    wait_for(process, "checkpoint-5")
    return process


def test_a_stream_whose_file_is_saved_again_stops(job):
    dataset = job.dataset(SAMPLES)
    process = start_training(job, datasets=dataset, streaming=True, streaming_multipack_buffer_size=6)
    os.replace(job.dataset(SAMPLES[::-1])[0]["path"], dataset[0]["path"])
    assert "changed while it was being read" in process.stderr.read() and process.wait() == 2


def test_a_cache_entry_that_is_cut_short_ends_the_run_with_a_message(job):
    process = start_training(job)
    (entry,) = (job.folder / "cache/drover/prepared").iterdir()
    os.truncate(entry, entry.stat().st_size // 2)
    assert "was cut short" in process.stderr.read() and process.wait() == 1


def test_a_working_folder_need_not_be_utf8(job, monkeypatch):
    folder = job.folder / os.fsdecode(b"caf\xe9")
    shutil.copytree(write_model(job.model, "llama"), folder / "base")
    job.drover.folder = folder
    settings = FRESH_LORA | {"base_model": "base", "output_dir": "out", "save_steps": 1}
    for verb in ("train", "merge-lora"):
        assert job.drover.start(verb, job.config(**settings), errors="replace").wait() == 0
    monkeypatch.chdir(folder)
    assert read_json(folder / "out/adapter_config.json")["base_model_name_or_path"] == "base"
    assert Run(folder / "out").checkpoints() == [1] and load_model("out/merged")
