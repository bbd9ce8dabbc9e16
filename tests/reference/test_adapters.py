"""Making, reading, exporting and merging LoRA adapters, against peft."""

import pytest
import torch
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    TEN_ADAMW_STEPS,
    assert_equal,
    assert_identical,
    assert_trains_as_reference,
    from_adapter,
    logits,
    reference_evaluation,
)
from tiny_models import (
    END_OF_TURN,
    END_OF_TURN_ID,
    edit_json,
    edit_tensors,
    load_model,
    random_samples,
    read_json,
    read_tensors,
    trainable,
    with_adapter,
    write_adapter,
    write_model,
    write_tokenizer,
)

FIRST_QUERY = "model.layers.0.self_attn.q_proj"


def targeting(modules):
    return FRESH_LORA | {"lora_target_linear": None, "lora_target_modules": modules}


def train_and_evaluate(job, samples, **settings):
    """The run, and the loss on `samples` that the model in memory had at its end."""
    data = job.dataset(samples)
    run = job.train(**TEN_ADAMW_STEPS | settings, datasets=data, test_datasets=data, eval_steps=10)
    return run, run.column("eval_loss")[-1]


def merge(job, adapter, **settings):
    job.run("merge-lora", **from_adapter(adapter) | settings, output_dir=job.folder / "merge")
    return job.folder / "merge/merged"


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("llama_biased", "all-linear"),
        ("gpt2", "all-linear"),
        ("qwen3", ["v_proj", "mlp.up_proj"]),
        ("gpt2", ["attn.c_proj"]),
        ("mistral", r".*\.1\.(self_attn\.[qk]|mlp\.down)_proj"),
    ],
    ids=str,
)
def test_a_fresh_adapter_starts_at_the_base_and_loads_in_peft(job, family, targets):
    write_model(job.model, family)
    samples = random_samples(rows=2)
    run, live_loss = train_and_evaluate(job, samples, **FRESH_LORA if targets == "all-linear" else targeting(targets))

    base_loss = reference_evaluation(load_model(job.model), samples)["eval_loss"]
    assert run.column("loss")[0] == base_loss
    assert live_loss < 0.99 * run.column("loss")[0]
    exported = load_model(job.model, run.output)
    assert live_loss == reference_evaluation(exported, samples)["eval_loss"]
    assert trainable(exported).keys() == trainable(with_adapter(load_model(job.model), target_modules=targets)).keys()
    config = read_json(run.output / "adapter_config.json")
    assert (config["r"], config["lora_alpha"]) == (FRESH_LORA["lora_r"], FRESH_LORA["lora_alpha"])


def test_a_fresh_adapter_is_initialised_as_in_peft(job):
    write_model(job.model, "llama")
    for name, tensor in read_tensors(job.train(**FRESH_LORA | {"lora_r": 16}).output).items():
        if "lora_B" in name:
            assert not tensor.any(), name
        else:
            bound = tensor.shape[1] ** -0.5
            assert tensor.abs().max() <= bound, name
            assert tensor.std().item() == pytest.approx(bound / 3**0.5, rel=0.1), name


@pytest.mark.parametrize(
    "options", [{"use_rslora": True}, {"target_modules": ["k_proj", "gate_proj"]}], ids=["rslora", "some_linears"]
)
def test_the_options_of_an_adapter_are_applied_and_kept(job, options):
    write_model(job.model, "qwen2")
    adapter = write_adapter(job.folder / "adapter", job.model, **options)
    assert_trains_as_reference(job, **GRADIENT_STEP | from_adapter(adapter))
    export = job.train(**from_adapter(adapter)).output
    assert_equal(logits(load_model(job.model, export)), logits(load_model(job.model, adapter)))


def test_an_unknown_variant_is_refused(job):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama"))
    edit_json(adapter / "adapter_config.json", use_qalora=True)
    assert "use_qalora" in job.refusal(**from_adapter(adapter))


def test_a_tensor_missing_from_an_adapter_is_named(job):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama"))
    edit_tensors(adapter, {f"base_model.model.{FIRST_QUERY}.lora_B.weight": None})
    assert f"{FIRST_QUERY}.lora_B" in job.refusal(**from_adapter(adapter))


