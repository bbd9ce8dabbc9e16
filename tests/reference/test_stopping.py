"""Runs that are killed, signalled or out of disk, and those that end early or go wrong."""

import itertools
import os
import random
import re
import resource
import shutil
import signal
import time

import pytest
import torch
from checkpoints import assert_whole
from conftest import wait_for
from parity import SAMPLES, TEN_ADAMW_STEPS, Run, assert_identical, assert_identical_runs
from safetensors.torch import load_file
from tiny_models import DROPOUTS, edit_tensors, random_samples, read_tensors, write_model

RESUMING = TEN_ADAMW_STEPS | {"curriculum_sampling": False, "auto_resume_from_checkpoints": True, "threads": 1}
ENDLESS = RESUMING | {"max_steps": 10**9, "lr_scheduler": "constant"}


@pytest.fixture(autouse=True)
def model_with_dropout(job):
    write_model(job.model, "gpt2", **DROPOUTS["gpt2"])


def with_fault(drover, config, output, fault, code):
    preload = {"LD_PRELOAD": str(drover.programs / "libfaults.so"), "FAULT": fault}
    return drover("train", config, "--output-dir", output, env=preload, code=code)


def test_a_run_killed_at_50_random_moments_ends_as_an_unbroken_one(job, drover):
    settings = RESUMING | {"max_steps": 150, "save_steps": 4, "save_total_limit": 1, "val_set_size": 3, "eval_steps": 3}
    unbroken = job.train(**settings)
    config = job.config(**settings)
    moments = random.Random(50)
    kills = 0
    while kills < 50:
        run = Run(job.new_path("out"))
        for _ in range(50 - kills):
            process = drover.start("train", config, "--output-dir", run.output)
            wait_for(process, "Model:")
            time.sleep(moments.uniform(0, 0.06))
            process.kill()
            if process.wait() != -signal.SIGKILL:
                break
            kills += 1
        drover("train", config, "--output-dir", run.output)
        assert_identical_runs(run, unbroken)
        assert sorted(os.listdir(run.output)) == sorted(os.listdir(unbroken.output))


@pytest.fixture
def saving(job, drover):
    """A run saved at step 1, a config that goes on to step 2, the run that it gives, and the calls that made it."""
    settings = RESUMING | {"lr_scheduler": "constant", "save_steps": 1, "save_total_limit": 1}
    start = job.train(**settings | {"max_steps": 1}).output
    config = job.config(**settings | {"max_steps": 2})
    unbroken = Run(shutil.copytree(start, job.new_path("unbroken")))
    calls = re.findall(r"call \d+: (\w+)", with_fault(drover, config, unbroken.output, "", 0).stderr)
    assert {"pwrite", "fsync", "rename", "unlinkat"} == set(calls)
    return start, config, unbroken, calls


def test_a_run_killed_at_each_phase_of_a_save_resumes_after_its_folder_moved(job, drover, saving):
    start, config, unbroken, calls = saving
    for call in range(1, len(calls) + 1):
        killed = Run(shutil.copytree(start, job.new_path("killed")))
        with_fault(drover, config, killed.output, f"{call} {signal.SIGKILL:d}", -signal.SIGKILL)
        assert killed.checkpoints()
        for step in killed.checkpoints():
            assert_whole(killed.output / f"checkpoint-{step}")
        moved = Run(killed.output.rename(job.new_path("moved")))
        drover("train", config, "--output-dir", moved.output)
        assert_identical_runs(moved, unbroken)
        assert sorted(os.listdir(moved.output)) == sorted(os.listdir(unbroken.output))


def test_each_write_that_fails_loses_nothing_and_names_the_cause(job, drover, saving):
    start, config, unbroken, calls = saving
    for call in (number for number, name in enumerate(calls, 1) if name != "unlinkat"):
        failed = Run(shutil.copytree(start, job.new_path("failed")))
        result = with_fault(drover, config, failed.output, f"{call} full", None)
        assert "No space left on device" in result.stderr
        # The report comes after the export, and `drover report` makes it again.
        lacks_only_report = "Saved the model" in result.stderr and "there is no report" in result.stderr
        assert result.returncode == (0 if lacks_only_report else 1), result.stderr
        assert_whole(failed.output / f"checkpoint-{failed.checkpoints()[-1]}")
        assert not list(failed.output.glob(".checkpoint-*.partial"))


@pytest.mark.parametrize("flags", [[], ["--offload-optimizer"]], ids=["checkpoint", "offload"])
def test_a_file_that_cannot_grow_fails_the_run_and_loses_nothing(drover, saving, flags):
    start, config, unbroken, _ = saving
    limit = (200_000,) * 2
    command = ["train", config, "--output-dir", start, *flags]
    failure = drover(*command, code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert "File too large" in failure.stderr and Run(start).checkpoints() == [1]
    drover(*command)
    assert_identical_runs(Run(start), unbroken)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1], ids=lambda stop: stop.name)
