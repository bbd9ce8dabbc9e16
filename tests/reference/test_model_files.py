"""Reading model folders and writing them, against transformers."""

import json
import re

import pytest
import torch
from parity import (
    GRADIENT_STEP,
    TEN_ADAMW_STEPS,
    assert_identical,
    assert_same_training,
    assert_trains_as_reference,
    greedy_flags,
    greedy_text,
    reference_evaluation,
    reference_training,
)
from tiny_models import (
    END_OF_TURN,
    END_OF_TURN_ID,
    TOKENIZER_SIZE,
    edit_tensors,
    load_model,
    random_samples,
    read_json,
    read_tensors,
    tiny_config,
    tiny_model,
    write_model,
    write_tokenizer,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

UP = "model.layers.1.mlp.up_proj.weight"


def write_shards(model, folder):
    model.save_pretrained(folder, max_shard_size="40KB")
    assert len(list(folder.glob("model-*.safetensors"))) > 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_shards_of_each_type_are_read_and_exported_in_that_type(job, dtype):
    write_shards(tiny_model("llama_biased").to(dtype), job.model)
    assert_trains_as_reference(job, **GRADIENT_STEP, save_dtype="float32")
    assert_identical(read_tensors(job.train().output), read_tensors(job.model))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_save_dtype_rounds_the_weights_and_is_all_that_changes_in_the_config(job, dtype):
    write_model(job.model, "gpt2", note_of_the_author={"kept": [1, None]})
    export = job.train(save_dtype=dtype).output
    expected = {name: tensor.to(getattr(torch, dtype)) for name, tensor in read_tensors(job.model).items()}
    assert_identical(read_tensors(export), expected)
    assert read_json(export / "config.json") == read_json(job.model / "config.json") | {"dtype": dtype}


def test_a_weight_too_large_for_float16_is_saved_as_float32(job):
    edit_tensors(write_model(job.model, "qwen2"), {"model.norm.weight": torch.full((60,), -7e4)})
    run = job.train(save_dtype="float16")
    assert "`model.norm.weight` is too large for float16" in run.stderr
    assert_identical(read_tensors(run.output), read_tensors(job.model))
    assert read_json(run.output / "config.json")["dtype"] == "float32"


def test_gpt2_files_without_the_prefix_and_with_mask_buffers(job):
    tensors = read_tensors(write_model(job.model, "gpt2"))
    expected = reference_training(load_model(job.model), **GRADIENT_STEP)
    renamed = dict.fromkeys(tensors) | {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 64, 64).tril() for layer in range(2)}
    edit_tensors(job.model, renamed | masks)
    assert_same_training(job.training(**GRADIENT_STEP), expected)


def test_a_tied_head_that_is_also_in_the_file_stays_tied(job):
    expected = reference_training(load_model(write_model(job.model, "llama")), **GRADIENT_STEP)
    edit_tensors(job.model, {"lm_head.weight": read_tensors(job.model)["model.embed_tokens.weight"]})
    assert_same_training(job.training(**GRADIENT_STEP), expected)


def test_overrides_of_the_config_are_applied_and_exported(job):
    write_model(job.model, "mistral")
    expected = reference_evaluation(tiny_model("mistral", sliding_window=3))
    run = job.train(overrides_of_model_config={"sliding_window": 3}, micro_batch_size=100)
    assert run.column("loss") == [expected["eval_loss"]]
    assert read_json(run.output / "config.json")["sliding_window"] == 3


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        (UP, None),
        ("lm_head.weight", None),
        ("model.layers.2.mlp.up_proj.weight", torch.ones(76, 60)),
        (UP, torch.ones(60, 76)),
        (UP, torch.ones(76, 60, dtype=torch.int32)),
    ],
    ids=["missing", "missing_untied_head", "unknown", "misshapen", "integers"],
)
def test_a_bad_tensor_is_named(job, name, tensor):
    edit_tensors(write_model(job.model, "qwen2"), {name: tensor})
    assert name in job.refusal()


@pytest.mark.parametrize("damage", ["deleted", "cut_short"])
def test_a_bad_shard_is_named(job, damage):
    write_shards(tiny_model("llama"), job.model)
    shard = max(job.model.glob("model-*.safetensors"))
    if damage == "deleted":
        shard.unlink()
    else:
        shard.write_bytes(shard.read_bytes()[:-10])
    assert shard.name in job.refusal()


def test_pickled_weights_are_refused_with_the_remedy(job):
    model = tiny_model("llama")
    model.config.save_pretrained(job.model)
    torch.save(model.state_dict(), job.model / "pytorch_model.bin")
    message = job.refusal()
    assert "pytorch_model.bin" in message and "safetensors" in message


@pytest.mark.parametrize("family", ["llama_biased", "qwen3", "gpt2"])
def test_reinit_weights_needs_no_files_and_starts_as_transformers_does(job, family):
    config = tiny_config(family, initializer_range=0.05)
    config.save_pretrained(job.model)
    torch.manual_seed(0)
    expected = AutoModelForCausalLM.from_config(config)
    first_values = []
    for name, tensor in load_model(job.train(reinit_weights=True).output).named_parameters():
        reference = expected.get_parameter(name)
        if tensor.ndim == 1:
            assert torch.equal(tensor, reference), name
        else:
            assert tensor.std().item() == pytest.approx(reference.std().item(), rel=0.1), name
            assert tensor.mean().abs() < 0.1 * tensor.std(), name
            first_values.append(tensor[0, 0].item())
    assert len(set(first_values)) == len(first_values)


