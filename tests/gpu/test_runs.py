"""Whole runs: updates and a resume, a rollout, generation, and learning from real text."""

import re

import pytest
import torch
from alignment import REWARDS, completions, prompts, training_of
from conftest import MODE, ROOT
from parity import (
    GRADIENT_STEP,
    TEN_ADAMW_STEPS,
    differences,
    greedy_flags,
    greedy_text,
    reference_evaluation,
    reference_training,
)
from sized import DEVICE, SAMPLES, SETTINGS, TOLERANCES, assert_close, assert_fast_kernels, write_sized_model
from tiny_models import END_OF_TEXT_ID, END_OF_TURN_ID, TOKENIZER_SIZE, load_model, trainable, write_tokenizer
from transformers import AutoTokenizer

FOUR_STEPS = TEN_ADAMW_STEPS | {"max_steps": 4, "learning_rate": 1e-4, "warmup_steps": 0}


def test_adamw(job, record_property):
    write_sized_model(job.model, "qwen3")
    settings = FOUR_STEPS | {"learning_rate": 1e-3}
    run = job.train(**SETTINGS | settings, datasets=job.dataset(SAMPLES))
    expected = reference_training(load_model(job.model), SAMPLES, **settings)
    assert run.column("loss") == pytest.approx([step["loss"] for step in expected.steps], rel=TOLERANCES["fp32"])
    # The weights are rounded to fp32 at each step, which shows in changes this much smaller than they are.
    assert_close(training_of(run, job.model).changes, expected.changes, 1e-2, record_property)
    assert_fast_kernels(run, "fp32", ["adamw"])


@pytest.mark.parametrize(("precision", "optimizer"), [("fp32", "adamw"), ("bf16", "adamw"), ("bf16", "adamw_8bit")])
def test_resume(job, record_property, precision, optimizer):
    write_sized_model(job.model, "llama")
    settings = SETTINGS | FOUR_STEPS | {"bf16": precision == "bf16", "optimizer": optimizer, "save_steps": 2}
    settings |= {"datasets": job.dataset(SAMPLES), "profile_step": 4, "save_dtype": "float32"}
    whole = job.train(**settings)
    resumed = job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-2")
    # A GPU sums in no fixed order. A CPU repeats its bits.
    tolerance = {"fp32": 1e-3, "bf16": TOLERANCES["bf16"]}[precision] if MODE.on_gpu else 0
    assert resumed.column("loss") == pytest.approx(whole.column("loss"), rel=tolerance / 10, abs=0)
    assert_close(*(training_of(run, job.model).changes for run in (resumed, whole)), tolerance, record_property)
    assert_fast_kernels(resumed, precision, [optimizer])


def write_policy(folder):
    write_sized_model(folder, "qwen3", vocab_size=TOKENIZER_SIZE, eos_token_id=[END_OF_TEXT_ID, END_OF_TURN_ID])
    return write_tokenizer(folder)


def policy_gradient_loss(model, tokenizer, lines, group):
    """GRPO's first update, where every ratio is 1."""
    scores = [
        sum(rule.get("weight", 1) * bool(re.search(rule["regex"], it["completion"])) for rule in REWARDS)
        for it in lines
    ]
    rewards = torch.tensor(scores).view(-1, group)
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    loss = 0
    for line, advantage in zip(lines, advantages.flatten(), strict=True):
        prompt, reply = tokenizer(line["prompt"])["input_ids"], torch.tensor(line["completion_ids"])
        logits = model(input_ids=torch.tensor([prompt + line["completion_ids"]])).logits[0, len(prompt) - 1 : -1]
        loss += advantage * torch.nn.functional.cross_entropy(logits, reply, reduction="sum")
    return loss / sum(len(line["completion_ids"]) for line in lines)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_rollout(job, record_property, precision):
    tokenizer = write_policy(job.model)
    options = {"rewards": REWARDS, "num_generations": 4, "max_completion_length": 24, "log_completions": True}
    run = job.train(
        **GRADIENT_STEP | {"device": DEVICE, "profile_step": 1, "bf16": precision == "bf16", "save_dtype": "float32"},
        **{"rl": "grpo", "trl": options, "datasets": job.dataset(prompts(4)), "micro_batch_size": 16},
    )
    model = load_model(job.model)
    policy_gradient_loss(model, tokenizer, completions(run), 4).backward()
    expected = {name: -GRADIENT_STEP["learning_rate"] * tensor.grad for name, tensor in trainable(model).items()}
    actual = differences(trainable(load_model(run.output)), trainable(model))
    assert_close(actual, expected, TOLERANCES[precision], record_property)
    assert_fast_kernels(run, precision, ["attend_to_cache", "attention_backward"])


def test_greedy_text(job, drover):
    tokenizer = write_policy(job.model)
    expected = greedy_text(load_model(job.model), tokenizer, "the quick fox", 24)
    assert drover("generate", job.model, *greedy_flags("the quick fox", 24), "--device", DEVICE).stdout == expected


def test_fine_tuning_on_the_manual(job, record_property):
    """A byte-level model learns most of Drover's manual, and an adapter then learns the page of config keys."""
    pages = {page.name: page.read_text(encoding="utf-8") for page in sorted((ROOT / "docs").glob("*.md"))}
    tokenizer = AutoTokenizer.from_pretrained(ROOT / "examples/tiny-model")

    def rows_of(text):
        ids = tokenizer(text)["input_ids"]
        return [{"input_ids": ids[at : at + 128], "labels": ids[at : at + 128]} for at in range(0, len(ids) - 128, 128)]

    keys = rows_of(pages.pop("config.md"))
    held_out = keys[::10]
    settings = {"device": DEVICE, "bf16": True, "sequence_len": 128, "curriculum_sampling": False, "optimizer": "adamw"}
    settings |= {"micro_batch_size": 16 if MODE.full_size else 4, "max_steps": 400 if MODE.full_size else 60}
    settings |= {"learning_rate": 2e-3, "warmup_steps": 10, "test_datasets": job.dataset(held_out)}
    settings |= {"eval_on_start": True, "eval_steps": 1000, "save_dtype": "float32"}
    manual = job.dataset(rows_of("\n".join(pages.values())))
    base = job.train(**settings, base_model=ROOT / "examples/tiny-model", reinit_weights=True, datasets=manual)
    lora = {"adapter": "lora", "lora_r": 16, "lora_alpha": 32, "lora_target_linear": True, "base_model": base.output}
    tuned = job.train(**settings | lora, datasets=job.dataset([row for row in keys if row not in held_out]))

    (untrained, pretrained), (_, fine_tuned) = base.column("eval_loss"), tuned.column("eval_loss")
    record_property("held-out loss", f"{untrained:.3f}, pretrained {pretrained:.3f}, fine-tuned {fine_tuned:.3f}")
    assert pretrained < 0.7 * untrained and fine_tuned < 0.95 * pretrained
    in_peft = reference_evaluation(load_model(base.output, tuned.output), held_out)["eval_loss"].expected
    assert fine_tuned == pytest.approx(in_peft, rel=5e-3)