def test_a_signal_finishes_the_step_and_saves(job, drover, stop):
    run = Run(job.new_path("out"))
    process = drover.start("train", job.config(**ENDLESS, output_dir=run.output, save_strategy="no"))
    wait_for(process, "Training 3/")
    process.stderr.close()  # As when Ctrl-C also ends a `tee`.
    process.send_signal(stop)
    assert process.wait() == 128 + stop
    assert run.checkpoints() == run.column("step")[-1:]
    settings = ENDLESS | {"max_steps": run.checkpoints()[0] + 2}
    assert_identical_runs(job.train(**settings, output_dir=run.output), job.train(**settings))


def test_a_second_interrupt_exits_at_once_and_harms_nothing(job, drover, saving):
    start, config, unbroken, calls = saving
    in_the_save = calls.index("pwrite") + 2
    once, twice = (Run(shutil.copytree(start, job.new_path("copy"))) for _ in range(2))
    with_fault(drover, config, once.output, f"{in_the_save} 15 15 2", 143)
    with_fault(drover, config, twice.output, f"{in_the_save} 2 2", 130)
    assert (once.checkpoints(), twice.checkpoints()) == ([2], [1])
    drover("train", config, "--output-dir", twice.output)
    assert_identical_runs(twice, unbroken)


def test_an_evaluation_that_a_signal_cuts_short_is_made_after_the_resume(job, drover):
    settings = RESUMING | {"max_steps": 2, "val_set_size": 3, "eval_on_start": True}
    run = Run(job.new_path("out"))
    job.train(**settings)  # Fills the data cache, whose write would count as a call.
    with_fault(drover, job.config(**settings), run.output, "1 15", 143)
    assert run.checkpoints() == [0] and not run.metrics("step")
    assert_identical_runs(job.train(**settings, output_dir=run.output), job.train(**settings))


def test_training_time_ends_the_run_with_a_checkpoint_and_an_export(job):
    settings = ENDLESS | {"max_steps": 3, "val_set_size": 3, "eval_steps": 2, "logging_steps": 2}
    run = job.train(**settings, training_time="1ms")
    assert run.checkpoints() == [1] and run.column("step") == [1, 1] and "`training_time` is over" in run.stderr
    assert_identical(read_tensors(run.output), load_file(run.output / "checkpoint-1/model.safetensors"))
    resumed = job.train(**settings, training_time="1h", output_dir=run.output)
    assert_identical(read_tensors(resumed.output), read_tensors(job.train(**settings).output))


def test_a_second_job_is_refused_and_a_dead_jobs_lock_is_no_obstacle(job, drover):
    output = job.new_path("out")
    process = drover.start("train", job.config(**ENDLESS, output_dir=output))
    wait_for(process, "Training 1/")
    for flags in ([], ["--overwrite"]):
        refusal = job.train(*flags, code=2, **RESUMING, output_dir=output)
        assert f"in use by another job (process {process.pid} on" in refusal.stderr
    process.kill()
    process.wait()
    assert (output / ".lock").exists()
    job.train(**RESUMING, output_dir=output)
    assert not (output / ".lock").exists()


@pytest.mark.parametrize("poisoned", ["loss", "gradient"])
def test_a_step_that_is_not_finite_never_reaches_the_weights(job, poisoned):
    write_model(job.model, "qwen2")
    tensors = read_tensors(job.model)
    tensors["model.embed_tokens.weight"][66] = torch.nan
    edit_tensors(job.model, tensors)
    # A last token predicts nothing and no other sees it, so the loss stays finite.
    bad_ids = [1, 66, 3] if poisoned == "loss" else [1] * 300 + [66]
    rows = [{"input_ids": ids} for ids in ([1, 2, 3], [4, 5], bad_ids)]
    settings = TEN_ADAMW_STEPS | {"datasets": job.dataset(rows), "micro_batch_size": 1, "lr_scheduler": "constant"}
    settings |= {"sequence_len": 512, "save_first_step": True, "save_total_limit": 1}
    run = job.train(code=1, **settings)
    assert "Step 3 is not finite" in run.stderr and run.checkpoints() == [1, 2] and run.column("step") == [1, 2]
    expected = job.train(**settings | {"max_steps": 2, "save_steps": 2}).output
    for name in ("model.safetensors", "optimizer.safetensors"):
        assert (run.output / "checkpoint-2" / name).read_bytes() == (expected / "checkpoint-2" / name).read_bytes()


