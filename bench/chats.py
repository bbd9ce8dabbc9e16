"""Problems and their answers as chats: GSM8K's, or made-up ones of about their lengths."""

import itertools
import json
import random
import re
from pathlib import Path

PROBLEMS = 7473  # As many as GSM8K's training set has.
Problem = tuple[str, str]


def made_up_problems(model: Path) -> list[Problem]:
    """Seeded words of the tokenizer, by Zipf's law."""
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    words = [token[1:] for token in vocabulary if re.fullmatch("Ġ[a-z]+", token)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    generator = random.Random(0)

    def text(typical_words: int) -> str:
        count = round(typical_words * generator.lognormvariate(0, 0.4))
        return " ".join(generator.choices(words, cum_weights=weights, k=count)) + "."

    return [(text(55), text(105)) for _ in range(PROBLEMS)]


def read_problems(file: Path) -> list[Problem]:
    return [(record["question"], record["answer"]) for record in map(json.loads, file.read_text().splitlines())]


def write_chats(problems: list[Problem], copies: int, file: Path) -> Path:
    with file.open("w") as lines:
        for _, (question, answer) in itertools.product(range(copies), problems):
            turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            print(json.dumps({"messages": turns}), file=lines)
    return file
