"""What only some families have: Falcon's decoders and order of heads, Phi-3's LongRoPE, and LFM2's convolution."""

import pytest
import torch
from layouts import flags
from parity import (
    GRADIENT_STEP,
    PACKED,
    SAMPLES,
    TEN_ADAMW_STEPS,
    TOLERANCE,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    assert_trains_as_reference,
    count_targets,
    from_adapter,
    greedy_flags,
    logits,
    reference_loss,
    reference_training,
)
from test_generate import write_talker
from tiny_models import edit_json, load_model, read_json, read_tensors, write_adapter, write_model

FALCONS = {
    "one_norm": ("falcon_grouped", {"num_ln_in_parallel_attn": 1, "bias": False, "tie_word_embeddings": False}),
    "a_key_for_each_head": ("falcon", {"multi_query": False, "bias": True}),
}


@pytest.mark.parametrize("decoder", FALCONS)
def test_falcons_other_decoders(job, decoder):
    family, changes = FALCONS[decoder]
    write_model(job.model, family, **changes)
    assert_trains_as_reference(job, **GRADIENT_STEP | PACKED)


def test_a_merge_keeps_falcons_order_of_heads(job):
    write_model(job.model, "falcon_grouped")
    adapter = write_adapter(job.folder / "adapter", job.model)
    job.run("merge-lora", **from_adapter(adapter), output_dir="out")
    assert_equal(logits(load_model(job.folder / "out/merged")), logits(load_model(job.model, adapter)))


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("falcon", ["query_key_value"]),
        ("phi3", ["qkv_proj"]),
        ("lfm2", ["q_proj", "v_proj"]),
        ("gemma2", ["q_proj", "v_proj"]),
    ],
)
def test_lora_adapts_queries_and_values_by_default(job, family, targets):
    write_model(job.model, family)
    assert read_json(job.train(adapter="lora").output / "adapter_config.json")["target_modules"] == targets


def use_long_rope(model, positions):
    scaling = {"type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [3.0, 5.0, 9.0]}
    changes = {"rope_parameters": None, "rope_theta": 20.0, "partial_rotary_factor": 0.6}
    edit_json(model / "config.json", **changes, rope_scaling=scaling, original_max_position_embeddings=positions)


@torch.no_grad()
def test_longrope_goes_by_each_samples_own_length(job):
    use_long_rope(write_model(job.model, "phi3"), 16)
    assert {len(sample["input_ids"]) > 16 for sample in SAMPLES} == {True, False}
    model = load_model(job.model).eval()
    losses = [reference_loss(model, [sample]).item() * count_targets([sample]) for sample in SAMPLES]
    assert job.evaluate(**PACKED)["eval_loss"] == pytest.approx(sum(losses) / count_targets(SAMPLES), rel=TOLERANCE)


@torch.no_grad()
def test_generation_crosses_into_longropes_long_range(drover, tmp_path):
    tokenizer = write_talker(tmp_path / "model", "phi3")
    use_long_rope(tmp_path / "model", 9)
    model, ids = load_model(tmp_path / "model").eval(), tokenizer.encode("a dog")
    for _ in range(12):
        ids.append(model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax().item())
    assert drover("generate", "model", *greedy_flags("a dog", 12)).stdout == tokenizer.decode(ids[5:]) + "\n"


@pytest.mark.parametrize(
    ("family", "change"), [("falcon", {"alibi": True}), ("gemma3", {"use_bidirectional_attention": True})]
)
def test_what_a_family_lacks_is_refused_by_name(job, family, change):
    edit_json(write_model(job.model, family) / "config.json", **change)
    assert f"`{next(iter(change))}` is not supported" in job.refusal()


@pytest.mark.parametrize(
    "changes",
    [
        {
            "layer_types": None,
            "block_ff_dim": 76,
            "intermediate_size": 5,
            "tie_embedding": False,
            "tie_word_embeddings": None,
        },
        {"full_attn_idxs": None, "block_auto_adjust_ff_dim": False, "intermediate_size": 55},
    ],
    ids=["hub", "unadjusted"],
)
def test_lfm2s_other_spellings(job, changes):
    edit_json(write_model(job.model, "lfm2") / "config.json", **changes)
    assert_trains_as_reference(job, **GRADIENT_STEP | PACKED)


def test_lfm2s_convolution_is_saved_and_resumed_with_its_optimizer_state(job):
    write_model(job.model, "lfm2")
    settings = TEN_ADAMW_STEPS | {"max_steps": 4, "save_steps": 2, "bf16": True, "optimizer": "adamw_8bit"}
    whole = job.train(*flags("shard2"), **settings)
    assert_identical_runs(
        job.train(*flags("shard2"), **settings, resume_from_checkpoint=whole.output / "checkpoint-2"), whole
    )
    job.drover("export", whole.output / "checkpoint-2", "exported")
    assert read_tensors(job.folder / "exported")["model.layers.0.conv.conv.weight"].shape == (60, 1, 4)


def test_lfm2s_convolution_reaches_across_context_parallel_ranks(job):
    write_model(job.model, "lfm2")
    expected = reference_training(load_model(job.model), **GRADIENT_STEP)
    assert_same_training(job.training(*flags("context2"), **GRADIENT_STEP | PACKED), expected)


def test_lfm2s_convolution_takes_no_lora_and_is_trained_in_full_as_told(job):
    write_model(job.model, "lfm2")
    assert "`lora_modules_to_save: [conv.conv]`" in job.refusal(adapter="lora", lora_target_modules=["conv"])
    adapter = write_adapter(job.folder / "adapter", job.model, modules_to_save=["conv.conv"])
    assert_trains_as_reference(job, **GRADIENT_STEP | PACKED | from_adapter(adapter))
