"""Every layout gives the numbers of one rank, and a checkpoint goes from any to any."""

import itertools
import json
from types import SimpleNamespace

import pytest
from checkpoints import assert_whole
from conftest import Drover
from experts import write_expert_adapter
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    PACKED,
    SAMPLES,
    TEN_ADAMW_STEPS,
    Job,
    assert_equal,
    assert_identical,
    assert_identical_runs,
    from_adapter,
)
from tiny_models import DROPOUTS, NOT_TRAINED, TOKENIZER_SIZE, read_tensors, write_adapter, write_model, write_tokenizer

TOLERANCE = 1e-5
AXES = ["replicate", "shard", "tensor", "context", "pipeline"]
ALONE = [f"{axis}{ranks}" for axis in AXES for ranks in (2, 3, 4)] + ["shard3 zero1", "shard3 zero2"]
PAIRS = [f"{one}2 {other}2" for one, other in itertools.combinations(AXES, 2)]
SPLIT_EXPERTS = ["replicate3 expert3", "shard4 expert2", "shard4 expert2 zero1", "replicate2 shard2 expert4"]
SPLIT_EXPERTS += [f"{axis}2 shard2 expert2" for axis in AXES if axis != "shard"]
ROUTER_FIELDS = ("aux_loss", "expert_load_max", "expert_dropped")
OFFLOADED = dict.fromkeys(
    ("offload_params", "offload_optimizer", "activation_offloading", "gradient_checkpointing"), True
)

# No size divides by every count of ranks: 5 or 6 heads, 2 key/value heads, 5 blocks, 67 tokens, a width of 77, 5 rows.
GROUPED = {"num_hidden_layers": 5, "intermediate_size": 77, "num_key_value_heads": 2, "attention_dropout": 0.2}
MODELS = {
    "gpt2": ("gpt2", DROPOUTS["gpt2"] | {"n_layer": 5, "n_inner": 77}),
    "qwen3": ("qwen3", GROUPED | {"attention_bias": True}),
    "falcon": ("falcon", {"num_hidden_layers": 3, "ffn_hidden_size": 77, "hidden_dropout": 0.2, "bias": True}),
    "falcon_lora": ("falcon_grouped", {"hidden_dropout": 0.2}),
    "gemma3": ("gemma3", GROUPED | {"final_logit_softcapping": 3.0}),
    "lfm2": ("lfm2", {"tie_word_embeddings": True}),
    "nanochat": ("nanochat", GROUPED | {"tie_word_embeddings": True}),
    "phi3": ("phi3", GROUPED | {"resid_pdrop": 0.1}),
    "mixtral": ("mixtral", GROUPED | {"num_hidden_layers": 3}),
    "qwen3_moe": ("qwen3_moe", {"moe_intermediate_size": 23}),
    "lora": ("mistral", GROUPED | {"tie_word_embeddings": True}),
}


def settings_for(job, model):
    family, changes = MODELS[model]
    write_model(job.model, family, **changes)
    settings = PACKED | {"micro_batch_size": 1, "global_batch_size": 5, "threads": 1}
    settings |= {
        "test_datasets": job.dataset(SAMPLES[-7:]),
        "eval_on_start": True,
        "label_smoothing_factor": 0.1,
        "z_loss": 0.01,
    }
    if model == "mixtral":
        settings |= {"router_aux_loss_coef": 0.3, "expert_capacity_factor": 0.9, "micro_batch_size": 2}
    if model == "qwen3_moe":
        settings |= from_adapter(write_expert_adapter(job.folder / "adapter", job.model, dropout=0.3))
        settings["router_aux_loss_coef"] = 0.3
    if model.endswith("lora"):
        settings |= from_adapter(write_adapter(job.folder / "adapter", job.model, lora_dropout=0.3))
    return settings


