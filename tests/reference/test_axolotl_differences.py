"""A key that does something else in Axolotl is noted, with the setting that gives Axolotl's result."""

import json
import re

import pytest
import torch
import yaml
from parity import FRESH_LORA, GRADIENT_STEP, SAMPLES, assert_equal
from tiny_models import (
    TOKENIZER_SIZE,
    load_model,
    read_json,
    read_tensors,
    trainable,
    with_adapter,
    write_model,
    write_tokenizer,
)
from transformers import GPT2Tokenizer

WRITTEN_FOR_AXOLOTL = {"flash_attention": True}
BOTH_SAVED = FRESH_LORA | {"lora_modules_to_save": ["embed_tokens", "lm_head"]}


def remedies(stderr):
    return re.findall(r"For Axolotl's result, (.*)\.", stderr)


def follow(job, **settings):
    """The settings with the one remedy that both verbs give, after which neither has any."""
    (remedy,) = remedies(job.run("config", **settings).stderr)
    assert remedies(job.train(**settings).stderr) == [remedy]
    followed = settings | yaml.safe_load(re.search("`(.*)`", remedy)[1])
    if remedy.endswith("in its place"):
        followed["lora_target_linear"] = None
    assert not remedies(job.run("config", **followed).stderr)
    return followed


def test_muon_names_its_scale(job):
    write_model(job.model, "llama")
    assert follow(job, optimizer="muon")["muon_scale"] == "match_adamw"
    assert json.loads(job.run("config", "--json", optimizer="muon").stdout)["muon_scale"] == "spectral"