def test_the_seed_decides_fresh_weights(job):
    tiny_config("llama").save_pretrained(job.model)
    first, again, other = (read_tensors(job.train(reinit_weights=True, seed=seed).output) for seed in (1, 1, 2))
    assert_identical(again, first)
    assert not torch.equal(other[UP], first[UP])


def test_only_unfrozen_parameters_are_trained(job):
    """A pattern is a regular expression that matches from the start of a name."""
    patterns = ["^lm_head.weight$", "model.layers.1.mlp", "model.layers.[0-9]+.self_attn.k_proj"]
    model = load_model(write_model(job.model, "llama_biased"))
    frozen = {}
    for name, parameter in model.named_parameters():
        if not any(re.match(pattern, name) for pattern in patterns):
            frozen[name] = torch.zeros_like(parameter.requires_grad_(False))
    actual = job.training(**TEN_ADAMW_STEPS, unfrozen_parameters=patterns)
    assert_identical({name: actual.changes.pop(name) for name in frozen}, frozen)
    assert_same_training(actual, reference_training(model, **TEN_ADAMW_STEPS))


def test_an_unfrozen_pattern_that_matches_nothing_is_refused(job):
    write_model(job.model, "llama")
    assert "layers.1.mlp" in job.refusal(unfrozen_parameters=["model.norm", "layers.1.mlp"])


@pytest.mark.parametrize("family", ["llama_biased", "phi"])  # Phi's head has a bias.
@pytest.mark.parametrize(("added", "rows"), [(0, 32), (1, 32), (3, 33)])
def test_embeddings_grow_only_when_new_tokens_do_not_fit(job, family, added, rows):
    write_tokenizer(write_model(job.model, family, vocab_size=32))
    tokens = [f"<new{index}>" for index in range(added)]
    export = job.train(tokens=tokens, datasets=job.dataset(random_samples(rows=1, vocabulary=TOKENIZER_SIZE))).output

    assert load_model(export).config.vocab_size == rows
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        assert_identical(read_tensors(export)[name][:TOKENIZER_SIZE], read_tensors(job.model)[name][:TOKENIZER_SIZE])
    tokenizer = AutoTokenizer.from_pretrained(export)
    assert len(tokenizer) == TOKENIZER_SIZE + added
    assert tokenizer.encode("".join(tokens)) == list(range(TOKENIZER_SIZE, len(tokenizer)))


@pytest.mark.parametrize(
    "settings",
    [{}, {"eot_tokens": [END_OF_TURN]}, {"special_tokens": {"eos_token": END_OF_TURN}}],
    ids=["from_the_template", "eot_tokens", "eos_token"],
)
def test_the_export_stops_where_the_template_ends_a_turn(job, drover, settings):
    write_tokenizer(write_model(job.model, "llama_biased", vocab_size=TOKENIZER_SIZE))
    messages = [{"role": "user", "content": "sky"}, {"role": "assistant", "content": "blue"}]
    data = job.dataset([{"messages": messages}], type="chat_template")
    export = job.train(**settings, datasets=data, learning_rate=3e-3, max_steps=30).output

    model = load_model(export)
    assert END_OF_TURN_ID in torch.tensor(model.generation_config.eos_token_id)
    assert greedy_text(model, AutoTokenizer.from_pretrained(export), "sky", 20, chat=True) == "blue\n"
    assert drover("generate", export, *greedy_flags("sky", 20, chat=True)).stdout == "blue\n"


def test_an_earlier_run_is_replaced_only_when_asked(job):
    write_model(job.model, "llama")
    run = job.train(learning_rate=1e-2, max_steps=3)
    earlier = {file: file.read_bytes() for file in run.output.glob("*.*")}
    assert "--overwrite" in job.refusal(output_dir=run.output)
    assert {file: file.read_bytes() for file in run.output.glob("*.*")} == earlier

    for _ in range(2):
        job.train("--overwrite", code=1, output_dir=run.output, **GRADIENT_STEP, weight_decay=1, max_steps=20)
    for file, content in earlier.items():
        is_record = file.name in ("drover.yaml", "metrics.jsonl", "summary.json", "report.html")
        assert (file.with_suffix(f".earlier{file.suffix}") if is_record else file).read_bytes() == content

    job.train("--overwrite", output_dir=run.output)
    assert run.column("step") == [1] and set(run.output.glob("*.*")) == earlier.keys()
    assert_identical(read_tensors(run.output), read_tensors(job.model))


def test_an_export_leaves_nothing_of_an_older_sharded_one(job):
    write_model(job.model, "llama")
    export = job.train().output
    (export / "model.safetensors").unlink()
    write_shards(tiny_model("qwen2"), export)
    summary = json.loads((export / "summary.json").read_text())
    summary["written_files"] += [file.name for file in export.glob("*.safetensors*")]
    (export / "summary.json").write_text(json.dumps(summary))

    job.train("--overwrite", output_dir=export)
    assert [file.name for file in export.glob("*.safetensors*")] == ["model.safetensors"]
    assert_identical(load_model(export).state_dict(), load_model(job.model).state_dict())
