"""A remedy, when followed, works."""

import json
import re

import pytest
from parity import FRESH_LORA
from tiny_models import write_model


@pytest.mark.parametrize(
    ("flag", "value", "path"),
    [
        ("--lr", 0.25, ["learning_rate"]),
        ("--max-seq-length", 77, ["sequence_len"]),
        ("--per_device_train_batch_size", 3, ["micro_batch_size"]),
        ("--lr-scheduler-type", "linear", ["lr_scheduler"]),
        ("--pref-beta", 0.5, ["trl", "beta"]),
        ("--dataset-name", "rows.jsonl", ["datasets", 0, "path"]),
        ("--eos-token", "<end>", ["special_tokens", "eos_token"]),
    ],
)
def test_the_suggested_flag_sets_what_was_meant(job, flag, value, path):
    refusal = job.run("config", flag, value, rl="dpo", code=2).stderr
    meant = re.search(r"Did you mean `-*(.*)`\?", refusal)[1]
    setting = json.loads(job.run("config", "--json", f"--{meant}", value, rl="dpo").stdout)
    for step in path:
        setting = setting[step]
    assert setting == value and "indent" not in refusal


def test_the_flag_suggested_for_resume_resumes(job):
    write_model(job.model, "llama")
    output = job.train(save_steps=1).output
    meant = re.search(r"Did you mean `(.*)`\?", job.train("--resume", code=2).stderr)[1]
    assert "Resuming from" in job.train(f"--{meant}", max_steps=2, output_dir=output).stderr


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["sft", "run.yaml"], "Did you mean `train`?"),
        (["chat", "run.yaml"], "Did you mean `generate`?"),
        (["merge", "run.yaml"], "Did you mean `merge-lora`?"),
        (["run.yaml"], "as in `drover train run.yaml`"),
        (["serve", "run.yaml"], "is not a verb. `drover --help` lists them all"),
        (["train", "run.yaml", "--overwrit"], "Did you mean `--overwrite`?"),
        (["train", "run.yaml", "--num-processes=2"], "Did you mean `--nproc`?"),
        (["train", "--config", "run.yaml"], "Write `drover train FILE`"),
        (["generate", "run.yaml", "--max-tokens", "9"], "Did you mean `--max-new-tokens`?"),
        (["generate", "run.yaml", "--repetition-penalty", "2"], "set how tokens are drawn"),
    ],
)
def test_a_mistaken_verb_or_flag_is_named(drover, words, advice):
    assert advice in drover(*words, code=2).stderr


def test_another_familys_layer_is_answered_with_this_ones(job):
    write_model(job.model, "llama")
    lora = FRESH_LORA | {"lora_target_linear": None}
    assert "Did you mean `gate_proj`?" in job.refusal(**lora, lora_target_modules=["gate_prj"])
    for target in ("query_key_value", "c_proj"):
        choices = re.findall(r"`(\w+)`", job.refusal(**lora, lora_target_modules=[target]).split("Choose among")[1])
        assert {"q_proj", "down_proj"} < set(choices)
    job.train(**lora, lora_target_modules=choices)
