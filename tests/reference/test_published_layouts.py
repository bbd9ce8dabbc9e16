"""Checkpoints as their makers publish them, where that differs from what `save_pretrained` writes."""

import pytest
import torch
from alignment import training_of
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    PACKED,
    assert_equal,
    assert_identical,
    assert_same_training,
    assert_trains_as_reference,
    from_adapter,
    logits,
    reference_evaluation,
    reference_training,
)
from safetensors.torch import save_file
from tiny_models import (
    edit_json,
    edit_tensors,
    load_model,
    read_json,
    read_tensors,
    tiny_model,
    write_adapter,
    write_model,
)

STEP = GRADIENT_STEP | PACKED
UNUSED = {"floats": torch.randn(3, 2).bfloat16(), "scalar": torch.tensor(2.5), "counts": torch.arange(5)}


def write_as_in_memory(folder, family):
    """With its experts stacked."""
    model = tiny_model(family)
    model.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors", metadata={"format": "pt"})


@pytest.mark.parametrize("family", ["qwen3_5_moe", "mistral4", "granitemoehybrid"])
def test_stacked_experts_stay_stacked(job, family):
    write_as_in_memory(job.model, family)
    run = job.train(*flags("tensor2"), **STEP)
    assert_same_training(training_of(run, job.model), reference_training(load_model(job.model), **STEP))
    assert read_tensors(run.output).keys() == read_tensors(job.model).keys()


@pytest.mark.parametrize(
    ("family", "prefix"),
    [
        ("qwen3_5", "mtp."),
        ("nemotron_h", "mtp."),
        ("glm4_moe", "model.layers.2."),
        ("gemma3_vl", "vision_tower."),
        ("gemma4", "model.language_model.layers.4.self_attn.k_proj."),
    ],
)
def test_unused_tensors_are_copied_to_every_export(job, family, prefix):
    write_model(job.model, family)
    unused = {prefix + name: tensor for name, tensor in UNUSED.items()}
    edit_tensors(job.model, unused)
    settings = {"max_steps": 2, "save_steps": 1, "learning_rate": 0.01, "save_dtype": "float16"}
    run = job.train(*flags("shard2"), **settings)
    resumed = job.train(*flags("shard2"), **settings, resume_from_checkpoint=run.output / "checkpoint-1")
    job.drover("export", run.output / "checkpoint-2", "exported")
    job.run("merge-lora", **from_adapter(job.train(**FRESH_LORA).output), output_dir="out")
    for folder in (run.output, resumed.output, job.folder / "exported", job.folder / "out/merged"):
        tensors = read_tensors(folder)
        assert tensors.keys() == read_tensors(job.model).keys()
        assert_identical({name: tensors[name] for name in unused}, unused)
    assert_identical(read_tensors(job.folder / "exported"), read_tensors(run.output))


def test_routing_biases_stay_fp32_and_untrained(job):
    before = read_tensors(write_model(job.model, "deepseek_v3"))
    after = read_tensors(job.train(learning_rate=0.1, weight_decay=0.1, save_dtype="bfloat16").output)
    kept = {name: tensor for name, tensor in after.items() if tensor.dtype != torch.bfloat16}
    assert_identical(kept, {name: tensor for name, tensor in before.items() if "correction_bias" in name})


def test_an_unknown_tensor_beside_a_vision_tower_is_named(job):
    edit_tensors(write_model(job.model, "qwen3_5"), {"model.language_model.extra": torch.ones(2)})
    assert "`model.language_model.extra`, unknown to this model" in job.refusal()


def test_the_processors_files_and_overrides_reach_the_export(job):
    write_model(job.model, "gemma3_vl")
    (job.model / "preprocessor_config.json").write_text('{"do_resize": true}')
    run = job.train(overrides_of_model_config={"sliding_window": 7}, save_dtype="bfloat16")
    assert read_json(run.output / "preprocessor_config.json") == {"do_resize": True}
    config = read_json(run.output / "config.json")
    assert config["text_config"]["sliding_window"] == 7 and "sliding_window" not in config
    assert config["dtype"] == "bfloat16" and "vision_config" in config


def test_qwen2_5_vl_has_its_text_settings_at_the_top(job):
    expected = reference_evaluation(load_model(write_model(job.model, "qwen2_5_vl")))
    text = read_json(job.model / "config.json")["text_config"]
    edit_json(job.model / "config.json", **text | {"model_type": "qwen2_5_vl", "text_config": None})
    assert job.evaluate().items() >= expected.items()


def test_gemma4_has_two_keys_for_its_global_heads(job):
    expected = reference_evaluation(load_model(write_model(job.model, "gemma4_unified")))
    text = read_json(job.model / "config.json")["text_config"]
    del text["per_layer_config"]
    edit_json(job.model / "config.json", text_config=text | {"global_head_dim": 16, "num_global_key_value_heads": 3})
    assert job.evaluate().items() >= expected.items()


