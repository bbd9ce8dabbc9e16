"""Tiny tokenizers in the shape of each family's own, and their folders."""

import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

# Model-written, like all the text here.
CORPUS = [
    "The drover's dogs aren't tired; they'll walk 1200 miles in 2024, and we've 35 more to go.\n\n",
    "def herd(sheep):\n    for i in range(100):\n\t\tprint(sheep[i], '...')  # I'M DONE\r\n",
    "Café naïve Ünïcode İstanbul ﬁne привет мир 你好世界 こんにちは 한국어 مرحبا ١٢٣ 🐑🐕 x² ½",
    "  the   sheep , the hill . the end ! isn't it ? it 's ' so ' ",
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