def test_a_misspelt_target_is_refused_with_the_nearest_name(job):
    write_model(job.model, "llama")
    message = job.refusal(**targeting(["q_proj", "up_prj"]))
    assert "up_prj" in message and "up_proj" in message


def test_a_pattern_must_match_a_whole_name(job):
    write_model(job.model, "llama")
    assert "self_attn.[qv]_proj" in job.refusal(**targeting("self_attn.[qv]_proj"))


def test_merging_adds_the_scaled_matmul(job):
    write_model(job.model, "llama", hidden_size=2, num_attention_heads=1, num_key_value_heads=1)
    edit_tensors(job.model, {f"{FIRST_QUERY}.weight": torch.eye(2)})
    adapter = write_adapter(job.folder / "adapter", job.model, r=1, lora_alpha=2, target_modules=FIRST_QUERY)
    factors = {"A": torch.tensor([[1.0, 2.0]]), "B": torch.tensor([[0.5], [0.0]])}
    edit_tensors(adapter, {f"base_model.model.{FIRST_QUERY}.lora_{name}.weight": factors[name] for name in factors})
    expected = read_tensors(job.model) | {f"{FIRST_QUERY}.weight": torch.tensor([[2.0, 2.0], [0.0, 1.0]])}
    assert_identical(read_tensors(merge(job, adapter)), expected)


@pytest.mark.parametrize("family", ["llama_biased", "gpt2"])
def test_merging_equals_peft_whatever_the_compute_type(job, family):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, family))
    expected = load_model(job.model, adapter).merge_and_unload()
    assert_equal(load_model(merge(job, adapter, bf16=True)).state_dict(), expected.state_dict(), tolerance=1e-5)


def test_an_adapter_carries_the_overrides_that_it_was_trained_with(job):
    write_model(job.model, "mistral")
    run = job.train(**FRESH_LORA | TEN_ADAMW_STEPS, overrides_of_model_config={"sliding_window": 3})
    assert "for PEFT" in run.stderr
    merged = load_model(merge(job, run.output))
    assert merged.config.sliding_window == 3
    assert job.evaluate(**from_adapter(run.output)) == reference_evaluation(merged)


def test_a_tied_model_with_new_tokens_is_the_same_live_in_peft_and_merged(job):
    write_tokenizer(write_model(job.model, "llama", vocab_size=32))
    samples = random_samples(rows=2, vocabulary=33)
    assert any(32 in sample["labels"][1:] for sample in samples)
    tokens = {"tokens": ["<a>", "<b>", "<c>"]}
    saved = {"lora_modules_to_save": ["embed_tokens", "lm_head"]}
    run, live_loss = train_and_evaluate(job, samples, **FRESH_LORA | tokens | saved)

    in_peft = load_model(job.model, run.output, embedding_rows=33)
    expected_loss = reference_evaluation(in_peft, samples)["eval_loss"]
    assert live_loss == expected_loss
    reloaded = job.evaluate(**from_adapter(run.output) | tokens, datasets=job.dataset(samples))
    assert reloaded["eval_loss"] == expected_loss
    merged = load_model(merge(job, run.output, **tokens))
    assert_equal(logits(merged, samples), logits(in_peft, samples))


@pytest.mark.parametrize("embedding", ["new", "blank", "trained"])
def test_an_untrained_token_that_lora_leaves_frozen_is_named(job, embedding):
    write_tokenizer(write_model(job.model, "llama", vocab_size=32))
    token, added = ("<tool>", ["<tool>"]) if embedding == "new" else (END_OF_TURN, None)
    if embedding == "blank":
        rows = read_tensors(job.model)["model.embed_tokens.weight"].index_fill(0, torch.tensor(END_OF_TURN_ID), 0)
        edit_tensors(job.model, {"model.embed_tokens.weight": rows})
    data = job.dataset([{"text": f"call {token} now"}], type="completion")
    notes = job.train(**FRESH_LORA, tokens=added, datasets=data).stderr
    assert (token in notes and "lora_modules_to_save" in notes) == (embedding != "trained"), notes