@pytest.mark.parametrize(("family", "changes"), [("mixtral", {}), ("qwen3_moe", {"mlp_only_layers": []})])
def test_linear_targets_beside_experts(job, family, changes):
    """Axolotl gives PEFT the names of the model's linear modules."""
    model = load_model(write_model(job.model, family, **changes))
    names = {name.split(".")[-1] for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    expected = trainable(with_adapter(model, target_modules=sorted(names - {"lm_head"})))
    theirs = sum(tensor.numel() for tensor in expected.values())
    run = job.train(**FRESH_LORA)
    ours = sum(tensor.numel() for tensor in read_tensors(run.output).values())
    assert f"{ours:,} weights against {theirs:,}" in run.stderr
    assert (
        sum(tensor.numel() for tensor in read_tensors(job.train(**follow(job, **FRESH_LORA)).output).values()) == theirs
    )


def test_early_stopping_exports_the_best_step_when_told(job):
    write_model(job.model, "llama")
    settings = {"optimizer": "sgd", "learning_rate": 300, "max_steps": 4, "eval_steps": 1, "early_stopping_patience": 1}
    settings |= {"test_datasets": job.dataset(SAMPLES[:2]), "save_dtype": "float32"}
    run = job.train(**follow(job, **settings))
    losses = run.column("eval_loss")
    assert job.evaluate(**settings, base_model=run.output)["eval_loss"] == pytest.approx(min(losses))
    assert min(losses) < losses[-1]


def test_four_checkpoints_are_kept_when_told(job):
    write_model(job.model, "llama")
    assert job.train(**follow(job, max_steps=6, save_steps=1)).checkpoints() == [3, 4, 5, 6]


def test_saved_tied_matrices_are_untied_when_told(job):
    write_model(job.model, "llama", tie_word_embeddings=True)
    settings = BOTH_SAVED | GRADIENT_STEP
    start = load_model(job.model).lm_head.weight

    def changes(run):
        tensors = read_tensors(run.output)
        return [tensors[f"base_model.model.{name}.weight"] - start for name in ("model.embed_tokens", "lm_head")]

    untied = job.train(**follow(job, **settings))
    (embedding, head), (tied, _) = changes(untied), changes(job.train(**settings))
    assert_equal({"sum": embedding + head}, {"sum": tied})
    assert embedding.norm() > 0 and head.norm() > 0 and not torch.allclose(embedding, head)
    assert "ensure_weight_tying" not in read_json(untied.output / "adapter_config.json")
    assert "peft_ensure_weight_tying: false" in (untied.output / "drover.yaml").read_text()


def test_tokenizer_type_gives_its_ids_by_way_of_a_saved_tokenizer(job):
    write_tokenizer(write_model(job.model, "mistral", vocab_size=TOKENIZER_SIZE))
    settings_file = job.model / "tokenizer_config.json"
    settings_file.write_text(json.dumps(read_json(settings_file) | {"add_prefix_space": True}))
    settings = {"datasets": job.dataset([{"text": "a fox"}], append_eos=False), "tokenizer_type": "GPT2Tokenizer"}

    def ids(**more):
        job.run("preprocess", "--dump", "dump.jsonl", **settings | more)
        return read_json(job.folder / "dump.jsonl")["input_ids"]

    (remedy,) = remedies(job.run("config", **settings).stderr)
    assert "`GPT2Tokenizer`" in remedy and "`tokenizer_config`" in remedy
    tokenizer = GPT2Tokenizer.from_pretrained(job.model)
    tokenizer.save_pretrained(job.folder / "saved")
    assert ids() != tokenizer("a fox")["input_ids"] == ids(tokenizer_config="saved")


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"lr_scheduler": "cosine", "max_steps": 250}, "set `warmup_steps: 7`"),
        ({"lr_scheduler": "linear", "max_steps": 9000}, "set `warmup_steps: 100`"),
        ({"lr_scheduler": "linear", "max_steps": 40}, "set `warmup_steps: 2`"),
        ({"lr_scheduler": "linear", "max_steps": None}, "set `warmup_steps` to that number"),
        ({"lr_scheduler": "linear", "warmup_steps": 1}, "set `warmup_steps: 2`"),
        ({"sample_packing": True, "eval_sample_packing": False}, "set `dataloader_drop_last: true`"),
        ({"val_set_size": 2, "load_best_model_at_end": True}, "remove it"),
        ({"datasets": None, "pretraining_dataset": ["a", "b"]}, "remove the others"),
    ],
)
def test_lesser_differences_are_said_of_a_config_written_for_axolotl(job, settings, remedy):
    assert remedies(job.run("config", **settings | WRITTEN_FOR_AXOLOTL).stderr) == [remedy]
    assert not remedies(job.run("config", **settings).stderr)


def test_nothing_is_said_where_nothing_differs(job):
    write_model(job.model, "llama", tie_word_embeddings=False)
    best = {"val_set_size": 2, "load_best_model_at_end": True, "eval_steps": 2, "save_steps": 4, "save_total_limit": 2}
    for settings in (
        BOTH_SAVED,
        best | {"early_stopping_patience": 2},
        {"tokenizer_type": "AutoTokenizer", "optimizer": "muon", "muon_scale": "spectral"},
        {"lr_scheduler": "cosine", "max_steps": 33},
        {
            "base_model": write_model(job.folder / "experts", "mixtral"),
            "adapter": "lora",
            "lora_target_modules": "all-linear",
        },
    ):
        assert "Axolotl" not in job.run("config", **settings | WRITTEN_FOR_AXOLOTL).stderr


def test_config_judges_a_hub_model_by_the_cache_or_else_by_its_name(job, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(job.folder / "hub"))
    assert "if the model has experts" in job.run("config", **FRESH_LORA, base_model="owner/Big-30B-A3B").stderr
    assert "if the model ties them" in job.run("config", **BOTH_SAVED, base_model="owner/plain").stderr
    assert job.run("config", **FRESH_LORA, base_model="owner/plain").stderr == ""
    repository, commit = job.folder / "hub/models--owner--plain", "a" * 40
    write_model(repository / "snapshots" / commit, "mixtral")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert "adapts the experts too" in job.run("config", **FRESH_LORA, base_model="owner/plain").stderr
