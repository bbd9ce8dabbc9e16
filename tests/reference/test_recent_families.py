"""Each family of RECENT against transformers, which takes the samples as separate rows."""

import json
from types import SimpleNamespace

import pytest
import torch
from alignment import assert_same_alignment, training_of, write_policy
from conftest import Drover
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    PACKED,
    Job,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    assert_trains_as_reference,
    each_kernel_form,
    from_adapter,
    greedy_flags,
    greedy_text,
    logits,
    reference_training,
)
from peft import PeftModel
from test_layouts import OFFLOADED
from test_preferences import LOSSES, settings_of, trl_training
from tiny_families import RECENT
from tiny_models import (
    END_OF_TEXT_ID,
    END_OF_TURN_ID,
    TOKENIZER_SIZE,
    edit_tensors,
    load_model,
    random_samples,
    read_tensors,
    tiny_model,
    write_model,
    write_tokenizer,
)

STEP = GRADIENT_STEP | PACKED
BF16_TOLERANCE = 0.05  # Of all gradients together.


def has_experts(family):
    return "experts" in json.dumps(RECENT[family])


@pytest.fixture(scope="module", params=RECENT)
def case(request, programs, tmp_path_factory):
    """A job with the family's model, and the reference's gradients."""
    folder = tmp_path_factory.mktemp(request.param)
    job = Job(Drover(programs, folder), folder)
    write_model(job.model, request.param)
    return SimpleNamespace(family=request.param, job=job, expected=reference_training(load_model(job.model), **STEP))


def test_packed_gradients_and_the_names_in_the_export(case):
    run = case.job.train(**STEP)
    assert_same_training(training_of(run, case.job.model), case.expected)
    assert read_tensors(run.output).keys() == read_tensors(case.job.model).keys()


def test_reference_kernels_with_recomputing_and_offloading(case):
    assert_same_training(case.job.training(**STEP | OFFLOADED, fused_kernels=False), case.expected)


@pytest.mark.parametrize("layout", ["tensor2 sequence1 pipeline2", "shard2 context2"])
def test_every_axis(case, layout):
    experts = " expert2" if "shard" in layout and has_experts(case.family) else ""
    settings = STEP | {"micro_batch_size": 1, "global_batch_size": 2, "gradient_checkpointing": True}
    assert_same_training(case.job.training(*flags(layout + experts), **settings), case.expected)


def test_an_adapter_on_all_linear_layers_loads_in_peft_and_merges(case):
    job = case.job
    adapter = job.train(**FRESH_LORA | PACKED, max_steps=2, learning_rate=0.05).output
    merged = job.new_path("merged")
    job.run("merge-lora", **from_adapter(adapter), output_dir=merged)
    loaded = PeftModel.from_pretrained(load_model(job.model), adapter)
    assert_equal(logits(load_model(merged / "merged")), logits(loaded))
    # PEFT fuses the adapters of separate experts as it loads them, and so trains other tensors.
    if not any(".experts." in name for name in read_tensors(adapter)):
        assert_trains_as_reference(job, **STEP | from_adapter(adapter))


def test_bf16(case, job):
    """Rounding would change some tokens' choice of experts, so each takes all."""
    keys = {"num_experts", "num_local_experts", "n_routed_experts"} & RECENT[case.family].keys()
    count = RECENT[case.family][keys.pop()] if keys else None
    per_token = "top_k_experts" if "gemma4" in case.family else "num_experts_per_tok"
    changes = {per_token: count} | ({"topk_group": 4} if "n_group" in RECENT[case.family] else {}) if count else {}
    write_model(job.model, case.family, std=0.05, **changes)
    if "gemma4" in case.family:
        # It leaves the scale of attention to the weights. Unscaled, transformers' own bf16 is off by 10%.
        edit_tensors(job.model, {name: it / 4 for name, it in read_tensors(job.model).items() if "q_norm" in name})
    expected = reference_training(load_model(job.model), **STEP).changes
    actual = job.training(**STEP, bf16=True, save_dtype="float32").changes
    flat = [torch.cat([each[name].flatten() for name in expected]) for each in (actual, expected)]
    assert_equal({"all": flat[0]}, {"all": flat[1]}, BF16_TOLERANCE)


