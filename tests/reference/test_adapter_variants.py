"""DoRA, rank and alpha patterns, trainable tokens, LoRA+, `embedding_lr` and NEFTune, against peft and PyTorch."""

import numpy
import pytest
import torch
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    SAMPLES,
    SAMPLES_PER_STEP,
    TEN_ADAMW_STEPS,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    count_targets,
    from_adapter,
    greedy_flags,
    greedy_text,
    logits,
    reference_evaluation,
    reference_loss,
    reference_training,
)
from peft import PeftModel
from peft.optimizers import create_loraplus_optimizer
from tiny_models import (
    TOKENIZER_SIZE,
    load_model,
    random_samples,
    read_tensors,
    trainable,
    write_adapter,
    write_model,
    write_tokenizer,
)
from transformers.integrations.neftune import neftune_post_forward_hook

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PATTERNS = {
    "rank_pattern": {"k_proj": 5, r"layers\.1\..*down_proj": 1},
    "alpha_pattern": {"v_proj": 11, "up_proj": 0.5},
}
TOKENS = [7, 0, 21, 3]
TIED, UNTIED = {"tie_word_embeddings": True}, {"tie_word_embeddings": False}
# A family, its changes, and PEFT's options.
VARIANTS = {
    "dora": ("llama_biased", {}, {"use_dora": True}),
    "dora on fused layers": ("gpt2", {}, {"use_dora": True, "use_rslora": True}),
    "dora on some layers": ("qwen3", {}, {"use_dora": True, "target_modules": ["k_proj", "up_proj", "o_proj"]}),
    "patterns": ("llama", {}, PATTERNS | {"use_rslora": True}),
    "tied tokens": ("gemma2", TIED, {"trainable_token_indices": TOKENS}),
    "untied tokens": ("llama", UNTIED, {"trainable_token_indices": {"embed_tokens": TOKENS, "lm_head": [21, 4]}}),
    "tokens that untie": ("llama", TIED, {"trainable_token_indices": {"embed_tokens": TOKENS, "lm_head": [21, 4]}}),
}
LAYOUTS = ["shard2 tensor2", "pipeline2 tensor2 sequence1"]


def merged(job, adapter, **settings):
    job.run("merge-lora", **from_adapter(adapter) | settings, output_dir=job.folder / "merge")
    return load_model(job.folder / "merge/merged")


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_adapter_from_peft_trains_and_merges_as_there(job, variant):
    family, changes, options = VARIANTS[variant]
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, family, **changes), **options)
    settings = GRADIENT_STEP | from_adapter(adapter) | {"global_batch_size": SAMPLES_PER_STEP}
    expected = reference_training(load_model(job.model, adapter), **settings)
    for layout in ["shard1", *(LAYOUTS if variant in ("dora", "patterns", "tied tokens", "untied tokens") else [])]:
        assert_same_training(job.training(*flags(layout), **settings), expected)
    assert_equal(logits(merged(job, adapter)), logits(load_model(job.model, adapter)))


ALL_AT_ONCE = FRESH_LORA | {"peft_use_dora": True, "peft_trainable_token_indices": TOKENS, "lora_dropout": 0.1}
ALL_AT_ONCE |= {f"lora_{key}": value for key, value in PATTERNS.items()}
ALL_AT_ONCE |= {"loraplus_lr_ratio": 3, "embedding_lr": 1e-2, "neftune_noise_alpha": 5}