def assert_same_numbers(run, expected, tolerance=TOLERANCE):
    assert_equal(read_tensors(run.output), read_tensors(expected.output), tolerance)
    for field in ("step", "loss", "grad_norm", "tokens", "trained_tokens", "eval_loss", "eval_tokens", *ROUTER_FIELDS):
        assert run.column(field) == pytest.approx(expected.column(field), rel=tolerance), field


@pytest.fixture(scope="module")
def single(programs, tmp_path_factory):
    """For a model: its job, the settings of a step that turns weights into gradients, and that run on one rank."""
    made = {}

    def of(model):
        if model not in made:
            folder = tmp_path_factory.mktemp(model)
            job = Job(Drover(programs, folder), folder)
            settings = settings_for(job, model) | GRADIENT_STEP | {"eval_strategy": "no", "eval_on_start": None}
            made[model] = SimpleNamespace(job=job, settings=settings, run=job.train(**settings))
        return made[model]

    return of


@pytest.mark.parametrize(
    ("model", "layout"),
    [(model, layout) for model in ("gpt2", "lora") for layout in ALONE + PAIRS]
    + [("qwen3", layout) for layout in ("tensor3", "tensor4", "context4", "tensor2 context2", "pipeline3")]
    + [("qwen3", "shard2 tensor2 pipeline2")]
    + [("falcon", layout) for layout in ("tensor3", "shard2 tensor2", "shard2 tensor2 zero1", "context2 pipeline2")]
    + [("falcon_lora", layout) for layout in ("shard3", "tensor2", "tensor3")]
    + [
        (model, layout)
        for model in ("gemma3", "nanochat", "phi3")
        for layout in ("tensor2 context2", "shard2 pipeline2")
    ]
    + [("phi3", "tensor3")]
    + [(model, "tensor3 sequence1") for model in ("gpt2", "lora", "falcon", "gemma3", "mixtral")]
    + [("gpt2", f"tensor2 sequence1 {other}2") for other in ("shard", "context", "pipeline")]
    + [(model, "pipeline2 virtual2") for model in ("gpt2", "lora")]
    + [("gpt2", "shard2 pipeline2 virtual2")]
    + [("lfm2", layout) for layout in ("tensor3", "shard2 tensor2", "shard2 pipeline2 zero1")]
    + [("mixtral", layout) for layout in (*SPLIT_EXPERTS, "shard2", "tensor3", "context3", "context2 pipeline2")]
    + [("qwen3_moe", layout) for layout in ("shard4 expert2", "tensor2 replicate2 expert2", "context2", "pipeline3")],
)
def test_a_layout_gives_the_loss_and_gradients_of_one_rank(single, model, layout):
    one = single(model)
    assert_same_numbers(one.job.train(*flags(layout), **one.settings), one.run)


