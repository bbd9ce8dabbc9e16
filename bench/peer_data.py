"""Tokenizes chats with `datasets` and `tokenizers`, and prints the seconds that it took and the number of tokens.

Imports and loading the tokenizer are not timed, and no masks are made.
"""

import argparse
import time
from typing import Any

import datasets
from transformers import AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "file", "cache"):
        parser.add_argument(name)
    parser.add_argument("--processes", type=int, help="unset: one, in which `tokenizers` uses all cores")
    options = parser.parse_args()
    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    tokenizer = AutoTokenizer.from_pretrained(options.model)

    def encode(batch: dict[str, Any]) -> dict[str, Any]:
        texts = tokenizer.apply_chat_template(batch["messages"], tokenize=False)
        encodings = tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return {"input_ids": [encoding.ids for encoding in encodings]}

    start = time.monotonic()
    chats = datasets.Dataset.from_json(options.file, cache_dir=options.cache)
    samples = chats.map(encode, batched=True, num_proc=options.processes, remove_columns=chats.column_names)
    seconds = time.monotonic() - start
    print(seconds, sum(len(chunk.flatten()) for chunk in samples.data["input_ids"].chunks))


if __name__ == "__main__":
    main()
