"""A run's `output_dir` in place of a config or a model means the run's result."""

import json
import shutil

import pytest
import torch
from alignment import REWARDS, THREE_STEPS, labelled, pairs, prompts, write_policy
from parity import FRESH_LORA, SAMPLES, Run, assert_equal, assert_identical, assert_identical_runs, from_adapter
from tiny_models import load_model, read_tensors, write_adapter, write_model

KINDS = pytest.mark.parametrize("kind", [{}, FRESH_LORA], ids=["full", "lora"])


def evaluate(drover, *words):
    result = drover("evaluate", *words, "--json")
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize(
    "kind", [{}, FRESH_LORA, {"reinit_weights": True}, FRESH_LORA | {"tokens": ["<new>"]}], ids=str
)
def test_evaluate_gives_the_runs_last_loss(job, drover, kind):
    write_policy(job.model)
    data = job.dataset([{"text": "a red fox"}, {"text": "to be"}])
    run = job.train(**THREE_STEPS | kind, datasets=data, test_datasets=data, eval_on_start=True)
    fields, log = evaluate(drover, run.output)
    assert fields["eval_loss"] == pytest.approx(run.column("eval_loss")[-1], rel=1e-5)
    assert fields["eval_loss"] < run.column("eval_loss")[0]
    used = f"the adapter {run.output} on the base model {job.model}" if "adapter" in kind else f"the model {run.output}"
    assert f"Evaluating {used}\n" in log
    assert f"Generating with {used}\n" in drover("generate", run.output, "--prompt", "a", "--max-new-tokens", 1).stderr


@pytest.mark.parametrize(
    ("records", "objective"),
    [
        (pairs, {"reward_model": True} | FRESH_LORA),
        (labelled, {"rl": "kto", "tokens": ["<new>"]}),
        (prompts, {"rl": "ppo", "trl": {"rewards": REWARDS, "max_completion_length": 4}}),
    ],
    ids=["reward model", "kto", "ppo"],
)
def test_evaluate_takes_a_run_of_any_objective(job, drover, records, objective):
    write_policy(job.model)
    data = job.dataset(records(6))
    run = job.train(**THREE_STEPS | objective, datasets=data, test_datasets=data)
    assert evaluate(drover, run.output)[0]["eval_loss"] == pytest.approx(run.column("eval_loss")[-1], rel=1e-4)


@pytest.mark.parametrize("start", ["full", "new adapter", "adapter"])
def test_a_result_of_dpo_is_compared_with_its_runs_start(job, drover, start):
    write_policy(job.model)
    adapter = write_adapter(job.folder / "start", job.model) if start == "adapter" else None
    data = job.dataset(pairs(6))
    settings = THREE_STEPS | (FRESH_LORA if start == "new adapter" else from_adapter(adapter))
    settings |= {"rl": "dpo", "datasets": data, "test_datasets": data}
    run = job.train(**settings)
    fields, log = evaluate(drover, run.output)
    for name in ("eval_loss", "eval_margin"):
        assert fields[name] == pytest.approx(run.column(name)[-1], rel=1e-4)
    reference = f"the adapter {adapter} on the base model" if adapter else "the model"
    assert f"The reference is {reference} {job.model}\n" in log and fields["eval_margin"] > 0
    before = job.run("evaluate", **settings, output_dir=run.output).stderr
    assert f"before training. For the trained one, give {run.output} in place of" in before


@KINDS
def test_training_a_run_starts_from_its_result(job, drover, kind):
    write_model(job.model, "llama")
    first = job.train(**THREE_STEPS | kind).output
    start = from_adapter(first) if kind else {"base_model": first}
    assert "Add --output-dir" in drover("train", first, "--overwrite", code=2).stderr
    drover("train", first, "--output-dir", "second")
    assert_identical_runs(Run(job.folder / "second"), job.train(**THREE_STEPS | kind | start))

    settings = json.loads(drover("config", first, "--json", "--seed", 7).stdout)
    assert (settings["lora_model_dir" if kind else "base_model"], settings["seed"]) == (str(first), 7)
    assert json.loads(drover("plan", first, "--json").stdout)["steps"] == 3
    drover("preprocess", first, "--dump", "samples.jsonl")
    assert len((job.folder / "samples.jsonl").read_text().splitlines()) == len(SAMPLES)


def test_a_further_run_takes_over_no_repository_and_no_chart(job, drover):
    write_model(job.model, "llama")
    output = job.train().output
    with (output / "drover.yaml").open("a") as file:
        file.write("hub_model_id: owner/first\nwandb_project: charts\nwandb_run_id: first\n")
    settings = json.loads(drover("config", output, "--json").stdout)
    assert settings["wandb_project"] == "charts" and not {"hub_model_id", "wandb_run_id"} & settings.keys()


@KINDS
def test_a_run_is_found_from_another_working_folder(job, drover, kind):
    write_model(job.model, "llama")
    data = [{"path": job.dataset(SAMPLES)[0]["path"].name}]
    job.train(**THREE_STEPS | kind, base_model="model", datasets=data, test_datasets=data, output_dir="runs/first")
    drover.folder = job.folder / "runs"
    (drover.folder / data[0]["path"]).write_text('{"input_ids": [1, 2]}\n')
    expected = Run(job.folder / "runs/first").column("eval_loss")[-1]
    assert evaluate(drover, "first/")[0]["eval_loss"] == pytest.approx(expected, rel=1e-5)
    assert evaluate(drover, "first", "--test-datasets.0.path", data[0]["path"])[0]["eval_tokens"] == 1


