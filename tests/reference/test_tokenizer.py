"""The tokenizer against AutoTokenizer: two real models, and tiny tokenizers in the shape of each family's own."""

import itertools
import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

# Model-written, like all the text here.
CORPUS = [
    "The drover's dogs aren't tired; they'll walk 1200 miles in 2024, and we've 35 more to go.\n\n",
    "def herd(sheep):\n    for i in range(100):\n\t\tprint(sheep[i], '...')  # I'M DONE\r\n",
    "Café naïve Ünïcode İstanbul ﬁne привет мир 你好世界 こんにちは 한국어 مرحبا ١٢٣ 🐑🐕 x² ½",
    "  the   sheep , the hill . the end ! isn't it ? it 's ' so ' ",
]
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
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
TOKENS_WITH_OPTIONS = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, special=True),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("hill", single_word=True, normalized=False),
    AddedToken("Café", normalized=True),
    AddedToken("<Respelt>", normalized=True, special=True),
    AddedToken("<left>er", normalized=False),
    AddedToken("\t\t", normalized=False),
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
        result = subprocess.run([programs / "text_tokenizer_probe", folder], input=lines.encode(), capture_output=True)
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
    texts = random_texts(count, [token.content for token in added.values()])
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


def train(special, alphabet=(), fallback_bytes=(), model=None, **stages):
    """The JSON of a tokenizer with these stages, trained on the corpus."""
    tokenizer = Tokenizer(models.BPE(**(model or {})))
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    byte_tokens = [f"<0x{byte:02X}>" for byte in fallback_bytes]
    trainer = trainers.BpeTrainer(
        vocab_size=520,
        special_tokens=[*special, *byte_tokens],
        initial_alphabet=list(alphabet),
        max_token_length=8,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_tokens(TOKENS_WITH_OPTIONS)
    file = json.loads(tokenizer.to_str())
    file["added_tokens"] = [token for token in file["added_tokens"] if token["content"] not in byte_tokens]
    return file


def starts_with(token, id_):
    return processors.TemplateProcessing(single=f"{token} $A", special_tokens=[(token, id_)])


def byte_level(special=("<|endoftext|>",), **stages):
    defaults = {"pre_tokenizer": pre.ByteLevel(add_prefix_space=False), "post_processor": processors.ByteLevel()}
    return train(special, pre.ByteLevel.alphabet(), decoder=decoders.ByteLevel(), **defaults | stages)


def split_then_bytes(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def llama3():
    file = byte_level(
        ["<|begin_of_text|>", "<|eot_id|>"],
        model={"ignore_merges": True},
        pre_tokenizer=split_then_bytes(pre.Split(Regex(LLAMA3_WORDS), "isolated")),
        post_processor=processors.Sequence([processors.ByteLevel(), starts_with("<|begin_of_text|>", 0)]),
    )
    del file["model"]["merges"][-60:]  # Leaves tokens that only ignore_merges reaches.
    return file


def qwen():
    words = pre.Split(Regex(LLAMA3_WORDS.replace("{1,3}", "")), "isolated")
    special = ["<|endoftext|>", AddedToken("<|im_end|>", lstrip=True, special=True)]
    return byte_level(special, normalizer=normalizers.NFC(), pre_tokenizer=split_then_bytes(words))


def sentencepiece(special=("<unk>", "<s>", "</s>"), fallback_bytes=range(256), fuse_unk=True, **stages):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    defaults = {"decoder": decoders.Sequence(steps), "post_processor": starts_with(special[1], 1)}
    model = {"unk_token": "<unk>", "fuse_unk": fuse_unk, "byte_fallback": bool(fallback_bytes)}
    return train(special, fallback_bytes=fallback_bytes, model=model, **defaults | stages)


def llama2():
    file = sentencepiece(normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]))
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    return file


def mistral():
    return sentencepiece(pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False))


def gemma():
    return sentencepiece(["<pad>", "<bos>", "<eos>", "<unk>"], normalizer=normalizers.Replace(" ", "▁"))


def falcon():
    steps = [
        pre.Punctuation("contiguous"),
        pre.ByteLevel(False),
        pre.Digits(),
        pre.Split(Regex("[0-9]{3}"), "isolated"),
    ]
    return byte_level(pre_tokenizer=pre.Sequence(steps))


def padded():
    padding = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}
    truncation = {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    return mistral() | {"padding": padding, "truncation": truncation}


def write_folder(folder, tokenizer, model_type=None, old_files=None, **config):
    files = {"tokenizer.json": tokenizer, "tokenizer_config.json": config, **(old_files or {})}
    if model_type:
        files["config.json"] = {"model_type": model_type}
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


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
