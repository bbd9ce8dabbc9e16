"""Distillation against TRL's divergences, on given text and on the student's own samples."""

import pytest
from alignment import (
    THREE_STEPS,
    Learner,
    assert_same_alignment,
    completions,
    pairs,
    prompts,
    training_of,
    write_policy,
)
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    PACKED,
    SAMPLES,
    assert_identical_runs,
    assert_same_training,
    from_adapter,
    padded,
    reference_loss,
    reference_training,
)
from tiny_models import (
    NOT_TRAINED,
    TOKENIZER_SIZE,
    load_model,
    read_tensors,
    write_adapter,
    write_model,
    write_tokenizer,
)
from trl.experimental.gkd import GKDTrainer

BETAS = {"forward_kl": 0.0, "reverse_kl": 1.0, "jsd": 0.5}
WEIGHTS = {"kd_alpha": 0.7, "kd_ce_alpha": 0.4, "kd_temperature": 1.6}


def distillation_loss(teacher, settings):
    temperature = settings.get("kd_temperature", 1)

    def loss(student, samples):
        ids, labels = padded(samples)
        ours, theirs = student(ids).logits[:, :-1], teacher(ids).logits[:, :-1].detach()
        beta = BETAS[settings.get("kd_loss", "forward_kl")]
        gap = GKDTrainer.generalized_jsd_loss(ours, theirs[..., : ours.shape[-1]], labels[:, 1:], beta, temperature)
        further = settings.get("kd_ce_alpha", 0) * reference_loss(student, samples)
        return settings.get("kd_alpha", 1) * temperature**2 * gap + further

    return loss


def expected_training(job, settings, teacher=None):
    loss = distillation_loss(teacher or load_model(settings["teacher_model"]), settings)
    return reference_training(load_model(job.model, settings.get("lora_model_dir")), own_loss=loss, **settings)


@pytest.mark.parametrize("loss", BETAS)
def test_a_divergence_trains_as_in_trl_on_every_layout(job, loss):
    """The student has capped logits, and the teacher is of another family and size."""
    write_model(job.model, "gemma2")
    teacher = write_model(job.folder / "teacher", "qwen3", num_hidden_layers=3, hidden_size=40)
    settings = GRADIENT_STEP | WEIGHTS | {"teacher_model": teacher, "kd_loss": loss, "micro_batch_size": 2}
    settings["global_batch_size"] = 6
    expected = expected_training(job, settings)
    for layout in ("shard1", "shard2 tensor2", "pipeline2 context2"):
        assert_same_training(job.training(*flags(layout), **settings), expected)


def test_an_adapter_learns_from_an_offloaded_adapter_on_packed_text(job):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama"), target_modules=["q_proj"])
    base = write_model(job.folder / "base", "gpt2")
    teacher = write_adapter(job.folder / "teacher", base)
    settings = GRADIENT_STEP | PACKED | from_adapter(adapter) | {"teacher_model": teacher, "offload_params": True}
    assert_same_training(job.training(**settings), expected_training(job, settings, load_model(base, teacher)))


def test_a_quantised_teacher_is_planned_and_evaluated(job):
    teacher = write_model(job.folder / "teacher", "llama", hidden_size=48)
    write_model(job.model, "mistral")
    exact = distillation_loss(load_model(teacher), {})(load_model(job.model), SAMPLES).item()
    assert job.evaluate(teacher_model=teacher)["eval_kd_loss"] == pytest.approx(exact, rel=1e-4)
    rounded = job.evaluate(teacher_model=teacher, teacher_load_in_8bit=True)["eval_kd_loss"]
    assert 1e-5 < abs(rounded / exact - 1) < 0.03
    plans = [job.plan(), job.plan(teacher_model=teacher, teacher_load_in_4bit=True), job.plan(teacher_model=teacher)]
    size = sum(tensor.numel() for tensor in read_tensors(teacher).values())
    assert [(model["name"], model["parameters"]) for model in plans[-1]["other_models"]] == [("teacher", size)]
    alone, small, whole = (plan["breakdown"]["weights"] for plan in plans)
    assert alone < small < whole == alone + 4 * size


def own_samples(job, on_policy):
    tokenizer = write_policy(job.model)
    teacher = write_model(job.folder / "teacher", "gemma2", vocab_size=TOKENIZER_SIZE + 5)
    write_tokenizer(teacher)
    records = [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in pairs(6)]
    settings = THREE_STEPS | {"teacher_model": teacher, "kd_loss": "reverse_kl", "kd_on_policy": on_policy}
    settings |= {"datasets": job.dataset(prompts(6) if on_policy == 1 else records), "global_batch_size": 6}
    settings |= {"trl": {"max_completion_length": 9, "log_completions": True}, "micro_batch_size": 2}
    return tokenizer, records, settings


@pytest.mark.parametrize("on_policy", [1, 0.5])
def test_the_student_learns_on_its_own_samples(job, on_policy):
    tokenizer, records, settings = own_samples(job, on_policy)
    run = job.train(**settings)
    assert sorted({line["step"] for line in completions(run)}) == ([1, 2, 3] if on_policy == 1 else [2])
    loss = distillation_loss(load_model(settings["teacher_model"]), settings)
    learner, steps = Learner(load_model(job.model), settings), []
    for step in (1, 2, 3):
        given = [tokenizer(record["completion"] + tokenizer.eos_token)["input_ids"] for record in records]
        replies = [line["completion_ids"] for line in completions(run, step)] or given
        starts = [tokenizer(record["prompt"])["input_ids"] for record in records]
        samples = [
            {"input_ids": start + reply, "labels": [NOT_TRAINED] * len(start) + reply}
            for start, reply in zip(starts, replies, strict=True)
        ]
        steps.append(learner.update(loss(learner.model, samples)))
    for each in (run, job.train(*flags("shard2 pipeline2"), **settings), job.train(*flags("tensor2"), **settings)):
        assert_same_alignment(training_of(each, job.model), learner.training(steps))


def test_a_run_resumes_exactly_and_only_with_its_own_teacher(job):
    settings = own_samples(job, 0.5)[-1] | FRESH_LORA | {"optimizer": "adamw", "bf16": True, "save_steps": 1}
    whole = job.train(**settings, val_set_size=2)
    settings |= {"val_set_size": 2, "resume_from_checkpoint": whole.output / "checkpoint-1"}
    assert_identical_runs(job.train(**settings), whole)
    assert "the teacher changed" in job.refusal(**settings | {"teacher_model": job.model})
    assert job.drover("generate", whole.output, "--prompt", "a", "--max-new-tokens", 2).stdout


def test_another_vocabulary_is_refused_by_name(job, folders):
    write_policy(job.model)
    message = job.refusal(teacher_model=folders["bytes"])
    assert f'{folders["bytes"]} has another vocabulary: the id 0 is "a" for the student, and "<s>"' in message
    texts = job.dataset([{"text": "red blue"}], type="completion")
    assert "no sample has a prompt" in job.refusal(teacher_model=job.model, kd_on_policy=0.5, datasets=texts)
    assert "`rl` does not go with `teacher_model`" in job.refusal(teacher_model=job.model, rl="dpo")