def test_a_new_adapter_starts_at_the_base_resumes_exactly_and_loads_in_peft(job):
    tokenizer = write_tokenizer(write_model(job.model, "llama", **TIED))
    settings = TEN_ADAMW_STEPS | ALL_AT_ONCE | {"test_datasets": job.dataset(SAMPLES), "save_steps": 4}
    run = job.train(**settings, eval_on_start=True)
    in_peft = load_model(job.model, run.output)
    losses = [reference_evaluation(model)["eval_loss"] for model in (load_model(job.model), in_peft)]
    first, *_, last = run.column("eval_loss")
    assert [first, last] == losses
    assert read_tensors(run.output)["base_model.model.model.layers.0.self_attn.k_proj.lora_A.weight"].shape[0] == 5
    assert job.drover("generate", run.output, *greedy_flags("abc", 8)).stdout == greedy_text(
        in_peft, tokenizer, "abc", 8
    )
    assert "`peft_use_dora` differs" in job.refusal(**from_adapter(run.output), peft_use_dora=False)
    resumed = job.train(**settings, eval_on_start=True, resume_from_checkpoint=run.output / "checkpoint-4")
    assert_identical_runs(resumed, run)
    assert_equal(read_tensors(job.train(*flags("context2 tensor2"), **settings).output), read_tensors(run.output))


def test_dora_on_a_quantised_base_starts_as_that_base(job):
    write_model(job.model, "llama")
    plain, dora = (job.train(**FRESH_LORA, load_in_4bit=True, peft_use_dora=uses) for uses in (False, True))
    assert dora.column("loss") == pytest.approx(plain.column("loss"), rel=1e-6)


def test_two_new_tokens_cost_two_rows(job):
    write_tokenizer(write_model(job.model, "llama", vocab_size=TOKENIZER_SIZE, **TIED))
    new = [TOKENIZER_SIZE, TOKENIZER_SIZE + 1]
    samples = random_samples(rows=2, vocabulary=TOKENIZER_SIZE + 2)
    settings = FRESH_LORA | {"tokens": ["<a>", "<b>"], "peft_trainable_token_indices": new}
    data = job.dataset(samples)
    run = job.train(**TEN_ADAMW_STEPS | settings, datasets=data, test_datasets=data)
    assert "cannot be learnt" not in run.stderr
    assert [len(tensor) for name, tensor in read_tensors(run.output).items() if "lora_" not in name] == [2]
    in_peft = load_model(job.model, run.output, embedding_rows=TOKENIZER_SIZE + 2)
    expected = reference_evaluation(in_peft, samples)["eval_loss"]
    assert run.column("eval_loss")[-1] == expected
    assert job.evaluate(**from_adapter(run.output), datasets=data)["eval_loss"] == expected
    assert_equal(logits(merged(job, run.output), samples), logits(in_peft, samples))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"peft_trainable_token_indices": [10**6]}, "is outside the"),
        ({"peft_trainable_token_indices": [3, 3]}, "listed twice"),
        ({"peft_trainable_token_indices": {"norm": [1]}}, "neither the token embedding nor"),
        ({"peft_trainable_token_indices": [1], "lora_modules_to_save": ["embed_tokens"]}, "trained already"),
        ({"lora_rank_pattern": {"q_prj": 2}}, "`q_prj` matches no adapted layer"),
        ({"lora_alpha_pattern": {"(": 2}}, "not a regular expression"),
        ({"peft_use_dora": True, "lora_target_modules": ["lm_head"]}, "DoRA is not supported on"),
    ],
)
def test_a_variant_that_cannot_apply_is_refused(job, settings, words):
    write_model(job.model, "llama")
    assert words in job.refusal(**FRESH_LORA | settings)


ADAM = {"lr": 3e-3, "betas": (0.8, 0.95), "eps": 1e-4}


def test_loraplus_has_pefts_learning_rates(job):
    options = {"target_modules": ["embed_tokens", "q_proj", "down_proj"]}
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama", **UNTIED), **options)

    def load(folder):
        return PeftModel.from_pretrained(load_model(job.model), folder, is_trainable=True).eval()

    model = load(adapter)
    rates = {"loraplus_lr_ratio": 4, "loraplus_lr_embedding": 1e-3}
    optimizer = create_loraplus_optimizer(model, torch.optim.AdamW, **ADAM, **rates, loraplus_weight_decay=0.1)
    expected = reference_training(model, own_optimizer=optimizer, **TEN_ADAMW_STEPS)
    after = trainable(load(job.train(**TEN_ADAMW_STEPS | rates | from_adapter(adapter)).output))
    before = trainable(load(adapter))
    assert_equal({name: after[name] - before[name] for name in after}, expected.changes)


