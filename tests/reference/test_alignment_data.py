"""Compares `drover preprocess --dump` on alignment data with the datasets that TRL's trainers prepare."""

import json
from types import SimpleNamespace

import pytest
import trl
from accelerate import PartialState
from datasets import Dataset
from tiny_models import NOT_TRAINED


def turn(role, content):
    return {"role": role, "content": content}


QUESTION = [turn("system", "one two"), turn("user", "red next")]
HISTORY = [*QUESTION, turn("assistant", "blue"), turn("user", "three é")]
GOOD, BAD = [turn("assistant", "four five")], [turn("assistant", "four six 😀")]
TOOLS = json.dumps([{"type": "function", "function": {"name": "add"}}])

PAIRS = {
    "plain": [
        {"prompt": "one two", "chosen": " three", "rejected": " four</s>"},
        {"prompt": "one ", "chosen": "three", "rejected": "é"},  # A token lies across the end of the prompt.
        {"prompt": "one two\n", "chosen": "", "rejected": "six"},
    ],
    "plain, implicit": [
        {"chosen": "one two three", "rejected": "one two four"},
        {"chosen": "one two thé", "rejected": "one two thè"},
        {"chosen": "one two", "rejected": "one two three"},
        {"chosen": "red blue", "rejected": "red blue"},
    ],
    "chat": [{"prompt": prompt, "chosen": GOOD, "rejected": BAD} for prompt in (QUESTION, HISTORY)],
    "chat, implicit": [
        {"chosen": HISTORY + GOOD, "rejected": HISTORY + BAD},
        {"chosen": HISTORY + GOOD, "rejected": QUESTION + BAD},
        {"chosen": QUESTION + GOOD, "rejected": QUESTION + GOOD},
    ],
    "chat, tools": [{"prompt": QUESTION, "chosen": GOOD, "rejected": BAD, "tools": TOOLS}],
}
LABELLED = {
    "plain": [
        {"prompt": "one ", "completion": "two", "label": True},
        {"prompt": "red", "completion": " blue", "label": False},
    ],
    "chat": [{"prompt": HISTORY, "completion": BAD, "label": False}],
    "plain pairs": PAIRS["plain"],
    "chat pairs": PAIRS["chat, implicit"],
}
GRPO = {"rl": "grpo", "global_batch_size": 2, "trl": {"num_generations": 2, "rewards": [{"regex": "a"}]}}


@pytest.fixture(params=["bytes", "metaspace"])
def each_kind(request, data, folders):
    data.model = folders[request.param]
    return data


def prepared_by(trainer, records, tokenizer):
    """The trainer's own preparation, which needs no model."""
    PartialState(cpu=True)
    mock = SimpleNamespace(_tokenizer=tokenizer, calculate_KL=False)
    settings = SimpleNamespace(dataset_num_proc=None, max_length=None)
    return trainer._prepare_dataset(mock, Dataset.from_list(records), tokenizer, settings, "eval")


def dump(data, records, dataset=None, **settings):
    data.run([data.file(records, **dataset or {})], "--dump", "dump.jsonl", **settings)
    return [json.loads(line) for line in (data.folder / "dump.jsonl").read_text().splitlines()]


def document(prompt, reply):
    ids = prompt + reply
    return {"input_ids": ids, "labels": [NOT_TRAINED] * len(prompt) + reply, "position_ids": list(range(len(ids)))}


@pytest.mark.parametrize("layout", PAIRS)
def test_pairs_are_those_of_the_dpo_trainer(each_kind, layout):
    expected = [
        {"source": "data.jsonl", "line": line}
        | {side: document(row["prompt_ids"], row[f"{side}_ids"]) for side in ("chosen", "rejected")}
        for line, row in enumerate(prepared_by(trl.DPOTrainer, PAIRS[layout], each_kind.tokenizer), 1)
    ]
    assert dump(each_kind, PAIRS[layout], rl="dpo") == expected


@pytest.mark.parametrize("layout", PAIRS)
def test_pairs_are_those_of_the_reward_trainer(each_kind, layout):
    rows = prepared_by(trl.RewardTrainer, PAIRS[layout], each_kind.tokenizer)
    for sample, row in zip(dump(each_kind, PAIRS[layout], reward_model=True), rows, strict=True):
        for side in ("chosen", "rejected"):
            assert sample[side]["input_ids"] == row[f"{side}_ids"]
            assert sample[side]["labels"][-1] != NOT_TRAINED


@pytest.mark.parametrize("layout", LABELLED)
def test_labelled_replies_are_those_of_the_kto_trainer(each_kind, layout):
    rows = prepared_by(trl.KTOTrainer, LABELLED[layout], each_kind.tokenizer)
    expected = [document(row["prompt_ids"], row["completion_ids"]) | {"label": row["label"]} for row in rows]
    samples = [{key: sample[key] for key in expected[0]} for sample in dump(each_kind, LABELLED[layout], rl="kto")]
    assert sorted(samples, key=str) == sorted(expected, key=str)


def test_prompts_are_ready_for_generation(each_kind):
    tokenizer = each_kind.tokenizer
    chat = tokenizer.apply_chat_template(HISTORY, add_generation_prompt=True)["input_ids"]
    samples = dump(each_kind, [{"prompt": "one two"}, {"prompt": HISTORY}, {"messages": HISTORY + GOOD}], **GRPO)
    assert [sample["input_ids"] for sample in samples] == [tokenizer("one two")["input_ids"], chat, chat]
    assert {label for sample in samples for label in sample["labels"]} == {NOT_TRAINED}


def test_an_instruction_is_the_alpaca_prompt_or_a_user_turn(data):
    task = {"instruction": "one two", "input": "red"}
    record = task | {"output": "six", "chosen": "six", "rejected": "five"}
    [(ids, labels)] = data.tokens(data.file([record], type="alpaca"))
    [pair] = dump(data, [record], rl="dpo")
    assert (pair["chosen"]["input_ids"], pair["chosen"]["labels"]) == (ids, labels)

    [pair] = dump(data, [record], {"type": "chat_template.default"}, rl="dpo")
    messages = [turn("user", "one two\n\nred"), turn("assistant", "five")]
    assert pair["rejected"]["input_ids"] == data.tokenizer.apply_chat_template(messages)["input_ids"]


def test_debug_shows_both_sides_or_the_label(data):
    dataset = data.file([{"prompt": "one", "chosen": " two", "rejected": " six"}])
    shown = data.run([dataset], "--debug", rl="dpo")
    for words in ("data.jsonl:1, chosen", "one[[ two</s>]]", "data.jsonl:1, rejected", "one[[ six</s>]]"):
        assert words in shown
    shown = data.run([dataset], "--debug", rl="kto")
    assert "data.jsonl:1, desirable" in shown
    assert "data.jsonl:1, undesirable" in shown


def test_equal_sides_are_kept_and_remarked_on_from_the_cache_too(data):
    for origin in ("built", "reused from the cache"):
        assert len(dump(data, [{"prompt": "one", "chosen": " two", "rejected": " two"}], rl="dpo")) == 1
        assert origin in data.log
        assert "in 1 sample the chosen and the rejected side are the same" in data.log
