"""Losses, gradients, updates, schedules and evaluation, against transformers and peft."""

import math
from types import SimpleNamespace

import pytest
import torch
from parity import (
    GRADIENT_STEP,
    PACKED,
    SAMPLES,
    SAMPLES_PER_STEP,
    TEN_ADAMW_STEPS,
    TOLERANCE,
    assert_identical,
    assert_same_training,
    assert_trains_as_reference,
    each_kernel_form,
    from_adapter,
    reference_evaluation,
    reference_training,
)
from tiny_families import FAMILIES, VOCABULARY
from tiny_models import (
    DROPOUTS,
    NOT_TRAINED,
    edit_json,
    load_model,
    random_samples,
    read_tensors,
    tiny_model,
    write_adapter,
    write_model,
)
from transformers import get_scheduler

RECIPES = {"gradients": GRADIENT_STEP, "adamw": TEN_ADAMW_STEPS}


@pytest.fixture(
    scope="module", params=[(family, tuning) for family in FAMILIES for tuning in ("full", "lora")], ids="-".join
)
def case(request, tmp_path_factory):
    """A model, perhaps with an adapter, and the reference's result for each recipe."""
    family, tuning = request.param
    model = write_model(tmp_path_factory.mktemp("model"), family)
    adapter = write_adapter(tmp_path_factory.mktemp("adapter"), model) if tuning == "lora" else None
    expected = {name: reference_training(load_model(model, adapter), **recipe) for name, recipe in RECIPES.items()}
    assert max(step["grad_norm"] for step in expected["adamw"].steps) > TEN_ADAMW_STEPS["max_grad_norm"]
    return SimpleNamespace(model=model, settings=from_adapter(adapter), expected=expected)