def test_the_watchdog_counts_high_losses_in_a_row_also_across_a_resume(job):
    settings = RESUMING | {"max_steps": 30, "learning_rate": 0}
    losses = job.train(**settings).column("loss")
    threshold = sorted(losses)[len(losses) // 3]
    high = "".join("x" if loss > threshold else "." for loss in losses)
    alarm = high.index("xxx") + 3
    settings |= {"loss_watchdog_threshold": threshold, "save_steps": alarm - 1}
    run = job.train(code=1, **settings)
    assert "`loss_watchdog_threshold`" in run.stderr and run.checkpoints() == [alarm - 1, alarm]
    resumed = job.train(code=1, **settings, resume_from_checkpoint=run.output / f"checkpoint-{alarm - 1}")
    assert resumed.checkpoints() == [alarm]


@pytest.fixture
def overfitting(job):
    """Settings whose evaluation loss falls and then rises, and that loss after each step."""
    held_out = random_samples(rows=9)[len(SAMPLES) :]
    settings = ENDLESS | {
        "max_steps": 60,
        "learning_rate": 0.02,
        "test_datasets": job.dataset(held_out),
        "eval_steps": 1,
    }
    return settings, job.train(**settings).column("eval_loss")


def test_the_target_loss_ends_the_run_as_its_last_step_would(job, overfitting):
    settings, losses = overfitting
    step = 1 + losses.index(min(losses[:4]))
    assert_identical_runs(
        job.train(**settings, target_eval_loss=losses[step - 1]), job.train(**settings | {"max_steps": step})
    )


def test_early_stopping_survives_a_resume_and_can_export_the_best(job, overfitting):
    settings, losses = overfitting
    lowest = list(itertools.accumulate(losses, min))
    best = next(step for step in range(1, 57) if lowest[step - 1] == lowest[step + 2])
    settings["early_stopping_patience"] = 3
    run = job.train(**settings, save_steps=1)
    assert run.column("step")[-1] == best + 3 and f"lowest at step {best}" in run.stderr
    almost = run.output / f"checkpoint-{best + 2}"
    assert_identical_runs(job.train(**settings, resume_from_checkpoint=almost), run)
    for saving, kept in [
        ({"auto_resume_from_checkpoints": False}, [best]),
        ({"save_steps": 1, "save_total_limit": 1}, [best, best + 3]),
    ]:
        chosen = job.train(**settings | saving, load_best_model_at_end=True)
        assert chosen.checkpoints() == kept
        assert_identical(read_tensors(chosen.output), load_file(run.output / f"checkpoint-{best}/model.safetensors"))


@pytest.mark.parametrize("offloaded", [False, True], ids=["resident", "offloaded"])
def test_memory_and_open_files_stay_flat_over_2000_steps_and_50_saves(job, drover, offloaded):
    settings = RESUMING | {
        "max_steps": 2000,
        "save_steps": 40,
        "save_total_limit": 2,
        "val_set_size": 3,
        "eval_steps": 40,
    }
    settings |= dict.fromkeys(("offload_params", "offload_optimizer", "activation_offloading"), offloaded)
    run = Run(job.new_path("out"))
    # One file more with each save, or with each step, would pass this limit.
    result = drover(
        "train",
        job.config(**settings, output_dir=run.output),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)),
    )
    assert result.stderr.count(f"Saved {run.output}/checkpoint-") == 50
    peaks = run.column("peak_memory_bytes")
    assert len(peaks) == 2000 and peaks[-1] - peaks[400] < 2**21
    # Token counts vary from step to step, and what is kept for each shape of product must be in the plan too.
    assert peaks[-1] <= job.plan(**settings)["peak_memory_bytes"]


def test_launching_a_finished_run_again_leaves_its_result(job):
    settings = RESUMING | {"max_steps": 3}
    run = job.train(**settings, training_time="1ms")
    job.train(**settings, output_dir=run.output)
    assert_identical_runs(job.train(**settings, training_time="1ms", output_dir=run.output), job.train(**settings))


def test_after_a_rollback_automatic_resume_follows_the_new_branch(job):
    settings = RESUMING | {"save_steps": 3, "lr_scheduler": "constant"}
    run = job.train(**settings)
    calmer = settings | {"learning_rate": 1e-5}
    start = {"resume_from_checkpoint": run.output / "checkpoint-3"}
    expected = job.train(**calmer | start)
    job.train(**calmer | start, training_time="1ms", output_dir=run.output)
    resumed = job.train(**calmer, output_dir=run.output)
    assert "after step 4" in resumed.stderr
    assert_identical_runs(resumed, expected)
    assert not list(run.output.glob(".*"))


def test_the_best_step_is_found_after_a_resume_here_or_elsewhere(job, overfitting):
    settings, losses = overfitting
    best = 1 + losses.index(min(losses))
    settings |= {"load_best_model_at_end": True, "max_steps": best + 3, "save_strategy": "no"}
    run = job.train(**settings | {"max_steps": best - 1})
    assert job.train(**settings, output_dir=run.output).checkpoints() == [best]
    later = job.train(**settings | {"save_strategy": "steps", "save_steps": best + 1}).output / f"checkpoint-{best + 1}"
    assert_identical(read_tensors(job.train(**settings, resume_from_checkpoint=later).output), read_tensors(run.output))
