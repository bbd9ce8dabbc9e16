"""Saving, resuming and `drover export`."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from checkpoints import assert_whole, contents_of, flip_byte, reseal
from parity import (
    FRESH_LORA,
    SAMPLES,
    TEN_ADAMW_STEPS,
    Run,
    assert_equal,
    assert_identical,
    assert_identical_runs,
    logits,
    reference_training,
)
from safetensors.torch import load_file
from tiny_models import (
    CHAT_TEMPLATE,
    DROPOUTS,
    TOKENIZER_SIZE,
    edit_tensors,
    load_model,
    read_json,
    read_tensors,
    tiny_model,
    write_model,
    write_tokenizer,
)

STORED = Path(__file__).parent.parent / "checkpoints"
SEVEN_ROWS = TEN_ADAMW_STEPS | {
    "sample_packing": True,
    "sample_packing_sequentially": True,
    "curriculum_sampling": False,
    "micro_batch_size": 1,
    "max_steps": None,
    "num_epochs": 3,
}
AUTO = {"auto_resume_from_checkpoints": True}
CHATS = [
    {"messages": [{"role": "user", "content": word}, {"role": "assistant", "content": word[::-1]}]}
    for word in ("fox", "sheep", "collie", "lamb")
]


def files_in(folder, but=("metrics.jsonl", "drover.yaml", "report.html", "summary.json")):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file() and file.name not in but}


@pytest.fixture
def chat(job):
    """The settings of a run with a tokenizer and a template."""
    write_tokenizer(write_model(job.model, "llama", vocab_size=TOKENIZER_SIZE))
    data = job.dataset(CHATS)
    return TEN_ADAMW_STEPS | {"datasets": data, "micro_batch_size": 1, "max_steps": 4, "save_steps": 2}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("llama", {"bf16": True, "offload_optimizer": True}),
        ("gpt2", FRESH_LORA | {"lora_dropout": 0.3, "lora_modules_to_save": ["wte", "lm_head"]}),
        ("llama", {"unfrozen_parameters": ["model.layers.1."], "optimizer": "sgd"}),
    ],
    ids=["full", "bf16", "lora", "partly frozen"],
)
def test_a_resume_ends_with_the_bits_of_an_unbroken_run(job, family, settings):
    write_model(job.model, family, **DROPOUTS[family])
    settings = SEVEN_ROWS | settings | {"save_steps": 1, "test_datasets": job.dataset(SAMPLES[:3]), "eval_steps": 5}
    unbroken = job.train(**settings)
    assert unbroken.checkpoints() == list(range(1, 22))
    for step in (3, 7, 10):
        resumed = job.train(**settings, resume_from_checkpoint=unbroken.output / f"checkpoint-{step}")
        assert f"after step {step}\n" in resumed.stderr and resumed.checkpoints()[0] == step + 1
        assert_identical_runs(resumed, unbroken)
    assert_identical_runs(job.train(**settings, output_dir=resumed.output, resume_from_checkpoint=True), unbroken)
    earlier = resumed.output / "checkpoint-15"
    assert_identical_runs(job.train(**settings, output_dir=resumed.output, resume_from_checkpoint=earlier), unbroken)


def test_a_checkpoint_holds_pytorchs_moments_and_loads_as_a_model(job):
    write_model(job.model, "qwen2")
    settings = TEN_ADAMW_STEPS | {"max_steps": 1, "max_grad_norm": 0, "warmup_steps": 0}
    run = job.train(**settings, save_steps=1)
    assert_whole(run.output / "checkpoint-1")
    assert_identical(logits(load_model(run.output / "checkpoint-1")), logits(load_model(run.output)))
    changes = reference_training(load_model(job.model), optimizer="sgd", learning_rate=2**20, max_grad_norm=0).changes
    moments = load_file(run.output / "checkpoint-1/optimizer.safetensors")
    gradients = {name: change / -(2**20) for name, change in changes.items()}
    assert_equal({name: moments[name + ".exp_avg"] / 0.2 for name in gradients}, gradients)
    assert_equal(
        {name: (moments[name + ".exp_avg_sq"] / 0.05).sqrt() for name in gradients},
        {name: gradient.abs() for name, gradient in gradients.items()},
    )


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, []),
        ({"save_strategy": "no", "save_steps": 2}, []),
        ({"save_steps": 4}, [4, 8, 12, 16, 20, 21]),
        ({"save_steps": 4, "save_total_limit": 2}, [20, 21]),
        ({"saves_per_epoch": 2}, [4, 7, 11, 14, 18, 21]),
        ({"save_strategy": "epoch"}, [7, 14, 21]),
    ],
    ids=str,
)
def test_which_checkpoints_are_kept(job, settings, kept):
    write_model(job.model, "llama")
    assert job.train(**SEVEN_ROWS | settings).checkpoints() == kept


def test_a_finished_run_goes_on_without_its_base_and_keeps_its_rows_in_a_step(job):
    write_model(job.model, "llama")
    settings = SEVEN_ROWS | {"lr_scheduler": "constant", "save_steps": 5, "micro_batch_size": 2, "max_steps": 9}
    unbroken = job.train(**settings | {"micro_batch_size": 1, "gradient_accumulation_steps": 2})
    first = job.train(**settings | AUTO | {"max_steps": 5})
    assert "starts from step 0" in first.stderr
    (job.model / "model.safetensors").unlink()
    resumed = job.train(**settings | AUTO | {"micro_batch_size": 1}, output_dir=first.output)
    assert (
        "global batch size stays at the checkpoint's 2," in resumed.stderr
        and "`max_steps` from 5 to 9" in resumed.stderr
    )
    assert resumed.column("tokens") == unbroken.column("tokens")
    assert_equal(read_tensors(resumed.output), read_tensors(unbroken.output), 1e-5)
    assert "is past them" in job.refusal(**settings | AUTO | {"max_steps": 6}, output_dir=first.output)


def test_a_flipped_byte_is_named_and_automatic_resume_falls_back(job, chat):
    unbroken = job.train(**chat)
    for file in sorted((unbroken.output / "checkpoint-4").iterdir()):
        copy = shutil.copytree(unbroken.output, job.new_path("copy"))
        damaged = copy / "checkpoint-4" / file.name
        flip_byte(damaged)
        assert f"{damaged}: does not match" in job.refusal(**chat, resume_from_checkpoint=damaged.parent)
        if file.name in ("manifest.json", "optimizer.safetensors"):
            resumed = job.train(**chat | AUTO, output_dir=copy)
            assert str(damaged) in resumed.stderr and "falls back" in resumed.stderr
            assert_identical_runs(resumed, unbroken)
            assert_whole(damaged.parent)


def test_without_a_whole_checkpoint_a_run_never_starts_from_step_0(job, chat):
    run = job.train(**chat)
    (run.output / "checkpoint-4/manifest.json").unlink()
    (run.output / "checkpoint-2/model.safetensors").write_bytes(b"")
    before = files_in(run.output, but=())
    message = job.refusal(**chat | AUTO, output_dir=run.output)
    assert "checkpoint-2/model.safetensors has 0 bytes" in message and "no intact checkpoint" in message
    assert files_in(run.output, but=()) == before
    assert "holds no checkpoint" in job.refusal(**chat, resume_from_checkpoint=True)
    assert f"newest there is {run.output}/checkpoint-4" in job.refusal(**chat, resume_from_checkpoint=run.output)


def test_a_checkpoint_of_a_later_format_is_not_passed_over(job, chat):
    run = job.train(**chat)
    reseal(run.output / "checkpoint-4", version=1000)
    assert "version 1000" in job.refusal(**chat | AUTO, output_dir=run.output)


def test_a_resume_names_what_changed(job, chat):
    chat |= FRESH_LORA
    chat["resume_from_checkpoint"] = job.train(**chat).output / "checkpoint-2"
    other_data = job.dataset([*CHATS[:3], CHATS[0]])
    for change, words in [
        ({"datasets": other_data}, f"the training data from {other_data[0]['path']} changed"),
        ({"chat_template_jinja": CHAT_TEMPLATE.replace("\\n", " ")}, "since the chat template changed"),
        ({"special_tokens": {"pad_token": "<|end|>"}}, "since the tokenizer changed"),
        ({"curriculum_sampling": False}, "the order of the sequences changed (changed settings: `curriculum_sampling`"),
        ({"lora_alpha": 6}, "the adapter's shape"),
        ({"optimizer": "sgd"}, "the optimizer changed"),
        ({"overrides_of_model_config": {"rms_norm_eps": 0.1}}, "the model's config changed"),
        ({"global_batch_size": 2}, "`global_batch_size` is 2, and was 1"),
    ]:
        assert words in job.refusal(**chat | change)
    job.train(**chat | {"datasets": job.dataset(CHATS), "learning_rate": 1e-4})
    edit_tensors(job.model, {"model.norm.weight": torch.ones(60)})
    assert "the base model's weights changed" in job.refusal(**chat)


def test_a_template_keeps_the_date_of_the_runs_start(job, chat):
    chat["chat_template_jinja"] = "{{ strftime_now('%A') | lower }}" + CHAT_TEMPLATE
    assert "chat_template_date: " in (job.train(**chat).output / "drover.yaml").read_text()
    wednesday, friday = (job.train(**chat, chat_template_date=day) for day in ("2025-03-05", "2025-03-07"))
    assert wednesday.column("tokens")[0] == friday.column("tokens")[0] + 3
    for run in (wednesday, friday):
        assert_identical_runs(job.train(**chat, resume_from_checkpoint=run.output / "checkpoint-2"), run)


def test_another_runs_checkpoints_go_only_with_overwrite(job, chat):
    run = job.train(**chat)
    assert "--auto-resume-from-checkpoints" in job.refusal(**chat, output_dir=run.output)
    start = {"base_model": run.output / "checkpoint-2", "output_dir": run.output}
    assert "starts from" in job.train("--overwrite", code=2, **chat | start).stderr
    assert job.train("--overwrite", **chat | AUTO, output_dir=run.output).checkpoints() == [2, 4]
    assert job.train(
        "--overwrite", **chat | {"max_steps": 3, "save_steps": 3}, output_dir=run.output
    ).checkpoints() == [3]


def test_a_link_to_a_checkpoint_resumes_its_run(job, chat):
    run = job.train(**chat)
    (job.folder / "latest").symlink_to(run.output / "checkpoint-2")
    assert job.train("--overwrite", **chat, output_dir=run.output, resume_from_checkpoint="latest").checkpoints() == [
        2,
        4,
    ]


def test_a_model_is_not_replaced_by_a_resume_or_by_its_own_adapter(job, drover, chat):
    checkpoint = job.train(**chat | FRESH_LORA).output / "checkpoint-2"
    assert "base model's own" in drover("export", checkpoint, job.model, "--overwrite", code=2).stderr
    other = shutil.copytree(job.model, job.folder / "other")
    (other / "model.safetensors").rename(other / "pytorch_model.bin")
    before = contents_of(other)
    assert "which no run of Drover wrote" in job.refusal(**chat | AUTO, output_dir=other)
    assert contents_of(other) == before


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("settings", [{}, FRESH_LORA | {"tokens": ["<new>"]}], ids=["full", "lora"])
def test_export_gives_the_files_of_the_runs_own_export(job, drover, chat, family, settings):
    tiny_model(family, vocab_size=TOKENIZER_SIZE).to(torch.bfloat16).save_pretrained(job.model)
    run = job.train(**chat | settings)
    shutil.rmtree(job.model)
    checkpoint = run.output / "checkpoint-4"
    drover("export", checkpoint, "exported")
    assert files_in(job.folder / "exported") == files_in(run.output)
    assert "--overwrite" in drover("export", checkpoint, "exported", code=2).stderr
    drover("export", checkpoint, "exported", "--overwrite", "--save-dtype", "fp32")
    assert {tensor.dtype for tensor in read_tensors(job.folder / "exported").values()} == {torch.float32}
    assert "is a checkpoint" in drover("export", checkpoint, checkpoint, "--overwrite", code=2).stderr
    assert_whole(checkpoint)


@pytest.mark.parametrize("version", sorted(STORED.glob("version-*")), ids=lambda folder: folder.name)
def test_a_stored_checkpoint_of_each_format_resumes_and_exports(drover, tmp_path, version):
    shutil.copytree(version, tmp_path, dirs_exist_ok=True)
    (checkpoint,) = tmp_path.glob("checkpoint-*")
    resumed = drover("train", "run.yaml", "--resume-from-checkpoint", checkpoint, "--output-dir", "resumed")
    assert "warning" not in resumed.stderr and "changed" not in resumed.stderr
    assert Run(tmp_path / "resumed").column("loss") == pytest.approx(read_json(version / "losses.json"), rel=1e-5)
    drover("export", checkpoint, "exported")
    assert_identical(logits_of_text(tmp_path / "exported"), logits_of_text(checkpoint))


def test_the_format_that_is_written_has_a_stored_checkpoint(job, chat):
    manifest = json.loads((job.train(**chat).output / "checkpoint-2/manifest.json").read_text())
    assert (STORED / f"version-{manifest['version']}").is_dir()


def logits_of_text(folder):
    return logits(load_model(folder), [{"input_ids": [3, 4, 5], "labels": [3, 4, 5]}])
