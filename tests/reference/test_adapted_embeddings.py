"""LoRA on the embedding and the head, and resized embeddings, in the files that peft saves."""

import layouts
import pytest
import torch
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    SAMPLES,
    TEN_ADAMW_STEPS,
    Training,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    differences,
    from_adapter,
    logits,
    reference_evaluation,
    reference_training,
)
from peft import PeftModel
from tiny_families import VOCABULARY
from tiny_models import (
    edit_json,
    load_model,
    random_samples,
    read_tensors,
    trainable,
    with_adapter,
    write_adapter,
    write_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOTH = ["embed_tokens", "q_proj", "lm_head"]


def load(job, adapter, rows=None):
    return PeftModel.from_pretrained(load_model(job.model, embedding_rows=rows), adapter, is_trainable=True).eval()


def training(job, adapter, *flags, **settings):
    run = job.train(*flags, **from_adapter(adapter) | settings)
    return Training(run.metrics("loss"), differences(trainable(load(job, run.output)), trainable(load(job, adapter))))


@pytest.mark.parametrize(
    ("family", "tied", "targets", "flags"),
    [
        ("llama", False, BOTH, []),
        ("llama", True, ["embed_tokens"], ["--offload-params", "true"]),
        ("llama", True, ["lm_head"], ["--fused-kernels", "false"]),
        ("gemma2", True, BOTH, []),
        ("gpt2", True, ["wte", "lm_head"], []),
        ("llama", True, BOTH, layouts.flags("tensor2")),
        ("llama", True, BOTH, layouts.flags("shard2")),
        ("llama", True, BOTH, layouts.flags("pipeline2")),
    ],
    ids=str,
)
def test_gradients_equal_pefts(job, family, tied, targets, flags):
    write_model(job.model, family, tie_word_embeddings=tied, pad_token_id=SAMPLES[0]["input_ids"][0])
    adapter = write_adapter(job.folder / "adapter", job.model, target_modules=targets)
    expected = reference_training(load(job, adapter), **GRADIENT_STEP)
    batch = {"micro_batch_size": None, "global_batch_size": 6} if "--nproc" in flags else {}
    assert_same_training(training(job, adapter, *flags, **GRADIENT_STEP | batch), expected)


@pytest.mark.parametrize("tied", [False, True])
def test_a_fresh_adapter_trains_resumes_and_merges(job, tied):
    write_model(job.model, "llama", tie_word_embeddings=tied)
    settings = TEN_ADAMW_STEPS | FRESH_LORA | {"lora_target_modules": BOTH, "lora_dropout": 0.2, "save_steps": 5}
    run = job.train(**settings)
    assert run.column("loss")[0] == reference_evaluation(load_model(job.model), SAMPLES[:6])["eval_loss"]
    assert all(tensor.any() for tensor in read_tensors(run.output).values())
    assert {"lm_head", "embed_tokens", "up_proj"} < {
        part for name in read_tensors(run.output) for part in name.split(".")
    }
    assert_identical_runs(job.train(**settings, resume_from_checkpoint=run.output / "checkpoint-5"), run)

    job.run("merge-lora", **settings, output_dir=run.output)
    assert_equal(logits(load_model(run.output / "merged")), logits(load(job, run.output)))


@pytest.mark.parametrize(("family", "tied"), [("llama", False), ("llama", True), ("phi", False)])
@pytest.mark.parametrize(
    ("change", "options"),
    [
        (5, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (5, {"modules_to_save": ["embed_tokens"]}),
        (5, {"target_modules": BOTH}),
        (5, {}),
        (-5, {}),
    ],
    ids=str,
)
def test_a_resized_adapter_has_pefts_loss_and_loads_there_again(job, family, tied, change, options):
    write_model(job.model, family, tie_word_embeddings=tied)
    rows = VOCABULARY + change
    model = with_adapter(load_model(job.model, embedding_rows=rows), **options)
    for parameter in trainable(model).values():
        torch.nn.init.normal_(parameter, std=0.15)
    model.save_pretrained(job.folder / "adapter")
    samples = random_samples(rows=2, vocabulary=rows)
    settings = from_adapter(job.folder / "adapter") | {"test_datasets": job.dataset(samples)}
    expected = reference_evaluation(model, samples)
    assert job.evaluate(**settings) == expected
    output = job.train(**settings, datasets=job.dataset(samples)).output
    assert_equal(logits(load(job, output, rows), samples), logits(model, samples))


@pytest.mark.parametrize(
    "options", [{"layers_to_transform": [1]}, {"exclude_modules": ["1.self_attn.v_proj"]}], ids=str
)
def test_an_adapter_on_some_layers_has_pefts_gradients(job, options):
    write_model(job.model, "llama")
    adapter = write_adapter(job.folder / "adapter", job.model, target_modules=["q_proj", "v_proj"], **options)
    expected = reference_training(load(job, adapter), **GRADIENT_STEP)
    assert_same_training(training(job, adapter, **GRADIENT_STEP), expected)


def test_an_option_of_peft_that_is_not_known_is_named(job):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama"))
    assert "warning" not in job.train(**from_adapter(adapter)).stderr
    edit_json(adapter / "adapter_config.json", flavour="mint")
    assert "`flavour` is unknown" in job.train(**from_adapter(adapter)).stderr
    edit_json(adapter / "adapter_config.json", kasa_config={"beta": 1})
    assert "kasa_config" in job.refusal(**from_adapter(adapter))


def test_a_checkpoint_whose_embedding_is_tied_resumes_tied(job):
    write_model(job.model, "llama", tie_word_embeddings=True)
    settings = TEN_ADAMW_STEPS | FRESH_LORA | {"lora_modules_to_save": ["embed_tokens", "lm_head"], "save_steps": 5}
    run = job.train(**settings)
    resumed = job.train(**settings, peft_ensure_weight_tying=False, resume_from_checkpoint=run.output / "checkpoint-5")
    assert "are one tensor" in resumed.stderr
    assert_identical_runs(resumed, run)


def test_pefts_adapter_on_the_router_is_named_and_its_remedy_works(job):
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "mixtral"), target_modules="all-linear")
    assert "`gate.weight` matches no stack of experts. Merge this adapter" in job.refusal(**from_adapter(adapter))
    merged = load(job, adapter).merge_and_unload()
    merged.save_pretrained(job.folder / "merged")
    assert job.evaluate(base_model=job.folder / "merged") == reference_evaluation(merged)