def test_an_infinite_time_step_limit_is_read_and_written_as_python_does(job):
    write_model(job.model, "falcon_h1")
    edit_json(job.model / "config.json", time_step_limit=[0.0, float("inf")], note='to "Infinity" \\')
    config = read_json(job.train().output / "config.json")
    assert config["time_step_limit"] == [0.0, float("inf")] and config["note"] == 'to "Infinity" \\'


def test_an_adapter_names_nothing_in_the_vision_tower(job):
    write_model(job.model, "gemma3_vl")
    adapter = job.train(adapter="lora", lora_target_modules=["q_proj"], lora_modules_to_save=["norm"]).output
    config = read_json(adapter / "adapter_config.json")
    assert all("language_model" in name for name in config["target_modules"] + config["modules_to_save"])
    assert_trains_as_reference(job, **STEP | from_adapter(adapter))


def test_axolotls_pattern_for_a_text_model_selects_what_it_does_in_peft(job):
    pattern = r"model.language_model.layers.[\d]+.(mlp|self_attn).(up|down|q|o)_proj"
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "mistral3"), target_modules=pattern)
    assert (
        read_tensors(job.train(adapter="lora", lora_target_modules=pattern).output).keys()
        == read_tensors(adapter).keys()
    )
    assert_trains_as_reference(job, **STEP | from_adapter(adapter))


STACKS = ["experts.gate_up_proj", "experts.down_proj"]


@pytest.mark.parametrize(
    ("family", "stacks", "layout"),
    [
        ("gpt_oss", STACKS, "tensor2"),
        ("gemma4_moe", STACKS, "shard2 expert2"),
        ("qwen3_5_moe", STACKS[:1], "tensor2"),
        ("mixtral", STACKS, "tensor2"),
        ("glm4_moe", STACKS[1:], "shard2"),
        ("nemotron_h", ["up_proj", "down_proj"], "tensor2"),
    ],
)
def test_lora_on_stacks_of_experts(job, family, stacks, layout):
    write_model(job.model, family)
    adapter = write_adapter(job.folder / "adapter", job.model, target_modules=["o_proj"], target_parameters=stacks)
    expected = reference_training(load_model(job.model, adapter), **STEP)
    settings = STEP | from_adapter(adapter) | {"micro_batch_size": 1, "global_batch_size": 2}
    assert_same_training(job.training(*flags(layout), **settings), expected)

    fresh = job.train(adapter="lora", lora_r=3, lora_target_modules=["o_proj"], lora_target_parameters=stacks)
    shapes = [{name: it.shape for name, it in read_tensors(folder).items()} for folder in (fresh.output, adapter)]
    assert shapes[0] == shapes[1]
    job.run("merge-lora", **from_adapter(adapter), output_dir="out")
    assert_equal(logits(load_model(job.folder / "out/merged")), logits(load_model(job.model, adapter)))


def test_rslora_is_recorded_and_scales_as_in_peft(job):
    write_model(job.model, "llama")
    adapter = job.train(**FRESH_LORA, peft_use_rslora=True, learning_rate=0.05).output
    assert read_json(adapter / "adapter_config.json")["use_rslora"]
    assert_trains_as_reference(job, **STEP | from_adapter(adapter))


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("gpt_oss", {"adapter": "lora", "lora_target_modules": ["down_proj"]}, "under `lora_target_parameters`"),
        ("gpt_oss", {"adapter": "lora", "lora_target_parameters": ["router.weight"]}, "Use `experts.down_proj` or"),
        ("gpt_oss", {"adapter": "lora", "lora_target_parameters": STACKS, "lora_dropout": 0.1}, "`lora_dropout: 0`"),
        ("gpt_oss", {"overrides_of_model_config": {"swiglu_limit": 5}}, "`swiglu_limit` is not supported"),
        ("mamba2", {"adapter": "lora", "lora_target_modules": ["out_proj"]}, "PEFT could not load"),
        ("deepseek_v3", {"router_aux_loss_coef": 0.01}, "use a sigmoid"),
        ("deepseek_v3", {"overrides_of_model_config": {"topk_group": 1}}, "`topk_group` is 1"),
        ("gemma4", {"overrides_of_model_config": {"num_kv_shared_layers": 4}}, "no keys and values to share"),
        ("gemma4", {"overrides_of_model_config": {"vocab_size": 70}}, "per-layer embeddings have rows for 67"),
    ],
)
def test_what_cannot_be_right_is_refused_by_name(job, family, settings, message):
    write_model(job.model, family)
    assert message in job.refusal(**settings)