@pytest.mark.parametrize(
    ("model", "layout", "more"),
    [
        ("gpt2", "shard2 pipeline2", OFFLOADED),
        ("gpt2", "shard2 context2 zero1", OFFLOADED),
        ("lora", "shard2 tensor2 zero2", OFFLOADED),
        ("mixtral", "shard4 expert2 zero2", OFFLOADED),
        ("qwen3_moe", "shard2 pipeline2 expert2", OFFLOADED),
        ("qwen3", "tensor2 context2", {"fused_kernels": False, "micro_batch_size": 5}),
        ("lora", "tensor3", {"fused_kernels": False}),
        (
            "gpt2",
            "shard3",
            {
                "partition_rules": [
                    {"match": r".*\.mlp\..*", "placement": "replicate"},
                    {"match": ".*", "placement": "shard"},
                ]
            },
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_memory_settings_and_rules_change_no_number(single, model, layout, more):
    one = single(model)
    assert_same_numbers(one.job.train(*flags(layout), **one.settings | more), one.run)


@pytest.mark.parametrize("layout", ["replicate4", "shard4", "shard2 pipeline2"])
def test_three_rows_train_and_evaluate_on_four_ranks(job, layout):
    settings = settings_for(job, "gpt2") | TEN_ADAMW_STEPS | {"max_steps": 3, "sample_packing": False}
    settings |= {"datasets": job.dataset(SAMPLES[:3]), "test_datasets": job.dataset(SAMPLES[3:6])}
    settings["global_batch_size"] = 3 if layout == "shard4" else 2
    assert_same_numbers(job.train(*flags(layout), **settings), job.train(**settings))
    result = json.loads(job.run("evaluate", "--json", *flags(layout), **settings).stdout)
    assert result == pytest.approx(job.evaluate(**settings), rel=TOLERANCE)


@pytest.mark.parametrize(("prompt", "layout"), [(4, "context2"), (1, "context2"), (4, "context4")])
def test_context_ranks_keep_the_target_at_their_seam_and_may_have_none(job, prompt, layout):
    write_model(job.model, "llama", num_attention_heads=2, num_key_value_heads=1)
    rows = [
        {"input_ids": list(range(1, 9)), "labels": [NOT_TRAINED] * prompt + list(range(prompt + 1, 9))},
        {"input_ids": [1, 2]},
    ]
    settings = TEN_ADAMW_STEPS | {
        "datasets": job.dataset(rows),
        "global_batch_size": 1,
        "micro_batch_size": 1,
        "max_steps": 3,
    }
    run = job.train(*flags(layout), **settings)
    assert run.column("trained_tokens") == [8 - prompt, 1, 8 - prompt]
    assert_same_numbers(run, job.train(**settings))


def test_stages_below_the_first_trained_block_only_run_forward(job):
    settings = (
        settings_for(job, "qwen3") | TEN_ADAMW_STEPS | {"max_steps": 3, "unfrozen_parameters": ["model.layers.3.mlp"]}
    )
    assert_same_numbers(job.train(*flags("pipeline4"), **settings), job.train(**settings))


def test_new_weights_and_new_tokens_are_the_same_on_every_layout(job):
    write_tokenizer(write_model(job.model, "gpt2", vocab_size=TOKENIZER_SIZE))
    settings = {"datasets": job.dataset([{"text": "a sheep"}]), "tokens": ["<one>", "<two>"], "save_dtype": "fp16"}
    for start in ({"reinit_weights": True}, FRESH_LORA):
        run = job.train(*flags("shard2 tensor2"), **settings | start)
        assert_identical(read_tensors(run.output), read_tensors(job.train(**settings | start).output))


@pytest.mark.parametrize("layout", ["shard2 tensor2", "context2 pipeline2"])
def test_bf16_is_as_close_as_rounding_allows(single, layout):
    one = single("qwen3")
    assert_same_numbers(one.job.train(*flags(layout), **one.settings | {"bf16": True}), one.run, tolerance=0.1)


@pytest.mark.parametrize(
    ("model", "chain"),
    [
        ("gpt2", ["shard2 pipeline2", "tensor3", "replicate2 context2", "shard3 zero1", ""]),
        ("qwen3", ["tensor4", "", "shard2 tensor2 zero2", "pipeline3"]),
        ("mixtral", ["shard4 expert2", "tensor2 pipeline2", "replicate3 expert3", ""]),
        ("lora", ["replicate2 shard2", "tensor2 pipeline2", "context3"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checkpoint_resumes_on_any_layout_and_on_its_own_to_the_bit(job, model, chain):
    settings = settings_for(job, model) | TEN_ADAMW_STEPS | {"curriculum_sampling": False, "save_steps": 1}
    settings |= {"max_steps": len(chain) + 1, "warmup_steps": 0, "eval_steps": 2}
    expected = job.train(**settings)
    run = first = job.train(*flags(chain[0]), **settings)
    assert_identical_runs(
        job.train(*flags(chain[0]), **settings, resume_from_checkpoint=first.output / "checkpoint-1"), first
    )
    for step, layout in enumerate(chain[1:], 1):
        assert_whole(run.output / f"checkpoint-{step}")
        run = job.train(*flags(layout), **settings, resume_from_checkpoint=run.output / f"checkpoint-{step}")
        assert_same_numbers(run, expected)
