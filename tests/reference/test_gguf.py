"""GGUF exports, against llama.cpp's own library and tools."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import tiny_tokenizers as tiny
import torch
from conftest import run
from tiny_families import FAMILIES, RECENT, YARN
from tiny_models import CHAT_TEMPLATE, edit_tensors, load_model, read_tensors, write_adapter, write_model
from tokenizers import Regex, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

VOCABULARY = 530  # A few more rows than the tokenizers have tokens.
IDS = [17, 300, 5, 411, 90, 91, 17, 250, 33, 500, 8, 129, 64, 300]
# Model-written.
AWKWARD = [
    *tiny.CORPUS,
    "a\n\n\n b\t\tc  \r\n 12345 1,000.50 I'LL we'Re",
    "camelCaseHTTPServer /usr/bin/\n#[derive] `x` $$ ~=>",
    "🐑\u200d🐕 नमस्ते \u00a0\u3000x \x7f 𝔘 ",
]
FOUR_BLOCKS = {"num_hidden_layers": 4}
NO_WINDOW = {"sliding_window": None}
NO_BIAS = {"attention_bias": False}
EQUAL_HEADS = {"linear_value_head_dim": 10}
# Published models are so. The tiny ones also have settings that llama.cpp's architecture lacks.
AS_PUBLISHED = {
    "falcon_grouped": {"bias": False},
    "lfm2": {"conv_bias": False},
    "mistral": NO_WINDOW,
    "ministral": {"layer_types": ["full_attention"] * 2},
    "mixtral": NO_WINDOW,
    "qwen3_moe": {"mlp_only_layers": [], "norm_topk_prob": True},
    "qwen3_5": EQUAL_HEADS,
    "qwen3_5_moe": EQUAL_HEADS,
    "qwen3_next": EQUAL_HEADS | NO_BIAS | {"mlp_only_layers": []},
    "gemma4": {"vocab_size_per_layer_input": VOCABULARY},
    "gpt_oss": {"rope_parameters": YARN},
    "deepseek_v2": {"topk_method": "greedy"},
    "deepseek_v3": NO_BIAS,
    "mamba2": {"use_bias": False, "time_step_limit": [0.0, float("inf")], "state_size": 8},
    "nemotron_h": {"hybrid_override_pattern": "M*E", "ssm_state_size": 8, "time_step_min": 1e-9},
    "falcon_h1": {"mamba_d_state": 6},
    "granitemoehybrid": {"mamba_d_state": 8},
    "olmo3": {"rope_scaling": YARN | {"rope_theta": 500000.0}},
    "qwen2_5_vl": {"rms_norm_eps": 1e-6},
    "smollm3": FOUR_BLOCKS | {"no_rope_layer_interval": 4},
    "afmoe": FOUR_BLOCKS | {"global_attn_every_n_layers": 4},
    "arcee": {"mlp_bias": False},
    "nemotron": {"head_dim": 10, "partial_rotary_factor": 0.6},
}
LONG = {"type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 3.0, 4.0]}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS = {
    "llama3_rope": ("llama", {"rope_parameters": LLAMA3}),
    "linear_rope": ("gemma3", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "long_rope": ("phi3", {"rope_scaling": LONG, "original_max_position_embeddings": 8}),
    "tied_own_head": ("olmo3", {"tie_word_embeddings": True}),
    "tied_multipliers": ("falcon_h1", {"tie_word_embeddings": True, "mamba_rms_norm": False}),
    "dense_nemotron_h": ("nemotron_h", {"hybrid_override_pattern": "M-*-"}),
    "dense_granite": ("granitemoehybrid", {"num_local_experts": 0, "position_embedding_type": "rope"}),
}
CASES = {name: (name, {}) for name in FAMILIES | RECENT if name != "nanochat"} | VARIANTS


def write_tokenizer(folder, file, **config):
    """Without the tokens whose options llama.cpp has no place for."""
    file["added_tokens"] = [it | {"lstrip": False} for it in file["added_tokens"] if it["id"] < 4]
    special = {"eos_token": file["added_tokens"][-1]["content"], "tokenizer_class": "PreTrainedTokenizerFast"}
    return tiny.write_folder(folder, file, **special | config)


@pytest.fixture
def model(tmp_path):
    def write(family="llama", tokenizer=tiny.qwen, template=None, **changes):
        folder = tmp_path / "model"
        write_model(folder, family, vocab_size=VOCABULARY, **AS_PUBLISHED.get(family, {}) | changes)
        return write_tokenizer(folder, tokenizer(), chat_template=template)

    return write


@pytest.fixture
def llama_cpp(programs, tmp_path):
    def ask(file="model.gguf", texts=(), ids=()):
        answer = json.loads(
            run(programs / "llama_cpp", tmp_path / file, input=json.dumps({"texts": texts, "ids": ids}))
        )
        return answer | {"logits": torch.tensor(answer.get("logits", [])).view(len(ids), VOCABULARY)}

    return ask


def tool(name):
    return Path(os.environ["DROVER_ENV"], "bin", name)


def assert_same_logits(actual, folder, adapter=None, tolerance=2e-4):
    expected = load_model(folder, adapter).eval()(input_ids=torch.tensor([IDS])).logits[0].detach()
    assert (actual - expected).norm() / expected.norm() < tolerance


@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_gives_the_logits_of_transformers_and_the_loss_of_drover(job, drover, model, llama_cpp, case):
    family, changes = CASES[case]
    folder = model(family, **changes)
    drover("export", folder, "model.gguf", "--format", "gguf", "--quantize", "f32")
    logits = llama_cpp(ids=IDS)["logits"]
    # On a CPU, llama.cpp looks GELU up in a table of fp16 values.
    tolerance = (
        3e-3 if family.startswith(("gemma", "gpt2", "phi", "falcon")) and family not in ("phi3", "falcon_h1") else 2e-4
    )
    assert_same_logits(logits, folder, tolerance=tolerance)
    loss = job.evaluate(datasets=job.dataset([{"input_ids": IDS}]))["eval_loss"]
    assert torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(IDS[1:])) == pytest.approx(loss, rel=tolerance)


def splitting_at(*patterns, **stages):
    steps = (pre.Split(Regex(pattern), "isolated") for pattern in patterns)
    return lambda: tiny.byte_level(pre_tokenizer=tiny.split_then_bytes(*steps), **stages)


UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+END|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*END"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK = (
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GEMMA_TOKENS, SPACES = ["<pad>", "<bos>", "<eos>", "<unk>"], normalizers.Replace(" ", "▁")
TOKENIZERS = {
    "gpt2": tiny.byte_level,
    "smollm": lambda: tiny.byte_level(pre_tokenizer=pre.Sequence([pre.Digits(True), pre.ByteLevel(False)])),
    "llama3": tiny.llama3,
    "glm": splitting_at(tiny.LLAMA3_WORDS),
    "qwen": tiny.qwen,
    "tekken": splitting_at(TEKKEN.replace("END", ""), model={"ignore_merges": True}),
    "gpt_oss": splitting_at(
        TEKKEN.replace("END", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?").replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    ),
    "deepseek": splitting_at(r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+", DEEPSEEK),
    "falcon": tiny.falcon,
    "llama2": tiny.llama2,
    "gemma": tiny.gemma,
    "gemma4": lambda: tiny.sentencepiece(GEMMA_TOKENS, normalizer=SPACES, pre_tokenizer=pre.Split("\n", "contiguous")),
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_awkward_text_gets_the_same_ids(drover, model, llama_cpp, name):
    folder = model("gemma4_unified" if name == "gemma4" else "llama", TOKENIZERS[name])
    assert "other ids" not in drover("export", folder, "model.gguf").stderr
    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts = [*AWKWARD, f"one{tokenizer.eos_token}two {tokenizer.eos_token} three"]
    assert llama_cpp(texts=texts)["tokens"] == tokenizer(texts)["input_ids"]


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"family": "mistral", "sliding_window": 5}, "agrees only within 5 tokens"),
        ({"family": "gpt_oss", "rope_parameters": YARN | {"truncate": False}}, "YaRN"),
        ({"tokenizer": splitting_at(r"\w\w")}, "some texts get other ids"),
        ({"tokenizer": lambda: tiny.byte_level(normalizer=normalizers.Lowercase())}, "some texts get other ids"),
        ({"tokenizer": tiny.qwen}, "NFC"),
        ({"tokenizer": tiny.mistral}, "puts a space after each special token"),
    ],
)
def test_what_llama_cpp_does_differently_is_named(drover, model, changes, warning):
    assert warning in drover("export", model(**changes), "model.gguf").stderr


@pytest.mark.parametrize(
    ("family", "changes", "lack"),
    [
        ("nanochat", {}, "llama.cpp does not run nanochat models"),
        ("arcee", {"mlp_bias": True}, "has no bias in the MLP"),
        ("lfm2", {"conv_bias": True}, "has no tensor for model.layers.0.conv"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, "has no plain MLP"),
        ("llama", {"hidden_act": "relu"}, "has no choice of the activation"),
    ],
)
def test_what_llama_cpp_lacks_is_refused_by_name(drover, model, tmp_path, family, changes, lack):
    assert lack in drover("export", model(family, **changes), "model.gguf", code=2).stderr
    assert not list(tmp_path.glob("*gguf*"))


def test_an_adapter_is_merged(drover, model, llama_cpp, tmp_path):
    folder = model("llama_biased")
    adapter = write_adapter(tmp_path / "adapter", folder)
    drover("export", adapter, "model.gguf", "--quantize", "f32")
    assert_same_logits(llama_cpp(ids=IDS)["logits"], folder, adapter)


def test_a_run_and_its_checkpoint_bring_their_template_and_stop_tokens(job, drover, model, llama_cpp, tmp_path):
    model(tokenizer=tiny.byte_level)
    chat = [{"role": "user", "content": "hill"}, {"role": "assistant", "content": "sheep"}]
    settings = {"chat_template_jinja": CHAT_TEMPLATE.replace("<|end|>", "<fin>"), "eot_tokens": ["<fin>"]}
    settings |= {"special_tokens": {"additional_special_tokens": ["<fin>"]}, "max_steps": 1, "save_steps": 1}
    trained = job.train(**settings, datasets=job.dataset([{"messages": chat}] * 6), sequence_len=64).output
    tokenizer = AutoTokenizer.from_pretrained(trained)
    for source in (trained, trained / "checkpoint-1"):
        drover("export", source, "model.gguf", "--quantize", "f32", "--overwrite")
        loaded = llama_cpp(ids=IDS)
        assert_same_logits(loaded["logits"], trained)
        assert loaded["template"] == tokenizer.chat_template
        assert {tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<fin>")} <= set(loaded["stop_tokens"])
    modelfile = (tmp_path / "Modelfile").read_text()
    assert modelfile.startswith("FROM ./model.gguf\nTEMPLATE ") and 'PARAMETER stop "<fin>"' in modelfile
    assert '"<fin>assistant\\n"' in modelfile


@pytest.mark.parametrize("kind", ["f16", "bf16", "q8_0", "q4_k_m"])
def test_the_tensors_are_those_of_llama_quantize(drover, model, tmp_path, kind):
    """The MLP's width holds whole blocks of 256, and the model's only blocks of 32."""
    sizes = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 8, "tie_word_embeddings": False}
    folder = model(**sizes)
    drover("export", folder, "f32.gguf", "--quantize", "f32")
    drover("export", folder, "ours.gguf", "--quantize", kind)
    subprocess.run(
        [tool("llama-quantize"), "f32.gguf", "theirs.gguf", kind], cwd=tmp_path, check=True, capture_output=True
    )

    def digests(file):
        return sorted(
            line.replace(file, "")
            for line in run(tool("llama-gguf-hash"), file, cwd=tmp_path).splitlines()
            if ":" in line
        )

    assert len(digests("ours.gguf")) == 75 and digests("ours.gguf") == digests("theirs.gguf")


def test_no_file_of_the_users_is_replaced(drover, model, tmp_path):
    folder = model()
    (tmp_path / "Modelfile").write_text("FROM mine\n")
    drover("export", folder, "model.gguf")
    assert (tmp_path / "Modelfile").read_text() == "FROM mine\n" and (tmp_path / "model.gguf.Modelfile").exists()
    before = (tmp_path / "model.gguf").read_bytes()
    assert "--overwrite" in drover("export", folder, "model.gguf", code=2).stderr
    name = "model.layers.1.mlp.up_proj.weight"
    edit_tensors(folder, {name: read_tensors(folder)[name] * 1e7})
    assert "--quantize bf16" in drover("export", folder, "model.gguf", "--quantize=f16", "--overwrite", code=2).stderr
    assert (tmp_path / "model.gguf").read_bytes() == before
