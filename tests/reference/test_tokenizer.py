"""The tokenizer against AutoTokenizer: two real models, and tiny tokenizers in the shape of each family's own."""

import itertools
import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tiny_tokenizers import (
    CORPUS,
    byte_level,
    falcon,
    gemma,
    llama2,
    llama3,
    mistral,
    padded,
    qwen,
    sentencepiece,
    write_folder,
)
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

WORDS = " ".join(CORPUS).split(" ")
SPACES = " \t\n\r\v\f\x00\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u200d\u2028\u2029\u202f\u3000\ufeff▁Ġ"
BLOCKS = [
    (0x20, 0x7F),
    (0x00, 0x250),
    (0x300, 0x370),  # Combining marks.
    (0x590, 0xE00),
    (0x1100, 0x1200),  # Hangul letters, which compose.
    (0x1AB0, 0x2200),
    (0xAC00, 0xAC40),
    (0x00, 0xD800),
    (0xE000, 0x20000),
    (0x20000, 0x110000),
]


def random_texts(count, tokens=(), seed=0):
    rng = random.Random(seed)
    pieces = [
        lambda: rng.choice(WORDS),
        lambda: " " * rng.randint(1, 3),
        lambda: rng.choice(SPACES),
        lambda: "".join(chr(rng.randrange(*rng.choice(BLOCKS))) for _ in range(rng.randint(1, 4))),
        lambda: "".join(map(chr, rng.choices(range(*rng.choice(BLOCKS)), k=4))),
        lambda: rng.choice([*tokens, "<"])[: rng.choice([3, 99, 99])],
    ]
    return ["", " ", *CORPUS, *("".join(rng.choice(pieces)() for _ in range(rng.randint(1, 20))) for _ in range(count))]


