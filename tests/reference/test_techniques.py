"""LISA, EAFT and LoftQ against PyTorch and PEFT, and the other keys that Axolotl's examples set."""

import math
from itertools import pairwise

import pytest
import torch
from bitsandbytes import functional
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    SAMPLES,
    TEN_ADAMW_STEPS,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    differences,
    from_adapter,
    padded,
    reference_evaluation,
    reference_loss,
    reference_training,
)
from peft import LoftQConfig
from tiny_models import (
    NOT_TRAINED,
    edit_json,
    load_model,
    read_json,
    read_tensors,
    with_adapter,
    write_adapter,
    write_model,
)

LISA = TEN_ADAMW_STEPS | {"lisa_n_layers": 2, "lisa_step_interval": 2, "max_steps": 8, "save_steps": 2}
LOFTQ = FRESH_LORA | {"peft": {"loftq_config": {"loftq_bits": 4}}}


def changed_blocks(after, before):
    return {
        int(name.split(".")[2])
        for name in before.keys() & after.keys()
        if name.endswith("weight") and ".layers." in name and not after[name].equal(before[name])
    }


@pytest.mark.parametrize("family", ["qwen2", "mixtral"])
def test_lisa_is_adamw_on_the_blocks_that_it_draws(job, family):
    write_model(job.model, family, num_hidden_layers=4)
    actual = job.training(**LISA, output_dir=job.folder / "out")
    folders = [job.model, *(job.folder / "out" / f"checkpoint-{step}" for step in (2, 4, 6, 8))]
    draws = [changed_blocks(read_tensors(after), read_tensors(before)) for before, after in pairwise(folders)]
    assert [len(draw) for draw in draws] == [2] * 4 and len(set(map(frozenset, draws))) > 1
    of_steps = iter([draw for draw in draws for _ in range(2)])

    def loss(model, batch):
        drawn = next(of_steps)
        for index, block in enumerate(model.model.layers):
            block.requires_grad_(index in drawn)
        return reference_loss(model, batch)

    model = load_model(job.model)
    expected = reference_training(model, own_loss=loss, **LISA)
    expected.changes = differences(dict(model.named_parameters()), dict(load_model(job.model).named_parameters()))
    assert_same_training(actual, expected)


def test_lisa_resumes_exactly_and_on_any_layout(job):
    write_model(job.model, "llama", num_hidden_layers=4)
    settings = LISA | {"global_batch_size": 6, "threads": 1, "save_steps": 3}
    whole = job.train(**settings)
    settings["resume_from_checkpoint"] = whole.output / "checkpoint-3"
    assert_identical_runs(job.train(**settings, offload_params=True, offload_optimizer=True), whole)
    runs = job.train(*flags("shard2 pipeline2"), **settings), whole
    assert_equal(*(differences(read_tensors(run.output), read_tensors(job.model)) for run in runs))
    assert "the optimizer changed" in job.refusal(**settings | {"lisa_step_interval": 3})
    assert "above the model's 4 blocks" in job.refusal(**LISA | {"lisa_n_layers": 5})


@pytest.mark.parametrize(("layout", "tokens"), [("", 5), ("tensor2", 5), ("tensor3", 23), ("", 100)])
def test_eaft_weighs_each_token_by_its_entropy(job, layout, tokens):
    def loss(model, batch):
        ids, labels = padded(batch)
        is_trained = labels[:, 1:] != NOT_TRAINED
        logits = model(input_ids=ids).logits[:, :-1][is_trained]
        entropy = torch.distributions.Categorical(logits=logits.detach().sort(descending=True)[0][:, :tokens]).entropy()
        return (
            entropy**1.5 * torch.nn.functional.cross_entropy(logits, labels[:, 1:][is_trained], reduction="none")
        ).mean()

    write_model(job.model, "gemma2")
    expected = reference_training(load_model(job.model), own_loss=loss, **GRADIENT_STEP)
    actual = job.training(*flags(layout), **GRADIENT_STEP, use_eaft=True, eaft_alpha=1.5, eaft_k=tokens)
    assert_same_training(actual, expected)


@pytest.fixture
def loftq_base(job):
    return write_model(job.model, "qwen2", hidden_size=48, intermediate_size=76)


def updates_of(model):
    return {
        name: layer.get_delta_weight("default") for name, layer in model.named_modules() if hasattr(layer, "lora_A")
    }


@pytest.mark.parametrize("layout", ["", "shard3", "tensor2"])
def test_loftq_starts_as_peft_does(job, loftq_base, layout):
    expected = with_adapter(load_model(loftq_base), init_lora_weights="loftq", loftq_config=LoftQConfig(loftq_bits=4))
    run = job.train(*flags(layout), **LOFTQ, global_batch_size=6)
    assert_equal(updates_of(load_model(loftq_base, run.output)), updates_of(expected), 1e-3)
    assert run.column("loss") == [pytest.approx(reference_loss(expected, SAMPLES[:6]).item(), rel=1e-4)]


