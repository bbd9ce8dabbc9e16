"""Every field of a record or a message is used, or named."""

import copy
import random
import re
import string

import pytest
from preprocessing import TEMPLATE
from test_record_formats import ANSWER, ASK, CHAT, EARLIER, SYSTEM, WRONG, gemini, ids_of, say, template

PAIRS = {"rl": "dpo"}
LABELLED = {"rl": "kto", "micro_batch_size": 2}
PROMPTS = {"rl": "grpo", "trl": {"rewards": [{"regex": "a"}], "max_completion_length": 4}, "global_batch_size": 8}
PLAIN = {"type": "user_defined.default"}
STEPS = {"type": "stepwise_supervised"}
PARTS = say("user", [{"type": "text", "text": "two?"}])

LAYOUTS = {
    "token ids": ({"input_ids": [5, 6, 7]}, {}, {}),
    "chat": ({"messages": [SYSTEM, PARTS, ANSWER]}, {}, {}),
    "sharegpt": ({"conversations": [{"from": "human", "value": "two?"}, {"from": "gpt", "value": "red"}]}, {}, {}),
    "gemini": ({"contents": [gemini("user", "two?"), gemini("model", "red")]}, {}, {}),
    "prompt and completion": ({"prompt": [ASK], "completion": [ANSWER]}, {}, {}),
    "alpaca": ({"instruction": "two?", "input": "one", "output": "red"}, {"type": "alpaca"}, {}),
    "custom": ({"q": "two?", "a": "red"}, {"type": {"field_instruction": "q", "field_output": "a"}}, {}),
    "segments": ({"segments": [{"label": False, "text": "one"}, {"label": True, "text": " two"}]}, {}, {}),
    "documents": ({"text": "one two"}, {}, {}),
    "stream": ({"text": "one two"}, {}, {"streaming": True, "max_steps": 1}),
    "steps": ({"prompt": "one", "completions": ["two"], "labels": [True]}, STEPS, {"process_reward_model": True}),
    "chat pair": ({"prompt": [PARTS], "chosen": [ANSWER], "rejected": [WRONG]}, {}, PAIRS),
    "text pair": ({"prompt": "one", "chosen": " red", "rejected": " six"}, PLAIN, PAIRS),
    "marked pair": ({"prompt": [ASK], "chosen": [ANSWER], "rejected": [WRONG]}, {"type": "chatml.ultra"}, PAIRS),
    "openai pair": (
        {"input": {"messages": [ASK]}, "preferred_output": [ANSWER], "non_preferred_output": [WRONG]},
        {},
        PAIRS,
    ),
    "reward model": ({"chosen": [ASK, ANSWER], "rejected": [ASK, WRONG]}, {}, {"reward_model": True}),
    "kto": ({"prompt": [ASK], "completion": [ANSWER], "label": True}, {}, LABELLED),
    "prompts": ({"prompt": [SYSTEM, ASK]}, {}, PROMPTS),
}


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from objects_in(item)


def warned(log):
    """The count for each field that has a warning."""
    return {name: int(count) for name, count in re.findall(r"the field `(.*?)` is not used, in (\d+)", log)}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(2))
def test_an_unknown_field_is_named_wherever_it_stands(data, seed, layout):
    record, options, settings = LAYOUTS[layout]
    generator = random.Random(f"{seed} {layout}")
    records, names = [record], []
    for position in range(len(list(objects_in(record)))):
        names.append("".join(generator.choices(string.ascii_lowercase, k=9)))
        records.append(copy.deepcopy(record))
        value = generator.choice(["seven", 7, 0, False, [7], {"seven": 7}])
        list(objects_in(records[-1]))[position][names[-1]] = value
    records = [records[0], *generator.sample(records[1:], len(names))]

    data.run([data.file(records, **options)], **settings)
    assert {name.rpartition(".")[2]: count for name, count in warned(data.log).items()} == dict.fromkeys(names, 1)
    data.run([data.file(records, **options, ignore_fields=names)], **settings)
    assert not warned(data.log)


def test_a_warning_has_a_count_a_place_and_an_example_also_from_the_cache(data):
    chat = {"messages": [ASK, ANSWER]}
    dataset = data.file([chat | {"context": None}, chat | {"context": "tide tables"}, chat | {"context": "charts"}])
    for source in ("built", "reused"):
        data.run([dataset])
        assert source in data.log and warned(data.log) == {"context": 2}
        assert 'data.jsonl:2 with "tide tables"' in data.log and "`ignore_fields`" in data.log
    data.run([dataset | {"ignore_fields": ["*"]}])
    assert "reused" in data.log and "context" not in data.log


def test_metadata_and_copies_get_one_note(data):
    data.run([data.file([{"messages": [ASK, ANSWER], "id": 1, "source": "web", "score_chosen": 2, "prompt": "two?"}])])
    (note,) = (line for line in data.log.splitlines() if "not used" in line)
    assert "warning" not in data.log and note.endswith("`id`, `prompt`, `score_chosen`, `source`")


@pytest.mark.parametrize("settings", [{}, PAIRS], ids=["sft", "dpo"])
def test_a_field_that_the_template_shows_is_used(data, settings):
    reply = ANSWER | {"mood": "glad", "pace": "slow"}
    record = {"prompt": [ASK]} | ({"chosen": [reply], "rejected": [WRONG]} if settings else {"completion": [reply]})
    data.run([data.file([record])], chat_template_jinja=template("{{ m.mood }}{{ m.content }}"), **settings)
    assert warned(data.log) == {"messages.pace": 1}