def test_dpo(case, job):
    tokenizer = write_policy(job.model, case.family)
    settings, records = settings_of(job, "dpo")
    *classes, options = LOSSES["dpo"][1:]
    step, options = GRADIENT_STEP | {"max_steps": 1}, options | {"router_aux_loss_coef": 0}
    expected = trl_training(job, load_model(job.model), tokenizer, records, *classes, options, step)
    del expected.steps[0]["accuracy"]  # All margins are zero, but for TRL's rounding.
    assert_same_alignment(training_of(job.train(**settings | step), job.model), expected)


def test_greedy_text(case, job):
    model = tiny_model(case.family, vocab_size=TOKENIZER_SIZE, tie_word_embeddings=False)
    with torch.no_grad():
        model.lm_head.weight[[END_OF_TEXT_ID, END_OF_TURN_ID]] = 0
    model.save_pretrained(job.model)
    tokenizer = write_tokenizer(job.model)
    expected = greedy_text(load_model(job.model), tokenizer, "a good dog", 20)
    assert len(set(expected)) > 3
    assert job.drover("generate", job.model, *greedy_flags("a good dog", 20)).stdout == expected


@each_kernel_form
@pytest.mark.parametrize("family", ["qwen3_5", "mamba2"])
def test_samples_of_several_chunks_whose_state_fades_slowly(job, family, fused):
    write_model(job.model, family)
    slow = {name: torch.linspace(-6, 2, len(it)) for name, it in read_tensors(job.model).items() if "A_log" in name}
    edit_tensors(job.model, slow)
    samples = random_samples(rows=2, row_tokens=400)
    assert_trains_as_reference(job, samples, **STEP, sequence_len=400, fused_kernels=fused)


@each_kernel_form
def test_gpt_oss_clamps_its_activation(job, fused):
    write_model(job.model, "gpt_oss")
    edit_tensors(job.model, {name: 6 * it for name, it in read_tensors(job.model).items() if "gate_up_proj" in name})
    assert_trains_as_reference(job, **STEP, fused_kernels=fused)


VARIANTS = {
    "falcon_h1_without_a_norm": ("falcon_h1", {"mamba_rms_norm": False, "mlp_bias": True, "projectors_bias": True}),
    "falcon_h1_norm_before_gate": ("falcon_h1", {"mamba_norm_before_gate": True, "mamba_n_groups": 1}),
    "granite_dense_with_rope": ("granitemoehybrid", {"num_local_experts": 0, "position_embedding_type": "rope"}),
    "nemotron_at_full_width": ("nemotron_h", {"moe_latent_size": None, "mlp_bias": True, "norm_topk_prob": False}),
    "mistral_small": ("mistral3", {"model_type": "mistral", "rope_parameters": None, "tie_word_embeddings": False}),
    "deepseek_v2_greedy": ("deepseek_v2", {"topk_method": "greedy", "mlp_bias": True}),
    "phi_tied_with_qk_norms": ("phi", {"qk_layernorm": True, "tie_word_embeddings": True}),
    "phi_dropping_almost_nothing": ("phi", {"resid_pdrop": 1e-9}),
    "smollm3_window": ("smollm3", {"use_sliding_window": True, "sliding_window": 5}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_gradients_of_a_variant(job, variant):
    family, changes = VARIANTS[variant]
    write_model(job.model, family, **changes)
    assert_trains_as_reference(job, **STEP)


@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4", "gpt_oss", "deepseek_v3", "nemotron_h", "apertus"])
@pytest.mark.parametrize(
    "tuning", [{"optimizer": "adamw_8bit"}, FRESH_LORA | {"adapter": "qlora"}], ids=["full", "qlora"]
)
def test_a_resume_is_exact(job, family, tuning):
    write_model(job.model, family)
    settings = PACKED | tuning | {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "bf16": True}
    whole = job.train(**settings)
    assert_identical_runs(job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-2"), whole)
