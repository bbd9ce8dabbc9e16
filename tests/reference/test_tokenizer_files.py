"""Which files decide a run's tokenizer, and what an export holds for the readers that its base works with."""

import shutil

import pytest
from mock_hub import MODEL, contents
from parity import FRESH_LORA, assert_identical, from_adapter
from tiny_models import edit_json, load_model, read_json, read_tensors, write_adapter, write_model
from tiny_tokenizers import gemma, llama2, llama3, qwen, write_folder
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = "  the sheep</s> walk 1200 miles"  # The classes differ on its spaces and its digits.
LLAMA = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
BYTES = {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"}
SENTENCEPIECE_FILES = {"tokenizer.model": b"\n\x0e\n\x05<unk>\x15\x00\xff"}
GPT2_FILES = {"vocab.json": b'{"a": 0}', "merges.txt": b"#version: 0.2\n"}


def write_base(job, family, tokenizer, files=None, **config):
    write_folder(write_model(job.model, family, vocab_size=540), tokenizer, **config)
    for name, content in (files or {}).items():
        (job.model / name).write_bytes(content)


def copy_tokenizer(job, folder):
    folder.mkdir(exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(job.model / name, folder)
    return folder


def texts(job, text=TEXT):
    return job.dataset([{"text": text}], type="completion")


def preprocess(job, env=None, **settings):
    """The ids of TEXT without the EOS that ends its sample, and the log."""
    dump = job.new_path("dump.jsonl")
    result = job.drover("preprocess", job.config(datasets=texts(job), **settings), "--dump", dump, env=env)
    return read_json(dump)["input_ids"][:-1], result.stderr


def ids_in_transformers(folder):
    return AutoTokenizer.from_pretrained(folder).encode(TEXT)


def ids_in_the_file(folder):
    """As transformers 4 has them."""
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids


def merge(job, adapter):
    output = job.new_path("merge")
    job.run("merge-lora", **from_adapter(adapter), output_dir=output)
    return output / "merged"


@pytest.mark.parametrize("name", ["LlamaTokenizerFast", "CodeLlamaTokenizer", "GemmaTokenizer"])
def test_a_byte_level_file_under_a_sentencepiece_class_is_taken_as_it_is(job, name):
    write_base(job, "llama", llama3(), tokenizer_class=name, legacy=True, **BYTES)
    ids, log = preprocess(job)
    assert ids == ids_in_the_file(job.model)
    assert log.count("is taken as it is") == 1 and "transformers 5.17" in log and "warning" not in log

    export = job.train(datasets=texts(job)).output
    assert read_json(export / "tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert ids == ids_in_the_file(export) == ids_in_transformers(export)
    assert AutoTokenizer.from_pretrained(export).decode(ids[1:]) == TEXT


def test_a_class_that_the_model_type_imposes_does_not_garble_another_kind_of_vocabulary(job):
    write_base(job, "qwen2", llama2(), **LLAMA)
    ids, log = preprocess(job)
    assert ids == ids_in_the_file(job.model)
    assert "transformers 5 reads that of every qwen2 model as Qwen2Tokenizer" in log


OVERRULED = {"mistral": (llama2, LLAMA), "qwen2": (llama3, BYTES | {"tokenizer_class": "PreTrainedTokenizerFast"})}


@pytest.mark.parametrize("family", OVERRULED)
def test_the_base_decides_the_class_of_a_tokenizer_without_a_config_beside_it(job, family):
    build, config = OVERRULED[family]
    write_base(job, family, build(), **config)
    expected = ids_in_transformers(job.model)
    alone = copy_tokenizer(job, job.folder / "alone")
    adapter = copy_tokenizer(job, write_adapter(job.folder / "adapter", job.model))
    assert expected != ids_in_transformers(alone)
    assert preprocess(job, tokenizer_config=alone)[0] == preprocess(job, **from_adapter(adapter))[0] == expected

    (alone / "config.json").write_text('{"model_type": "llama"}')
    assert preprocess(job, tokenizer_config=alone)[0] == ids_in_transformers(alone) != expected


@pytest.mark.parametrize("has_config", [True, False])
def test_a_tokenizer_from_the_hub_is_the_same_on_a_cold_cache_and_a_warm_one(job, hub, has_config):
    write_base(job, "mistral", llama2(), **LLAMA)
    remote = copy_tokenizer(job, job.folder / "remote")
    if has_config:
        (remote / "config.json").write_text('{"model_type": "llama"}')
    hub.push(contents(remote))
    env = {"HF_ENDPOINT": hub.endpoint, "HF_HUB_CACHE": str(hub.home / "hub")}
    cold, _ = preprocess(job, env, tokenizer_config=MODEL)
    hub.fetch("config", code=0 if has_config else 2)
    assert cold == preprocess(job, env, tokenizer_config=MODEL)[0]
    assert cold == ids_in_transformers(remote if has_config else job.model)


@pytest.mark.parametrize("text", ["the sheep", TEXT], ids=["same_ids", "other_ids"])
def test_a_checkpoint_whose_tokenizer_was_read_without_the_base_resumes_if_its_ids_stay(job, text):
    write_base(job, "mistral", llama2(), **LLAMA)
    alone = copy_tokenizer(job, job.folder / "alone")
    (alone / "config.json").write_text("{}")  # It is then read as earlier releases read it without the file.
    settings = {"tokenizer_config": alone, "datasets": texts(job, text), "learning_rate": 1e-2, "max_steps": 4}
    whole = job.train(**settings, save_steps=2)
    settings["resume_from_checkpoint"] = whole.output / "checkpoint-2"
    (alone / "config.json").unlink()
    if text == TEXT:
        assert "the training data" in job.refusal(**settings)
    else:
        assert_identical(read_tensors(job.train(**settings).output), read_tensors(whole.output))


BASES = {
    "llama2": ("llama", llama2, SENTENCEPIECE_FILES, LLAMA),
    "mistral": ("mistral", llama2, SENTENCEPIECE_FILES, LLAMA | {"add_prefix_space": True}),
    "phi3": ("phi3", llama2, SENTENCEPIECE_FILES, LLAMA),
    "phi4": ("phi3", llama3, GPT2_FILES, BYTES | {"tokenizer_class": "GPT2Tokenizer"}),
    "gemma": ("gemma2", gemma, SENTENCEPIECE_FILES, {"tokenizer_class": "GemmaTokenizer"}),
    "qwen": ("qwen2", qwen, GPT2_FILES, {"tokenizer_class": "Qwen2Tokenizer"}),
}


@pytest.mark.parametrize("base", BASES)
def test_an_exported_model_has_its_bases_class_and_vocabulary_files(job, base):
    """llama.cpp's converter and transformers 4 go by them."""
    family, build, files, config = BASES[base]
    write_base(job, family, build(), files, **config)
    expected = ids_in_transformers(job.model)
    run = job.train(datasets=texts(job), max_steps=2, save_steps=1)
    job.drover("export", run.output / "checkpoint-1", job.folder / "exported")
    adapter = job.train(**FRESH_LORA, datasets=texts(job)).output
    assert ids_in_transformers(adapter) == ids_in_the_file(adapter) == expected
    for name in files:
        (adapter / name).unlink()  # As in those of PEFT, and of earlier releases.

    for export in (run.output, job.folder / "exported", merge(job, adapter)):
        assert {name: (export / name).read_bytes() for name in files} == files
        saved = read_json(export / "tokenizer_config.json")
        assert saved["tokenizer_class"] == config["tokenizer_class"]
        assert ids_in_transformers(export) == ids_in_the_file(export) == expected
        if "tokenizer.model" in files:  # transformers 4 builds its post-processor from the first two.
            assert (saved["add_bos_token"], saved["add_eos_token"], saved.get("add_prefix_space")) == (
                True,
                False,
                None,
            )


def test_the_vocabulary_files_come_along_from_the_hub(job, hub):
    write_base(job, "phi3", llama2(), SENTENCEPIECE_FILES, **LLAMA)
    hub.push(contents(job.model))
    config = job.config(base_model=MODEL, datasets=texts(job), output_dir="out")
    job.drover("train", config, env={"HF_ENDPOINT": hub.endpoint, "HF_HUB_CACHE": str(hub.home / "hub")})
    assert (job.folder / "out/tokenizer.model").read_bytes() == SENTENCEPIECE_FILES["tokenizer.model"]


def test_another_vocabulary_takes_nothing_from_the_bases(job):
    write_base(job, "mistral", llama2(), SENTENCEPIECE_FILES, **LLAMA)
    other = write_folder(job.folder / "other", llama3(), **BYTES)
    export = job.train(tokenizer_config=other, datasets=texts(job)).output
    assert not (export / "tokenizer.model").exists()
    saved = read_json(export / "tokenizer_config.json")
    assert saved["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert saved["model_input_names"] == ["input_ids", "attention_mask"]


def test_an_export_points_to_no_code_that_it_lacks(job):
    write_base(job, "phi3", llama2(), **LLAMA)
    auto_map = {"AutoConfig": "configuration_phi3.Phi3Config", "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}
    edit_json(job.model / "config.json", auto_map=auto_map)
    export = job.train(datasets=texts(job)).output
    model = AutoModelForCausalLM.from_pretrained(export, trust_remote_code=True)
    assert_identical(model.state_dict(), read_tensors(job.model))
    assert read_json(export / "config.json") | {"auto_map": auto_map} == read_json(job.model / "config.json")


LINEAR = {"rope_type": "linear", "factor": 2.0}


@pytest.mark.parametrize(
    ("family", "rotary", "older"),
    [
        ("llama", {"rope_type": "default", "rope_theta": 50.0}, {"rope_theta": 50}),
        ("llama", LINEAR | {"rope_theta": 50.0}, {"rope_theta": 50, "rope_scaling": LINEAR}),
        (
            "gemma3",
            {
                "full_attention": LINEAR | {"rope_theta": 50.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
            },
            {"rope_theta": 50, "rope_local_base_freq": 20, "rope_scaling": LINEAR},
        ),
    ],
    ids=["theta", "scaling", "by_layer_type"],
)
def test_overridden_rotary_settings_are_also_spelt_for_transformers_4(job, family, rotary, older):
    write_model(job.model, family)
    export = job.train(overrides_of_model_config={"rope_parameters": rotary}).output
    saved = read_json(export / "config.json")
    assert {key: value for key, value in saved.items() if "rope" in key} == older | {"rope_parameters": rotary}
    assert load_model(export).config.rope_parameters == rotary


def test_tekken_alone_is_named(job, hub):
    (write_model(job.model, "ministral") / "tekken.json").write_text("{}")
    assert "has tekken.json but no tokenizer.json" in job.refusal(datasets=texts(job))
    assert_identical(read_tensors(job.train().output), read_tensors(job.model))  # Ready ids need no tokenizer.
    hub.push(contents(job.model))
    assert "only tekken.json" in hub.fetch("tokenizer", code=2).messages

    (job.model / "config.json").rename(job.model / "params.json")
    assert "has params.json and no config.json" in job.refusal(datasets=texts(job))
