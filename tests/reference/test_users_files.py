"""A command takes the files that were meant, and leaves the others as they are."""

import os
import shutil

import pytest
from alignment import REWARDS, THREE_STEPS, pairs, prompts, write_policy, write_scorer
from checkpoints import contents_of
from conftest import wait_for
from parity import FRESH_LORA, TEN_ADAMW_STEPS, Run, assert_equal, assert_identical_runs, from_adapter
from tiny_models import edit_json, load_model, read_json, write_adapter, write_model


def assert_merged(job, output, adapter):
    expected = load_model(job.model, adapter).merge_and_unload().state_dict()
    assert_equal(load_model(output / "merged").state_dict(), expected, 1e-6)


def test_merge_lora_takes_the_trained_adapter_and_not_the_runs_start(job):
    write_policy(job.model)
    start = write_adapter(job.folder / "start", job.model)
    settings = THREE_STEPS | from_adapter(start) | {"rl": "dpo", "datasets": job.dataset(pairs(6)), "save_steps": 1}
    output = settings["output_dir"] = job.train(**settings).output
    assert f"Merged the adapter {output} into {job.model}" in job.run("merge-lora", **settings).stderr
    assert_merged(job, output, output)

    job.run("merge-lora", "--overwrite", "--lora-model-dir", start, **settings)
    assert_merged(job, output, start)
    job.run("merge-lora", "--overwrite", **settings | from_adapter(output / "checkpoint-1"))
    assert_merged(job, output, output / "checkpoint-1")

    (output / "adapter_config.json").unlink()  # As if the run had not ended.
    assert "Finish its run" in job.run("merge-lora", "--overwrite", code=2, **settings).stderr


@pytest.mark.parametrize("name", ["completions.jsonl", "metrics.jsonl", "summary.json"])
def test_a_run_never_replaces_its_data(job, name):
    write_model(job.model, "llama")
    output = job.train().output
    shutil.copy(job.dataset([{"input_ids": [3, 4, 5]}])[0]["path"], output / name)
    before = contents_of(output)
    for dataset in ({"path": output / name}, {"path": output, "data_files": name}):
        refusal = job.train("--overwrite", output_dir=output, datasets=[dataset], code=2).stderr
        assert f"holds {name}, which this run reads" in refusal and contents_of(output) == before


@pytest.mark.parametrize("name", ["completions.jsonl", "report.html", "summary.json"])
def test_a_run_replaces_no_record_that_it_did_not_write(job, name):
    write_model(job.model, "llama")
    (job.folder / name).write_text("mine")
    assert f"holds {name}, which no run of Drover wrote" in job.train("--overwrite", output_dir=".", code=2).stderr
    assert (job.folder / name).read_text() == "mine"


def test_a_run_replaces_neither_its_config_nor_its_reward_model(job, drover):
    scorer = write_scorer(job.folder / "scorer", job.model, write_policy(job.model))
    shutil.copy(job.config(output_dir="."), job.folder / "config.json")
    assert "holds config.json, which this run reads" in drover("train", "config.json", "--overwrite", code=2).stderr
    rollouts = {"rewards": [*REWARDS, {"model": scorer}], "num_generations": 2}
    settings = {"rl": "grpo", "trl": rollouts, "datasets": job.dataset(prompts(3)), "output_dir": scorer}
    assert "is a reward model's own" in job.train("--overwrite", **settings, code=2).stderr


def test_closed_standard_descriptors_change_no_bit(job, drover):
    write_model(job.model, "llama")
    settings = TEN_ADAMW_STEPS | {"offload_params": True, "offload_optimizer": True}
    drover("train", job.config(**settings, output_dir="out"), preexec_fn=lambda: os.closerange(0, 3))
    assert_identical_runs(Run(job.folder / "out"), job.train(**settings))


@pytest.mark.parametrize(
    "name",
    ["config.json", "drover.yaml", "metrics.jsonl", "vocab.json", "chat_template.jinja", "metrics.earlier.jsonl"],
)
def test_overwrite_is_not_for_a_users_file_with_a_name_of_a_runs(job, name):
    write_model(job.model, "llama")
    (job.folder / name).write_text("mine")
    assert f"holds {name}, which no run of Drover wrote" in job.train("--overwrite", output_dir=".", code=2).stderr
    (job.folder / name).rename(job.folder / "moved")
    job.train(output_dir=".")


@pytest.mark.parametrize("name", ["completions.jsonl", "merges.txt"])
def test_a_file_that_was_put_into_a_runs_folder_is_not_the_runs(job, name):
    write_model(job.model, "llama")
    output = job.train().output
    (output / name).write_text("mine")
    assert "which no run of Drover wrote" in job.train("--overwrite", output_dir=output, code=2).stderr
    assert (output / name).read_text() == "mine"


def test_a_run_of_an_earlier_release_can_be_replaced(job):
    write_model(job.model, "llama")
    output = job.train().output
    edit_json(output / "summary.json", written_files=None)
    job.train("--overwrite", output_dir=output, **FRESH_LORA)
    assert set(read_json(output / "summary.json")["written_files"]) == {file.name for file in output.iterdir()}
    assert not (output / "model.safetensors").exists()


def test_a_file_that_comes_in_the_exports_way_is_kept(job, drover):
    write_model(job.model, "llama")
    process = drover.start(
        "train", job.config(max_steps=10**6, save_steps=1, save_total_limit=1, training_time="3s", output_dir="out")
    )
    wait_for(process, "checkpoint-1")
    (job.folder / "out/config.json").write_text("mine")
    assert "config.json.kept" in process.stderr.read() and process.wait() == 0
    assert (job.folder / "out/config.json.kept").read_text() == "mine" and load_model(job.folder / "out")


def test_a_run_does_not_replace_the_adapter_that_it_starts_from(job):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama"))
    assert "`lora_model_dir`" in job.train("--overwrite", **from_adapter(adapter), output_dir=adapter, code=2).stderr


def test_overwrite_is_not_for_weights_that_no_run_wrote(job):
    write_model(job.model, "llama")
    before = contents_of(write_model(job.folder / "mine", "gpt2"))
    assert "which no run of Drover wrote" in job.train("--overwrite", output_dir="mine", code=2).stderr
    assert contents_of(job.folder / "mine") == before


def test_another_trainers_checkpoint_is_kept(job):
    write_model(job.model, "llama")
    before = contents_of(write_model(job.folder / "out/checkpoint-1", "gpt2"))
    assert "checkpoint-1.kept" in job.train("--overwrite", output_dir="out", save_steps=1).stderr
    assert contents_of(job.folder / "out/checkpoint-1.kept") == before


def test_merging_a_configs_start_is_said(job):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama"))
    assert "training would start from" in job.run("merge-lora", **from_adapter(adapter), output_dir="out").stderr
