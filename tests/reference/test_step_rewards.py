"""Process reward models against transformers' token classifiers."""

import random

import pytest
import torch
from alignment import words, write_policy
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    TEN_ADAMW_STEPS,
    Training,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    differences,
    padded,
    reference_training,
)
from peft import PeftModel
from tiny_models import NOT_TRAINED, read_tensors, trainable
from transformers import AutoModelForTokenClassification

TYPE = "stepwise_supervised"
STEPS = {"process_reward_model": True, "num_labels": 2, "sequence_len": 64}


def solutions(count):
    generator = random.Random(7)
    steps = [[words(generator)[:9] for _ in range(generator.randint(1, 3))] for _ in range(count)]
    return [
        {"prompt": words(generator), "completions": texts, "labels": [generator.random() < 0.5 for _ in texts]}
        for texts in steps
    ]


def encode(tokenizer, record, step_separator="\n", max_completion_length=None, train_on_last_step_only=False):
    ids, labels = [], []
    for text, label in zip(record["completions"], record["labels"], strict=True):
        if train_on_last_step_only:
            labels = [NOT_TRAINED] * len(labels)
        ids += tokenizer.encode(text) + tokenizer.encode(step_separator)
        labels += [NOT_TRAINED] * (len(ids) - len(labels) - 1) + [int(label)]
    prompt = tokenizer.encode(record["prompt"])
    kept = slice(max_completion_length)
    return {"input_ids": prompt + ids[kept], "labels": [NOT_TRAINED] * len(prompt) + labels[kept]}


def load_judge(folder, adapter=None, is_new=False):
    model, report = AutoModelForTokenClassification.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert is_new or not any(report.values()), report
    return PeftModel.from_pretrained(model, adapter).eval() if adapter else model


def judged(model, samples):
    ids, labels = padded(samples)
    output = model(input_ids=ids, labels=labels)
    return output.loss, (output.logits.argmax(-1) == labels)[labels != NOT_TRAINED].float().mean()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen2", {}),
        ("gpt2", {"step_separator": " x", "train_on_last_step_only": True}),
        ("llama", {"max_completion_length": 14}),
    ],
)
def test_the_gradient_equals_that_of_transformers(job, family, options):
    tokenizer = write_policy(job.folder / "base", family)
    model = load_judge(job.folder / "base", is_new=True)
    model.config.classifier_dropout = 0.0
    model.save_pretrained(job.model)
    tokenizer.save_pretrained(job.model)
    samples = [encode(tokenizer, record, **options) for record in solutions(6)]
    accuracy = judged(model, samples)[1].item()
    expected = reference_training(model, samples, own_loss=lambda *both: judged(*both)[0], **GRADIENT_STEP)

    data = job.dataset(solutions(6), type=TYPE, **options)
    run = job.train(**STEPS | GRADIENT_STEP, datasets=data, sample_packing=family == "llama")
    actual = Training(
        run.metrics("loss"), differences(*(trainable(load_judge(each)) for each in (run.output, job.model)))
    )
    assert_same_training(actual, expected)
    assert run.column("accuracy") == [pytest.approx(accuracy)]


@pytest.mark.parametrize("adapter", [{}, FRESH_LORA], ids=["full", "lora"])
def test_a_new_head_learns_resumes_and_loads_in_transformers(job, adapter):
    tokenizer = write_policy(job.model)
    data = {"datasets": job.dataset(solutions(6), type=TYPE)}
    settings = STEPS | TEN_ADAMW_STEPS | adapter | data | {"save_steps": 5}
    whole = job.train(**settings)
    assert whole.column("loss")[-1] < whole.column("loss")[0]
    assert_identical_runs(job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-5"), whole)

    model = load_judge(job.model, whole.output, is_new=True) if adapter else load_judge(whole.output)
    loss, accuracy = judged(model, [encode(tokenizer, record) for record in solutions(6)])
    result = {"lora_model_dir" if adapter else "base_model": whole.output}
    evaluation = job.evaluate(**STEPS | data | result)
    assert [evaluation["eval_loss"], evaluation["eval_accuracy"]] == pytest.approx(
        [loss.item(), accuracy.item()], rel=1e-4
    )
    assert "`process_reward_model: true` if it scores steps" in job.refusal(**result)


def test_the_heads_dropout_is_the_same_on_any_layout(job):
    write_policy(job.model)
    settings = STEPS | {"datasets": job.dataset(solutions(6), type=TYPE), "global_batch_size": 6, "threads": 1}
    start = read_tensors(job.train(**settings).output)
    alone = job.train(**settings | GRADIENT_STEP)
    undropped = job.train(**settings, overrides_of_model_config={"classifier_dropout": 0})
    assert alone.column("loss") != pytest.approx(undropped.column("loss"), rel=1e-4)
    for layout in ("shard2 tensor2", "context2 pipeline2"):
        run = job.train(*flags(layout), **settings | GRADIENT_STEP)
        assert_equal(*(differences(read_tensors(each.output), start) for each in (run, alone)), 1e-5)


@pytest.mark.parametrize(
    ("change", "words_of_error"),
    [
        ({"labels": [True]}, "has 1 items, and `completions` has 2"),
        ({"labels": [True, 0.5]}, "`labels` of step 2 is 0.5"),
        ({"labels": [True, None]}, "step 2"),
        ({"completions": "a"}, "`completions`"),
    ],
)
def test_a_bad_record_is_named(job, change, words_of_error):
    write_policy(job.model)
    good = {"prompt": "a", "completions": ["b", "c"], "labels": [True, False]}
    message = job.refusal(**STEPS, datasets=job.dataset([good, good | change], type=TYPE))
    assert "data.jsonl:2" in message and words_of_error in message