@each_kernel_form
@pytest.mark.parametrize("packing", [{}, PACKED], ids=["unpacked", "packed"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_training_equals_the_reference(job, case, recipe, packing, fused):
    job.model = case.model
    actual = job.training(**case.settings | RECIPES[recipe] | packing, fused_kernels=fused)
    assert_same_training(actual, case.expected[recipe])


QWEN2_WINDOW = {"use_sliding_window": True, "sliding_window": 6}
# The family, and what is changed in its config.json. None removes a key.
VARIANTS = {
    "window_from_layer_1": ("qwen2", QWEN2_WINDOW | {"max_window_layers": 1, "layer_types": None}),
    "window_by_layer_type": ("qwen2", QWEN2_WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}),
    "window_switched_off": ("qwen2", {"sliding_window": 6, "max_window_layers": 0, "layer_types": None}),
    "qwen3_window": ("qwen3", QWEN2_WINDOW | {"max_window_layers": 1, "layer_types": None}),
    "gemma3_older_rotary_keys": (
        "gemma3",
        {"rope_parameters": None, "rope_theta": 50.0, "rope_local_base_freq": 7.0, "layer_types": None}
        | {
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "sliding_window_pattern": 2,
            "final_logit_softcapping": 2.0,
        },
    ),
    "gemma2_by_its_defaults": (
        "gemma2",
        dict.fromkeys(("layer_types", "attn_logit_softcapping", "final_logit_softcapping", "pad_token_id")),
    ),
    "phi3_window": ("phi3", {"sliding_window": 6}),
    "scale_by_layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "padding_row_gets_no_gradient": ("llama_biased", {"pad_token_id": SAMPLES[0]["input_ids"][0]}),
}


@each_kernel_form
@pytest.mark.parametrize("variant", VARIANTS)
def test_gradients_of_a_variant(job, variant, fused):
    family, changes = VARIANTS[variant]
    edit_json(write_model(job.model, family) / "config.json", **changes)
    assert_trains_as_reference(job, **GRADIENT_STEP | PACKED, fused_kernels=fused)


@each_kernel_form
@pytest.mark.parametrize("window", [None, 150])
def test_samples_longer_than_a_tile_of_attention_or_a_chunk_of_the_head(job, window, fused):
    write_model(job.model, "mistral", sliding_window=window, max_position_embeddings=1024)
    samples = random_samples(rows=2, row_tokens=700)
    assert_trains_as_reference(job, samples, **GRADIENT_STEP | PACKED, sequence_len=700, fused_kernels=fused)


ORIGINAL_LENGTH = {"original_max_position_embeddings": 128}
ROTARY_SCALINGS = {
    "default": ("default", {}),
    "linear": ("linear", {"factor": 2.0}),
    "llama3": ("llama3", ORIGINAL_LENGTH | {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}),
    "yarn": ("yarn", ORIGINAL_LENGTH | {"factor": 4.0}),
    "yarn_tuned": ("yarn", ORIGINAL_LENGTH | {"factor": 4.0, "beta_fast": 8, "beta_slow": 2, "attention_factor": 1.3}),
}


def write_rotary_model(folder, spelling, kind, options):
    section, _, key = spelling.partition(".")
    theta = {"rope_theta": 300.0}
    if section == "rope_parameters":
        changes = {section: {key: kind} | options | theta}
    else:
        changes = {section: {key: kind} | options, "rope_parameters": None} | theta
    edit_json(write_model(folder, "llama_biased") / "config.json", **changes)


@pytest.mark.parametrize("spelling", ["rope_scaling.type", "rope_scaling.rope_type", "rope_parameters.rope_type"])
@pytest.mark.parametrize("scaling", ROTARY_SCALINGS)
def test_rotary_scaling(job, scaling, spelling):
    write_rotary_model(job.model, spelling, *ROTARY_SCALINGS[scaling])
    assert_trains_as_reference(job, **GRADIENT_STEP)


@pytest.mark.parametrize("spelling", ["rope_scaling.type", "rope_parameters.rope_type"])
def test_an_unknown_rotary_scaling_is_refused(job, spelling):
    write_rotary_model(job.model, spelling, "spiral", {"factor": 2.0})
    message = job.refusal()
    assert "config.json" in message and "spiral" in message


@each_kernel_form
@pytest.mark.parametrize(("smoothing", "z_loss"), [(0.2, 0), (0, 0.05), (0.2, 0.05)])
def test_label_smoothing_and_z_loss(job, smoothing, z_loss, fused):
    write_model(job.model, "llama")
    settings = {"label_smoothing_factor": smoothing, "z_loss": z_loss, "fused_kernels": fused}
    assert_trains_as_reference(job, **GRADIENT_STEP | settings)


def stable_then(decay):
    options = {"num_decay_steps": 5, "decay_type": decay}
    return {"lr_scheduler": "warmup_stable_decay", "lr_scheduler_kwargs": options}, "warmup_stable_decay", options


# Drover's settings, then transformers' schedule and its options. All warm up for 3 of 12 steps, where they can.
SCHEDULES = {
    "cosine": ({"lr_scheduler": "cosine"}, "cosine", {}),
    "linear": ({"lr_scheduler": "linear"}, "linear", {}),
    "constant": ({"warmup_steps": None}, "constant", {}),
    "constant_with_warmup": ({"lr_scheduler": "constant_with_warmup"}, "constant_with_warmup", {}),
    "ratio_rounds_up": ({"lr_scheduler": "linear", "warmup_steps": None, "warmup_ratio": 0.2}, "linear", {}),
    "cosine_to_end": ({"lr_scheduler": "cosine", "learning_rate_end": 2e-4}, "cosine_with_min_lr", {"min_lr": 2e-4}),
    "linear_to_end": ({"lr_scheduler": "linear", "learning_rate_end": 2e-4}, "polynomial", {"lr_end": 2e-4}),
    **{f"stable_then_{decay}": stable_then(decay) for decay in ("cosine", "linear", "1-sqrt")},
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_learning_rates(job, name):
    settings, kind, options = SCHEDULES[name]
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    schedule = get_scheduler(kind, optimizer, 3, 12, scheduler_specific_kwargs=options)
    write_model(job.model, "llama")
    run = job.train(**{"learning_rate": 1e-3, "warmup_steps": 3, "max_steps": 12} | settings)
    assert run.column("learning_rate") == pytest.approx([1e-3 * schedule.lr_lambdas[0](index) for index in range(12)])


def test_the_schedule_counts_packed_rows(job):
    write_model(job.model, "llama")
    samples = [{"input_ids": [token] * 5, "labels": [token] * 5} for token in range(12)]
    schedule = {"lr_scheduler": "linear", "learning_rate": 6e-4, "warmup_steps": 0, "max_steps": None, "num_epochs": 2}
    run = job.train(**schedule | PACKED, datasets=job.dataset(samples), sequence_len=12, curriculum_sampling=False)
    assert run.column("learning_rate") == pytest.approx([6e-4, 5e-4, 4e-4, 3e-4, 2e-4, 1e-4])
    assert run.column("tokens") == [20] * 6


LAYOUTS = {
    "accumulation": {"micro_batch_size": 1, "gradient_accumulation_steps": SAMPLES_PER_STEP},
    "uneven micro-batches": {"micro_batch_size": 4, "global_batch_size": SAMPLES_PER_STEP},
    "packing": PACKED,
    "recompute": {"gradient_checkpointing": True},
}


@each_kernel_form
@pytest.mark.parametrize(("family", "lora"), [("qwen3", False), ("gpt2", False), ("llama", True)])
def test_layout_never_changes_the_gradients(job, family, lora, fused):
    write_model(job.model, family, **DROPOUTS.get(family, {}))
    settings = GRADIENT_STEP | {"fused_kernels": fused, "gradient_checkpointing": False}
    if lora:
        settings |= from_adapter(write_adapter(job.folder / "adapter", job.model)) | {"lora_dropout": 0.3}
    expected = job.training(**settings)
    for name, layout in LAYOUTS.items():
        print(name)  # A failure shows how far the loop came.
        assert_same_training(job.training(**settings | layout), expected, tolerance=1e-5)


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("family", DROPOUTS)
def test_fused_and_plain_kernels_drop_the_same_values(job, family, lora):
    write_model(job.model, family, **DROPOUTS[family])
    adapter = write_adapter(job.folder / "adapter", job.model, lora_dropout=0.3) if lora else None
    settings = TEN_ADAMW_STEPS | PACKED | from_adapter(adapter)
    assert_same_training(job.training(**settings), job.training(**settings, fused_kernels=False))


@pytest.mark.parametrize(
    ("family", "key"), [(family, key) for family in DROPOUTS for key in DROPOUTS[family]] + [("llama", "lora_dropout")]
)
def test_dropout_is_new_at_each_step_and_off_in_evaluation(job, family, key):
    lora = key == "lora_dropout"
    write_model(job.model, family, **{} if lora else {key: 0.3})
    adapter = write_adapter(job.folder / "adapter", job.model, lora_dropout=0.3) if lora else None
    samples = SAMPLES[:SAMPLES_PER_STEP]
    data = job.dataset(samples)
    run = job.train(**from_adapter(adapter), datasets=data, test_datasets=data, max_steps=3, eval_steps=3)
    without_dropout = reference_evaluation(load_model(job.model, adapter), samples)["eval_loss"]
    assert run.column("eval_loss")[-1] == without_dropout
    assert len(set(run.column("loss"))) == 3
    assert run.column("loss") != [without_dropout] * 3


@each_kernel_form
@pytest.mark.parametrize(("family", "lora"), [("qwen3", False), ("gpt2", False), ("llama_biased", True)])
def test_bf16_is_close_to_fp32(job, family, lora, fused):
    write_model(job.model, family)
    adapter = write_adapter(job.folder / "adapter", job.model) if lora else None
    expected = reference_training(load_model(job.model, adapter), **GRADIENT_STEP)
    actual = job.training(**GRADIENT_STEP | PACKED | from_adapter(adapter), bf16=True, fused_kernels=fused)
    assert_same_training(actual, expected, tolerance=0.1)  # PyTorch's own autocast is off by up to 0.05 here.
    assert actual.steps[0]["loss"] == pytest.approx(expected.steps[0]["loss"], rel=5e-3)
    with pytest.raises(AssertionError):
        assert_same_training(actual, expected)


def write_unigram_model(folder):
    """Whatever it reads, token 1 has the loss 1, token 3 the loss 3 and token 4 the loss 4."""
    chances = torch.zeros(VOCABULARY)
    chances[[1, 3, 4]] = torch.tensor([-1.0, -3.0, -4.0]).exp()
    chances[chances == 0] = (1 - chances.sum()) / (VOCABULARY - 3)
    model = tiny_model("gpt2")
    with torch.no_grad():
        model.transformer.wte.weight[:, 0] = chances.log()
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.zero_()[0] = 1
    model.save_pretrained(folder)


def with_targets(*samples):
    return [{"input_ids": [0, *targets], "labels": [NOT_TRAINED, *targets]} for targets in samples]


@pytest.mark.parametrize("micro_batch_size", [1, 2])
def test_each_target_of_a_step_weighs_the_same(job, micro_batch_size):
    write_unigram_model(job.model)
    data = job.dataset(with_targets([4], [1, 1, 1]))
    run = job.train(datasets=data, micro_batch_size=micro_batch_size, global_batch_size=2)
    assert run.column("loss") == pytest.approx([1.75], rel=1e-5)


@pytest.mark.parametrize("batching", [{"micro_batch_size": size} for size in (1, 2, 3)] + [PACKED], ids=str)
def test_each_target_of_an_evaluation_weighs_the_same(job, batching):
    write_unigram_model(job.model)
    result = job.evaluate(test_datasets=job.dataset(with_targets([3], [1] * 2, [1] * 5)), **batching)
    assert (result["eval_loss"], result["eval_tokens"]) == (pytest.approx(1.25, rel=1e-5), 8)


def test_updates_too_small_for_bf16_add_up(job):
    write_unigram_model(job.model)
    name = "transformer.ln_f.bias"
    data = job.dataset(with_targets([4]))
    run = job.train(datasets=data, unfrozen_parameters=[name], bf16=True, learning_rate=1e-5, max_steps=1000)
    assert read_tensors(run.output)[name][0].item() == pytest.approx(0.99, abs=2e-4)


def test_metrics_and_evaluation_during_training(job):
    write_model(job.model, "qwen2")
    held_out = random_samples(rows=9)[len(SAMPLES) :]
    settings = TEN_ADAMW_STEPS | {"max_steps": 8}
    run = job.train(**settings, test_datasets=job.dataset(held_out), eval_on_start=True, eval_steps=4)

    first, middle, last = run.metrics("eval_loss")
    assert first == first | {"step": 0} | reference_evaluation(load_model(job.model), held_out)
    assert middle["step"] == 4
    assert last == last | {"step": 8} | reference_evaluation(load_model(run.output), held_out)

    expected = reference_training(load_model(job.model), **settings).steps
    assert run.column("loss") == pytest.approx([step["loss"] for step in expected], rel=TOLERANCE)
    assert [line["epoch"] for line in run.metrics("loss")] == pytest.approx([step / 4 for step in range(1, 9)])
    for line in run.metrics("loss"):
        assert line["tokens_per_sec"] == pytest.approx(line["tokens"] / line["step_time"])
        assert 0 < line["tflops_per_device"] < math.inf
        assert line["peak_memory_bytes"] > 2**20


def test_the_saved_settings_repeat_the_run_and_the_seed_changes_it(job, drover):
    write_model(job.model, "gpt2", **DROPOUTS["gpt2"])
    settings = TEN_ADAMW_STEPS | PACKED | {"curriculum_sampling": False}
    run = job.train("--seed", 7, **settings)
    drover("train", run.output / "drover.yaml", "--output-dir", "again")
    assert_identical(read_tensors(job.folder / "again"), read_tensors(run.output))
    assert job.train("--seed", 8, **settings).column("loss") != run.column("loss")