def test_a_loftq_adapter_keeps_its_rounded_base(job, loftq_base):
    settings = TEN_ADAMW_STEPS | LOFTQ | {"max_steps": 4, "save_steps": 2}
    whole = job.train(**settings)
    resume = {"resume_from_checkpoint": whole.output / "checkpoint-2"}
    assert_identical_runs(job.train(**settings | resume), whole)
    assert "the base model's weights changed" in job.refusal(**settings | resume | {"peft": None})
    expected = reference_training(load_model(loftq_base, whole.output), **GRADIENT_STEP)
    assert_same_training(job.training(**GRADIENT_STEP, **from_adapter(whole.output)), expected)
    job.run("merge-lora", **settings, output_dir=whole.output)
    merged = load_model(loftq_base, whole.output).merge_and_unload().state_dict()
    assert_equal(load_model(whole.output / "merged").state_dict(), merged, 1e-6)
    edit_json(whole.output / "adapter_config.json", loftq_config={"loftq_bits": 2})
    assert "other than 4 bits" in job.refusal(**from_adapter(whole.output))


def test_loftq_rounds_blocks_across_the_pieces_of_a_large_matrix(job):
    write_model(job.model, "llama", intermediate_size=19_001, num_hidden_layers=1)
    adapter = write_adapter(job.folder / "adapter", job.model, target_modules=["up_proj"])
    update = next(iter(updates_of(load_model(job.model, adapter)).values()))
    edit_json(adapter / "adapter_config.json", init_lora_weights="loftq", loftq_config={"loftq_bits": 4})
    job.run("merge-lora", **from_adapter(adapter), output_dir=job.folder / "out")
    name = "model.layers.0.mlp.up_proj.weight"
    rounded = functional.dequantize_4bit(*functional.quantize_4bit(read_tensors(job.model)[name], quant_type="nf4"))
    assert_equal({name: read_tensors(job.folder / "out" / "merged")[name] - update}, {name: rounded}, 1e-5)


def test_loftq_refuses_what_it_cannot_start(job):
    write_model(job.model, "llama")
    assert "a rank of at most 20" in job.refusal(**LOFTQ | {"lora_r": 21})
    assert "`peft` differs" in job.refusal(**LOFTQ, lora_model_dir=write_adapter(job.folder / "adapter", job.model))
    assert "could not load" in job.refusal(**LOFTQ, base_model=write_model(job.folder / "gpt2", "gpt2"))


def test_unfrozen_parameters_narrow_an_adapter(job):
    write_model(job.model, "gemma3")
    settings = TEN_ADAMW_STEPS | FRESH_LORA | {"max_steps": 3}
    everything = job.train(**settings, unfrozen_parameters=["^model.language_model.*", "^lm_head.*"])
    assert "`^lm_head.*` has no effect" in everything.stderr
    assert_identical_runs(everything, job.train(**settings))

    narrowing = {"unfrozen_parameters": ["model.layers.1.mlp"]}
    narrow = job.train(**settings | narrowing)
    modules = {f"model.layers.1.mlp.{name}_proj" for name in ("gate", "up", "down")}
    assert set(read_json(narrow.output / "adapter_config.json")["target_modules"]) == modules
    evaluation = job.evaluate(**settings | narrowing, lora_model_dir=narrow.output)
    assert evaluation == reference_evaluation(load_model(job.model, narrow.output))
    assert "`unfrozen_parameters` differs" in job.refusal(**narrowing, lora_model_dir=everything.output)
    assert "none of the adapter's layers" in job.refusal(**settings, unfrozen_parameters=["model.norm"])


def test_a_config_for_ray_keeps_its_rows_on_any_number_of_ranks(job):
    write_model(job.model, "llama")
    settings = {"use_ray": True, "ray_num_workers": 3, "micro_batch_size": 2}
    tokens = sum(len(sample["input_ids"]) for sample in SAMPLES[:6])
    for ranks in (1, 2):
        run = job.train("--nproc", ranks, **settings)
        assert "Ray is not started" in run.stderr and run.column("tokens") == [tokens]


def test_perplexity_is_that_of_the_trained_tokens(job):
    model = load_model(write_model(job.model, "llama"))
    settings = {"do_causal_lm_eval": True, "eval_causal_lm_metrics": ["perplexity"], "eval_table_size": 2}
    run = job.train(**settings, test_datasets=job.dataset(SAMPLES))
    assert run.column("eval_perplexity") == [pytest.approx(math.exp(reference_loss(model, SAMPLES).item()), rel=1e-4)]


def test_a_mapping_that_asks_for_nothing_is_unset(job):
    idle = {
        "qat": {"weight_dtype": None, "quantize_embedding": False},
        "peft": {"loftq_config": False},
        "eaft_k": "off",
    }
    assert "qat" not in job.run("config", **idle).stdout.replace(str(job.folder), "")


@pytest.mark.parametrize(
    "settings",
    [
        LISA,
        LOFTQ,
        {"qat": {"weight_dtype": "int4", "activation_dtype": "int8", "group_size": 8}},
        {"qat": {"weight_dtype": "nvfp4"}, "use_eaft": True, "eaft_k": 3},
        {
            "process_reward_model": True,
            "datasets": [{"path": "a", "type": "stepwise_supervised", "step_separator": " "}],
        },
        dict.fromkeys(("qat", "peft", "lisa_n_layers", "use_eaft", "eaft_k", "use_ray", "ray_num_workers"), False),
    ],
)
def test_the_resolved_settings_read_back_as_themselves(job, drover, settings):
    resolved = job.folder / "resolved.yaml"
    resolved.write_text(job.run("config", **settings).stdout)
    assert drover("config", resolved).stdout == resolved.read_text()
    assert all(f"\n{key}:" in resolved.read_text() for key, value in settings.items() if value)