def test_a_run_of_two_ranks_prints_one_object_and_is_evaluated_on_one_or_two(job, drover):
    write_model(job.model, "llama")
    settings = THREE_STEPS | {"test_datasets": job.dataset(SAMPLES[:2]), "tensor_parallel_size": 2, "threads": 1}
    outcome = json.loads(job.run("train", "--json", "--nproc", 2, **settings, output_dir="out").stdout)
    for ranks in (1, 2):
        assert evaluate(drover, "out", "--nproc", ranks)[0]["eval_loss"] == pytest.approx(
            outcome["eval_loss"], rel=1e-5
        )


def test_train_prints_its_last_metrics_also_after_a_resume(job, drover):
    write_model(job.model, "llama")
    settings = THREE_STEPS | {"test_datasets": job.dataset(SAMPLES[:2]), "logging_steps": 2, "save_steps": 3}
    outcome = json.loads(job.run("train", "--json", **settings, output_dir="out").stdout)
    training, evaluation = (Run(job.folder / "out").metrics(field)[-1] for field in ("loss", "eval_loss"))
    assert outcome == {"output_dir": "out", "last_step": 3, "eval_step": 3} | training | evaluation
    assert json.loads(drover("train", "out", "--json", "--auto-resume-from-checkpoints").stdout) == outcome
    assert job.run("train", output_dir="quiet").stdout == ""


def test_merge_lora_takes_a_run(job, drover):
    write_model(job.model, "llama")
    output = job.train(**THREE_STEPS | from_adapter(write_adapter(job.folder / "start", job.model))).output
    moved = output.rename(job.folder / "moved")
    assert f"Merged the adapter moved into {job.model}" in drover("merge-lora", "moved").stderr
    expected = load_model(job.model, moved).merge_and_unload().state_dict()
    assert_equal(load_model(moved / "merged").state_dict(), expected, 1e-6)
    assert "it is a whole model" in drover("merge-lora", job.train().output, code=2).stderr


@KINDS
def test_export_takes_a_run(job, drover, kind):
    write_policy(job.model)
    output = job.train(**THREE_STEPS | kind, datasets=job.dataset([{"text": "a fox"}]), save_steps=2).output
    log = drover("export", output, "copy").stderr
    assert f"Exporting the {'adapter' if kind else 'model'} {output}," in log and f" {job.model}\n" in log
    records = {"drover.yaml", "metrics.jsonl", "summary.json", "report.html"}
    expected = {
        file.name: file.read_bytes() for file in output.glob("[!.]*") if file.is_file() and file.name not in records
    }
    assert {file.name: file.read_bytes() for file in (job.folder / "copy").iterdir()} == expected
    drover("export", output, "half", "--save-dtype", "bf16")
    halved = {name: tensor.to(torch.bfloat16) for name, tensor in read_tensors(output).items()}
    assert_identical(read_tensors(job.folder / "half"), halved)
    assert "is the run's own" in drover("export", output, output, "--overwrite", code=2).stderr


def refusals(drover, folder):
    commands = [["evaluate"], ["generate", "--prompt", "a"], ["merge-lora"], ["config"], ["export", "copy"]]
    return [drover(verb, folder, *words, code=2).stderr for verb, *words in commands]


def test_a_folder_with_an_adapter_and_a_model_is_named(job, drover):
    write_model(job.model, "llama")
    output = job.train(**FRESH_LORA).output
    shutil.copytree(job.model, output, dirs_exist_ok=True)
    for refusal in refusals(drover, output):
        assert f"{output}: holds both an adapter and a whole model" in refusal


@pytest.mark.parametrize("earlier", [False, True], ids=["alone", "over an earlier run"])
def test_a_run_that_has_not_ended_is_named_and_can_be_finished(job, drover, earlier):
    write_model(job.model, "llama")
    settings = THREE_STEPS | FRESH_LORA
    output = job.train(**settings).output if earlier else job.folder / "out"
    watchdog = {"loss_watchdog_threshold": 0.01, "loss_watchdog_patience": 2}
    job.train("--overwrite", **settings | watchdog, output_dir=output, code=1)
    for refusal in refusals(drover, output):
        assert "a run that has not ended" in refusal and f"Its newest checkpoint is {output}/checkpoint-2" in refusal
        assert ("an earlier one" in refusal) == earlier
    assert "checkpoint-2 on the base" in evaluate(drover, output, "--lora-model-dir", output / "checkpoint-2")[1]
    drover(*refusal.split("`")[1].split()[1:])
    assert_identical_runs(Run(output), job.train(**settings))


def test_a_folder_that_is_no_run_is_named_with_the_choices(job, drover):
    write_model(job.model, "llama")
    for name in ("a", "b"):
        job.train(output_dir=f"runs/{name}")
    for verb in ("evaluate", "generate"):
        assert "Name one of them: runs/a, runs/b." in drover(verb, "runs", code=2).stderr
    assert "add --base-model model" in drover("evaluate", "model", code=2).stderr
    assert "Evaluating the model model\n" in evaluate(drover, "runs/a", "--base-model", "model")[1]