@pytest.fixture(scope="session")
def probe(programs):
    def ask(folder, requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        result = subprocess.run([programs / "data_tokenizer_probe", folder], input=lines.encode(), capture_output=True)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return ask


def assert_same_encoding(probe, folder, reference, texts, changes=()):
    requests = [{"encode": text, "special": special} for special in (True, False) for text in texts]
    answers = probe(folder, [*changes, *requests])[len(changes) :]
    for text, answer, ids in zip(texts, answers[: len(texts)], reference(texts)["input_ids"], strict=True):
        assert answer["ids"] == ids, ascii(text)

    # A post-processor may trim spaces from offsets, and ours keep them.
    backend = reference.backend_tokenizer
    post_processor, backend.post_processor = backend.post_processor, processors.Sequence([])
    expected = backend.encode_batch(texts, add_special_tokens=False)
    backend.post_processor = post_processor
    for text, answer, encoding in zip(texts, answers[len(texts) :], expected, strict=True):
        byte_at = [0, *itertools.accumulate(len(character.encode()) for character in text)]
        assert answer["ids"] == encoding.ids, ascii(text)
        assert answer["offsets"] == [[byte_at[begin], byte_at[end]] for begin, end in encoding.offsets], ascii(text)


def assert_same(probe, folder, reference, changes=(), count=80):
    """Compares all that can be seen of our tokenizer, after `changes`, with the reference."""
    added = reference.added_tokens_decoder
    # CodeLlama's class rearranges a text around <FILL_ME>, and Drover leaves text as it is.
    texts = random_texts(count, [token.content for token in added.values() if token.content != "<FILL_ME>"])
    assert_same_encoding(probe, folder, reference, texts, changes)

    rng = random.Random(1)
    size = max(reference.get_vocab().values()) + 1
    id_lists = reference(texts)["input_ids"] + [rng.choices(range(min(size + 3, 700)), k=6) for _ in range(count)]
    requests = [{"decode": ids, "skip": skip} for ids in id_lists for skip in (False, True)]
    *decoded, description = probe(folder, [*changes, *requests, {"describe": True}])[len(changes) :]
    assert decoded == [reference.decode(each["decode"], skip_special_tokens=each["skip"]) for each in requests]
    assert description["size"] == size
    assert description["named"] == reference.special_tokens_map
    assert description["special"] == sorted(id_ for id_, token in added.items() if token.special)


def assert_same_after_changes_and_saving(probe, folder, saved):
    reference = AutoTokenizer.from_pretrained(folder)
    assert_same(probe, folder, reference)

    changes = [
        {"add": "sheepdog", "special": False},
        {"add": "he", "special": False},
        {"add": "<|tool é|>", "special": True},
        {"name": "pad_token", "token": "<|new pad|>"},
        {"name": "eos_token", "token": "<|tool é|>"},
    ]
    for change in changes:
        if "add" in change:
            reference.add_tokens([change["add"]], special_tokens=change["special"])
        else:
            reference.add_special_tokens({change["name"]: change["token"]})
    *ids, before, _ = probe(folder, [*changes, {"describe": True}, {"save": str(saved)}])
    assert ids == reference.convert_tokens_to_ids([change.get("add") or change["token"] for change in changes])
    assert_same(probe, folder, reference, changes, count=15)

    assert_same(probe, saved, reference, count=15)
    assert probe(saved, [{"describe": True}])[0]["fingerprint"] == before["fingerprint"]
    if (folder / "config.json").exists():
        shutil.copy(folder / "config.json", saved)
    assert_same(probe, saved, AutoTokenizer.from_pretrained(saved), count=15)
    assert "chat_template" not in json.loads((saved / "tokenizer_config.json").read_text())


def real_folder(name):
    hf_hub_download(name, "tokenizer_config.json")
    return Path(hf_hub_download(name, "tokenizer.json")).parent


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_model(probe, hub_model, tmp_path, name):
    assert_same_after_changes_and_saving(probe, real_folder(hub_model(name)), tmp_path)


def written(content, **options):
    return {"__type": "AddedToken", "content": content, **options}


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA = {"tokenizer_class": "LlamaTokenizer"}
OLD_FILES = {
    "special_tokens_map.json": {
        "eos_token": {"content": "<end>", "lstrip": True},
        "pad_token": "<fill>",
        "additional_special_tokens": ["<more>"],
    },
    "added_tokens.json": {"<fill>": 9001, "<old>": 9000},
}
FAMILIES = {
    "gpt2 by model type": (byte_level, {"model_type": "gpt2"}),
    "gpt2 with a prefix space": (byte_level, {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True}),
    "gpt2 class over other stages": (llama3, {"model_type": "llama", "tokenizer_class": "GPT2Tokenizer"}),
    "gpt2 class overruled": (llama3, {"model_type": "granite", "tokenizer_class": "GPT2Tokenizer"}),
    "gpt-neox": (llama3, {"model_type": "gpt_neox", "tokenizer_class": "GPTNeoXTokenizer"}),
    "falcon": (falcon, {"model_type": "falcon", "eos_token": "<|endoftext|>", **GENERIC}),
    "llama3": (llama3, {"model_type": "llama", "bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>", **GENERIC}),
    "qwen2 overrules the class": (llama3, {"model_type": "qwen2", **LLAMA}),
    "qwen3": (qwen, {"model_type": "qwen3", "eos_token": "<|im_end|>", "unk_token": None, "bos_token": None}),
    "qwen3.5": (qwen, {"tokenizer_class": "Qwen3_5Tokenizer", "eos_token": "<|im_end|>"}),
    "llama2": (llama2, {"model_type": "llama", "add_bos_token": False, "add_eos_token": True, **LLAMA}),
    "llama2 legacy": (llama2, {"legacy": True, "bos_token": written("<s>", normalized=True), **LLAMA}),
    "llama2 with no length limit": (llama2, {"model_max_length": int(1e30), "add_prefix_space": None, **LLAMA}),
    "llama2 without a prefix space": (llama2, {"add_prefix_space": False, **LLAMA}),
    "llama2 without a class": (llama2, {"model_type": "llama"}),
    "llama class over bytes": (llama3, {"model_type": "llama", "tokenizer_class": "LlamaTokenizerFast"}),
    "code llama": (llama2, {"model_type": "llama", "tokenizer_class": "CodeLlamaTokenizer", "legacy": True}),
    "code llama without infilling": (
        llama2,
        {"tokenizer_class": "CodeLlamaTokenizerFast", "add_prefix_space": False, "fill_token": None, "eot_token": None},
    ),
    "ministral": (llama3, {"model_type": "ministral", **LLAMA}),
    "phi3": (llama2, {"model_type": "phi3", **LLAMA}),
    "mistral": (mistral, {"model_type": "mistral", "legacy": True, **LLAMA}),
    "gemma": (gemma, {"model_type": "gemma2", "tokenizer_class": "GemmaTokenizer"}),
    "old files": (llama2, {"old_files": OLD_FILES, "eos_token": "</s>", **LLAMA}),
    "old files as they are": (mistral, {"old_files": OLD_FILES, **GENERIC}),
    "added_tokens_decoder wins": (
        llama2,
        {
            "old_files": OLD_FILES,
            "added_tokens_decoder": {"900": {"content": "<b>", "rstrip": True}, "80": {"content": "<a>"}},
            "pad_token": "<b>",
            **LLAMA,
        },
    ),
    "tokens of the model's own": (
        mistral,
        {
            "image_token": "<image>",
            "audio_token": written("<audio>", lstrip=True),
            "extra_special_tokens": {"video_token": "<video>"},
            "mask_token": "<mask>",
            **GENERIC,
        },
    ),
    "extra tokens": (mistral, {"additional_special_tokens": ["<x>", "<left>", written("<y>")], **GENERIC}),
    "extra tokens beside no roles": (
        mistral,
        {"additional_special_tokens": ["<x>"], "extra_special_tokens": {}, **GENERIC},
    ),
    "extra tokens beside roles": (
        mistral,
        {"additional_special_tokens": ["<x>"], "extra_special_tokens": {"video_token": "<video>"}, **GENERIC},
    ),
    "padding and truncation": (padded, LLAMA),
    "split special tokens": (mistral, {"split_special_tokens": True, **GENERIC}),
    "clean-up ignored": (byte_level, {"clean_up_tokenization_spaces": True, **GENERIC}),
    "clean-up forced": (
        byte_level,
        {
            "clean_up_tokenization_spaces": True,
            "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True,
            **GENERIC,
        },
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_family(probe, tmp_path, family):
    build, settings = FAMILIES[family]
    folder = write_folder(tmp_path / "model", build(), **settings)
    assert_same_after_changes_and_saving(probe, folder, tmp_path / "saved")


@pytest.mark.parametrize("family", ["qwen3", "gemma", "tokens of the model's own", "extra tokens"])
def test_folder_saved_by_transformers(probe, tmp_path, family):
    build, settings = FAMILIES[family]
    AutoTokenizer.from_pretrained(write_folder(tmp_path / "model", build(), **settings)).save_pretrained(tmp_path)
    assert_same(probe, tmp_path, AutoTokenizer.from_pretrained(tmp_path), count=15)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
STAGES = {
    **{name: {"normalizer": getattr(normalizers, name)()} for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"]},
    "strip": {"normalizer": normalizers.Strip(), "pre_tokenizer": pre.Metaspace(prepend_scheme="first")},
    "replace": {"normalizer": normalizers.Replace(Regex(" {2,}|e"), "_é")},
    **{name: {"pre_tokenizer": getattr(pre, name)()} for name in ["Whitespace", "WhitespaceSplit", "Punctuation"]},
    "digits": {"pre_tokenizer": pre.Digits(individual_digits=True)},
    "delimiter": {"pre_tokenizer": pre.CharDelimiterSplit("e")},
    **{
        f"split {behavior} {invert} {source}": {"pre_tokenizer": pre.Split(Regex(source), behavior, invert)}
        for behavior, invert, source in itertools.product(BEHAVIORS, [False, True], [r"\s|he", "[a-h]*"])
    },
    **{
        f"metaspace {scheme} {split}": {
            "pre_tokenizer": pre.Metaspace(prepend_scheme=scheme, split=split),
            "decoder": decoders.Metaspace(prepend_scheme=scheme, split=split),
        }
        for scheme, split in itertools.product(["always", "first", "never"], [False, True])
    },
    "unknown fused": {"fallback_bytes": ()},
    "unknown apart": {"fallback_bytes": (), "fuse_unk": False},
    "some fallback bytes": {"fallback_bytes": range(0xE0)},
    "no decoder": {"decoder": None},
    "roberta": {"post_processor": processors.RobertaProcessing(("</s>", 2), ("<s>", 1))},
    "template": {"post_processor": processors.TemplateProcessing("$A </s> <s>", None, [("<s>", 1), ("</s>", 2)])},
}


@pytest.mark.parametrize("stage", STAGES)
def test_stage(probe, tmp_path, stage):
    folder = write_folder(tmp_path, sentencepiece(**STAGES[stage]), **GENERIC)
    assert_same(probe, folder, AutoTokenizer.from_pretrained(folder))


def character_sweep(stage):
    """A tokenizer whose ids show each byte, or each word's end, and a frame that shows a character's properties."""
    if isinstance(stage, normalizers.Normalizer):
        tokenizer = Tokenizer(models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True))
        tokenizer.normalizer = stage
        return tokenizer, "{}\u0334"  # The mark of the lowest class moves ahead of every other.
    tokenizer = Tokenizer(models.BPE({"<unk>": 0}, [], unk_token="<unk>", fuse_unk=True))
    tokenizer.pre_tokenizer = stage
    return tokenizer, "a{}"


@pytest.mark.parametrize(
    "stage",
    [normalizers.NFKC(), normalizers.Lowercase(), pre.Punctuation(), pre.Digits(), pre.Whitespace()],
    ids=lambda stage: type(stage).__name__,
)
def test_unicode_versions_agree(probe, tmp_path, stage):
    """Fails when an update of either side's Unicode tables makes them differ."""
    tokenizer, frame = character_sweep(stage)
    ideographs_and_surrogates = range(0x3400, 0xA000), range(0xAD00, 0xF900), range(0x17000, 0x18D00)
    codes = sorted(set(range(0x20000)).difference(*ideographs_and_surrogates))
    texts = ["".join(frame.format(chr(code)) for code in codes[at : at + 64]) for at in range(0, len(codes), 64)]
    folder = write_folder(tmp_path, json.loads(tokenizer.to_str()), **GENERIC)
    answers = probe(folder, [{"encode": text, "offsets": False} for text in texts])
    for text, answer, encoding in zip(texts, answers, tokenizer.encode_batch_fast(texts), strict=True):
        assert answer["ids"] == encoding.ids, ascii(text)