def test_a_mask_on_a_message_is_named_where_the_objective_has_none(data):
    messages = [ASK, ANSWER | {"weight": 0}, *EARLIER]
    data.run([data.file([{"messages": messages}])])
    assert not warned(data.log)
    data.run([data.file([{"messages": messages, "label": True}])], **LABELLED)
    assert warned(data.log) == {"messages.weight": 1}


def test_a_system_text_that_gives_way_to_a_message_is_named(data):
    data.run([data.file([{"system": "be brief", "messages": [SYSTEM, ASK, ANSWER]}])])
    assert warned(data.log) == {"system": 1}


@pytest.mark.parametrize(("reward", "named"), [({"exact_match": "answer"}, {"hint": 1}), ({"command": "cat"}, {})])
def test_a_field_that_a_reward_reads_is_used(data, reward, named):
    settings = PROMPTS | {"trl": {"rewards": [reward], "max_completion_length": 4}}
    data.run([data.file([{"prompt": [ASK], "answer": "red", "hint": "a colour"}])], **settings)
    assert warned(data.log) == named


def test_a_record_has_its_own_template_arguments(data):
    own = [{"thinking": True}, {"thinking": False, "colour": "red"}, None]
    expected = [ids_of(data, [ASK, ANSWER], thinking=thinking) for thinking in (True, False, True)]
    assert expected[0] != expected[1] and "thinking" in TEMPLATE
    settings = {"chat_template_kwargs": {"thinking": True}}
    dataset = data.file([{"messages": [ASK, ANSWER], "chat_template_kwargs": kwargs} for kwargs in own])
    assert [ids for ids, _ in data.tokens(dataset, **settings)] == expected
    assert warned(data.log) == {"chat_template_kwargs.colour": 1}
    pair = {"prompt": [ASK], "chosen": "red", "rejected": "six", "chat_template_kwargs": own[0]}
    assert data.pairs(data.file([pair], **CHAT))[0][0] == expected[0]


def test_swifts_two_conversations_part_where_they_differ(data):
    chosen, rejected = [ASK, ANSWER, *EARLIER], [ASK, WRONG]
    pairs = data.pairs(data.file([{"messages": chosen, "rejected_messages": rejected}]))
    assert pairs == [(ids_of(data, chosen), ids_of(data, rejected))] and "warning" not in data.log


OTHER = say("user", "four?")


@pytest.mark.parametrize(
    ("record", "settings", "field"),
    [
        (
            {"prompt": "four?", "chosen": [ASK, ANSWER], "rejected": [ASK, WRONG]},
            PAIRS,
            ["chosen.user", "rejected.user"],
        ),
        ({"prompt": "two?", "chosen": [ASK, ANSWER], "rejected": [OTHER, WRONG]}, PAIRS, ["rejected.user"]),
        ({"prompt": "four?", "completion": [SYSTEM, ASK, ANSWER], "label": True}, LABELLED, ["prompt.user"]),
        ({"messages": EARLIER, "chosen": "red", "rejected": "six"}, PAIRS, ["messages.assistant"]),
        ({"messages": [ASK, ANSWER], "chosen": "red", "rejected": "six"}, PAIRS, []),
    ],
)
def test_a_turn_that_no_side_keeps_is_named(data, record, settings, field):
    data.run([data.file([record])], **settings)
    assert list(warned(data.log)) == field


@pytest.mark.parametrize(
    "record",
    [
        {"messages": EARLIER, "chosen": [ASK, ANSWER], "rejected": [ASK, WRONG]},
        {
            "contents": [gemini("user", "three?"), gemini("model", "blue"), gemini("user", "two?")],
            "completions": [
                {"score": 0, "completion": gemini("model", "six")},
                {"score": 0.5, "completion": gemini("model", "red")},
            ],
        },
    ],
    ids=["history", "gemini"],
)
def test_a_pair_goes_on_from_its_conversation(data, record):
    expected = [(ids_of(data, [*EARLIER, ASK, ANSWER]), ids_of(data, [*EARLIER, ASK, WRONG]))]
    assert data.pairs(data.file([record])) == expected and "warning" not in data.log


def test_swifts_questions_and_answers_are_turns(data):
    record = {"system": "one", "conversation": [{"human": "two?", "assistant": "red"}]}
    assert data.tokens(data.file([record])) == data.tokens(data.file([{"messages": [SYSTEM, ASK, ANSWER]}]))


def test_reasoning_before_a_call_is_reasoning(data):
    text = template(
        "{{ m.reasoning_content }}{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
    )
    call = '{"name": "tide", "arguments": {"port": 1}}'
    turns = [{"from": "human", "value": "two?"}, {"from": "function_call", "value": f"<think>one</think>\n{call}"}]
    assert data.trained_texts(data.file([{"conversations": turns}]), chat_template_jinja=text) == [
        [f"one{call}<|end|>"]
    ]


def test_a_column_is_one_field_by_its_own_spelling(data):
    data.run([data.file("Prompt,Chosen,Rejected,Margin\none,red,six,2.5\n", "data.csv", **PLAIN)], **PAIRS)
    assert warned(data.log) == {"Margin": 1} and "Prompt" not in data.log and "margin" not in data.log


def test_a_label_under_sft_points_to_kto_and_a_number_is_shown_as_one(data):
    data.run([data.file([{"messages": [ASK, ANSWER], "label": False, "margin": 2.5}])])
    assert "`rl: kto`" in data.log and "with 2.5." in data.log
