"""What a step costs on a GPU, counted on the mock: launches, waits for the device, and copies.

The models have the structure of those in docs/gpus.md, at small widths. No count depends on a width that is aligned.
"""

import re
from collections import Counter

import pytest
import test_alignment_layouts as alignment_layouts
from parity import FRESH_LORA, TEN_ADAMW_STEPS, assert_equal, greedy_flags
from test_generate import write_talker
from test_layouts import OFFLOADED
from tiny_models import read_tensors, write_model

pytestmark = pytest.mark.usefixtures("mock")

LORA = {"adapter": "lora", "lora_r": 16, "lora_target_linear": True, "lora_dropout": 0.0}
QWEN = {"hidden_size": 320, "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 32}
EXPERTS = {"hidden_size": 32, "moe_intermediate_size": 16, "num_experts": 128, "num_experts_per_tok": 8}
EXPERTS |= {"mlp_only_layers": [], "decoder_sparse_step": 1}
MODELS = {
    "qwen3 with LoRA": ("qwen3", QWEN | {"intermediate_size": 64}, LORA),
    "gpt2": ("gpt2", {"n_embd": 64, "n_head": 2, "n_inner": 128}, {}),
    "experts with LoRA": ("qwen3_moe", QWEN | EXPERTS, LORA),
}


def count_step(job, mock, model, blocks=2, changes=None, **more):
    """The events of a step, once the self-checks of the first one are over."""
    family, sizes, settings = MODELS[model]
    mock(log=1)
    write_model(
        job.model, family, **sizes | {"n_layer" if family == "gpt2" else "num_hidden_layers": blocks} | (changes or {})
    )
    log = job.train(**TEN_ADAMW_STEPS | settings | {"max_steps": 3, "bf16": True} | more).stderr
    assert "differs from its reference" not in log
    return Counter(re.findall(r"^mock: (.*)", log[log.index("Training 2/3") : log.index("Training 3/3")], re.M))


def launches(events):
    return sum(count for event, count in events.items() if event.startswith("launch"))


@pytest.mark.parametrize(("model", "expected"), [("qwen3 with LoRA", 77), ("gpt2", 48), ("experts with LoRA", 159)])
def test_a_block_takes_the_launches_that_the_manual_gives(job, mock, model, expected):
    two, three = (count_step(job, mock, model, blocks) for blocks in (2, 3))
    assert launches(three) - launches(two) == expected, three - two
    # The gradient of the routing weights is a single column.
    assert {event for event in three if event.endswith("unpacked")} <= {"launch SumGatheredRows, unpacked"}
    assert two["wait"] == three["wait"] <= 2


@pytest.mark.parametrize("more", [{}, {"lora_dropout": 0.1}, {"adapter": None}, {"expert_capacity_factor": 0.9}])
def test_launches_do_not_grow_with_the_experts(job, mock, more):
    few, many = (count_step(job, mock, "experts with LoRA", 1, {"num_experts": count}, **more) for count in (8, 128))
    assert launches(few) == launches(many) and many["wait"] <= 2


@pytest.mark.parametrize("more", [LORA | {"lora_dropout": 0.2}, LORA, {}])
def test_grouped_matmuls_equal_a_matmul_for_each_expert(job, mock, more):
    write_model(job.model, "qwen3_moe", **QWEN | EXPERTS | {"num_experts": 16, "num_hidden_layers": 1})
    settings = more | {"bf16": True, "optimizer": "sgd", "learning_rate": 1, "max_steps": 2, "save_dtype": "float32"}
    grouped = job.train(**settings)
    mock(lacks="grouped")
    assert_equal(read_tensors(grouped.output), read_tensors(job.train(**settings).output), 0.05)


@pytest.mark.parametrize("optimizer", ["adamw", "adamw_8bit"])
def test_the_optimizer_takes_a_launch_for_each_buffer_whatever_its_size(job, mock, optimizer):
    """Each of the four units has a buffer of matrices, and all but the embedding one of vectors."""
    for width in (128, 40_000):
        events = count_step(job, mock, "gpt2", changes={"n_inner": width}, optimizer=optimizer, sequence_len=16)
        assert events["launch SumOfSquares"] == events["launch AdamW"] + events["launch AdamW8Bit"] == 6


@pytest.mark.parametrize("more", [{}, OFFLOADED, {"fp16": True, "bf16": None, "optimizer": "muon"}, {"fp8": True}])
def test_a_step_waits_for_the_device_once(job, mock, more):
    assert count_step(job, mock, "gpt2", gradient_accumulation_steps=2, **more)["wait"] == 1


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_a_decoding_step_copies_one_token_id_each_way(job, drover, mock, temperature):
    mock(log=1)
    write_talker(job.model, "mistral")

    def copies(tokens):
        log = drover(
            "generate",
            job.model,
            *greedy_flags("the", tokens)[:2],
            "--max-new-tokens",
            tokens,
            "--temperature",
            temperature,
        )
        assert "cut off" in log.stderr
        return Counter(re.findall(r"mock: ((?:up|down)load \d+|wait)", log.stderr))

    assert copies(7) - copies(4) == {"upload 4": 3, "download 4": 3, "wait": 3}


def test_a_rollout_downloads_no_logits(job, mock):
    mock(log=1)
    settings = alignment_layouts.settings_for(job, "grpo") | FRESH_LORA | {"max_steps": 3}
    settings["trl"] = settings["trl"] | {"top_p": 0.9, "top_k": 20}
    run = job.train(**settings)
    log = run.stderr[run.stderr.index("Training 2/3") : run.stderr.index("Training 3/3")]
    sampled = re.findall(r"launch Sample\n(?:mock: launch .*\n)*mock: download (\d+)", log)
    assert len(sampled) == log.count("launch Sample") > 0
    assert max(map(int, sampled)) <= 4 * job.plan(**settings)["layout"]["global_batch_size"]