@pytest.mark.parametrize("rate", [{"embedding_lr": 6e-4}, {"embedding_lr_scale": 0.2}])
def test_the_embedding_and_the_head_have_their_own_learning_rate(job, rate):
    model = load_model(write_model(job.model, "llama", **UNTIED))
    groups = [
        {"params": [tensor], "weight_decay": 0.1 * (tensor.ndim > 1)} for tensor in model.model.layers.parameters()
    ]
    groups += [{"params": [model.model.norm.weight], "weight_decay": 0}]
    groups += [{"params": [model.model.embed_tokens.weight, model.lm_head.weight], "weight_decay": 0.1, "lr": 6e-4}]
    expected = reference_training(model, own_optimizer=torch.optim.AdamW(groups, **ADAM), **TEN_ADAMW_STEPS)
    assert_same_training(
        job.training(*flags("shard2"), **TEN_ADAMW_STEPS | rate, global_batch_size=SAMPLES_PER_STEP), expected
    )


def random_bits(key, index):
    value = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value = (value ^ value >> shift) * factor % 2**64
    return value ^ value >> 31


def draws(site, sample, tokens, columns):
    """Drover's numbers in [0, 1) for a sample of the first step, so that the reference can use the same."""

    def key_of(seed, purpose, *keys):
        key = random_bits(0, seed)
        for part in [*purpose.encode(), *keys]:
            key = random_bits(key, part)
        return key

    def mix(value):
        for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
            value = (value ^ value >> shift) * numpy.uint32(factor)
        return value ^ value >> 15

    keys = numpy.array(
        [random_bits(key_of(42, "dropout", 1, sample), at) % 2**32 for at in range(tokens)], numpy.uint32
    )
    rows = mix(mix(keys ^ numpy.uint32(random_bits(key_of(0, site), 0) % 2**32)))
    steps = numpy.arange(columns, dtype=numpy.uint32) * numpy.uint32(0x61C88647)
    return torch.tensor((mix(rows[:, None] + steps) >> 8) / 2**24, dtype=torch.float32)


def one_sample_at_a_time(current):
    def loss(model, samples):
        total = 0
        for current["sample"], sample in enumerate(samples):
            total += reference_loss(model, [sample]) * count_targets([sample])
        return total / count_targets(samples)

    return loss


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "granitemoehybrid"])
def test_neftune_adds_noise_where_transformers_does(job, family, monkeypatch):
    model, current = load_model(write_model(job.model, family)), {}
    embedding = model.get_input_embeddings().train()
    embedding.neftune_noise_alpha = 5
    embedding.register_forward_hook(neftune_post_forward_hook)

    def uniform(tensor, low, high):
        return low + (high - low) * draws("neftune", current["sample"], *tensor.shape[1:])

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "uniform_", uniform)
        expected = reference_training(model, own_loss=one_sample_at_a_time(current), **GRADIENT_STEP)
    assert_same_training(job.training(**GRADIENT_STEP, neftune_noise_alpha=5), expected)


def test_dora_drops_inputs_as_in_peft(job):
    options = {"use_dora": True, "lora_dropout": 0.3}
    adapter = write_adapter(job.folder / "adapter", write_model(job.model, "llama_biased"), **options)
    model, current = load_model(job.model, adapter).train(), {}
    for name, module in model.get_base_model().named_modules():
        if name.endswith("lora_dropout.default"):
            site = name.replace("lora_dropout.default", "lora_A.weight")
            module.forward = lambda x, site=site: x * (draws(site, current["sample"], *x.shape[1:]) >= 0.3) / 0.7
    expected = reference_training(model, own_loss=one_sample_at_a_time(current), **GRADIENT_STEP)
    assert_same_training(job.training(**GRADIENT_STEP | from_adapter(adapter)), expected)
