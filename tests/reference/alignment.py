"""The tiny models, records and settings that the tests of alignment share, and a plain training loop."""

import json
import random

import torch
from parity import Training, assert_equal, differences, reference_optimizer
from peft import PeftModel
from tiny_models import END_OF_TEXT_ID, END_OF_TURN_ID, TOKENIZER_SIZE, load_model, trainable, write_model
from tiny_models import write_tokenizer as write_plain_tokenizer
from transformers import AutoModelForSequenceClassification

WORDS = ["a", "to", "red", "blue", "seven", "yellow"]
# Enough to move the policy well away from its reference, and to dwarf the weights' rounding.
THREE_STEPS = {"optimizer": "sgd", "learning_rate": 0.1, "max_grad_norm": 0.5, "max_steps": 3}
REWARDS = [{"regex": "[a-h]{2}"}, {"regex": "^[^aeiou]", "weight": -0.5}, {"regex": "[x-z]", "weight": 0.3}]


def words(generator):
    return " ".join(generator.choices(WORDS, k=generator.randint(1, 3)))


def pairs(count):
    generator = random.Random(5)
    return [
        {"prompt": words(generator) + " is", "chosen": " " + words(generator), "rejected": " " + words(generator) + "s"}
        for _ in range(count)
    ]


def labelled(count):
    return [
        {"prompt": pair["prompt"], "completion": pair["chosen"], "label": index % 3 > 0}
        for index, pair in enumerate(pairs(count))
    ]


def prompts(count):
    return [{"prompt": pair["prompt"]} for pair in pairs(count)]


def write_policy(folder, family="llama", **changes):
    """A model with no more tokens than its tokenizer, so that it often stops. Returns the tokenizer."""
    write_model(folder, family, vocab_size=TOKENIZER_SIZE, eos_token_id=[END_OF_TEXT_ID, END_OF_TURN_ID], **changes)
    return write_plain_tokenizer(folder)


def load_scorer(folder, adapter=None, is_new=False):
    model, report = AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=1, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert is_new or not any(report.values()), report
    return PeftModel.from_pretrained(model, adapter, is_trainable=True).eval() if adapter else model


def write_scorer(folder, base, tokenizer):
    """A reward model made from the language model in `base`."""
    model = load_scorer(base, is_new=True)
    torch.nn.init.normal_(model.score.weight, std=0.15, generator=torch.Generator().manual_seed(3))
    model.config.pad_token_id = END_OF_TEXT_ID
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def completions(run, step=None):
    lines = map(json.loads, (run.output / "completions.jsonl").read_text().splitlines())
    return [line for line in lines if step in (None, line["step"])]


class Learner:
    """Updates `model` as Drover does with these settings, at a constant rate."""

    def __init__(self, model, settings):
        self.model = model
        self.before = {name: tensor.detach().clone() for name, tensor in trainable(model).items()}
        self.optimizer = reference_optimizer(list(trainable(model).values()), settings)
        self.most = settings["max_grad_norm"] or torch.inf

    def update(self, loss):
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trainable(self.model).values(), self.most)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {"loss": loss.item(), "grad_norm": norm.item()}

    def training(self, steps):
        return Training(steps, differences(trainable(self.model), self.before))


def mean_of(updates):
    return {field: sum(update[field] for update in updates) / len(updates) for field in updates[0]}


def training_of(run, base, adapter=None, load=load_model):
    after = load(base, run.output) if adapter else load(run.output)
    return Training(run.metrics("loss"), differences(trainable(after), trainable(load(base, adapter))))


def assert_same_figures(actual, expected, tolerance):
    """Every figure of `expected`. Losses and advantages centre on 0, so they also get an absolute tolerance."""
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        for field, value in theirs.items():
            assert abs(ours[field] - value) <= tolerance * max(abs(value), 0.1), (
                ours["step"],
                field,
                ours[field],
                value,
            )


def assert_same_alignment(actual, expected, tolerance=1e-4):
    assert_same_figures(actual.steps, expected.steps, tolerance)
    assert_equal(actual.changes, expected.changes, tolerance)
