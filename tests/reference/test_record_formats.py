"""The layouts of records that TRL, OpenAI, Anthropic, Gemini, LlamaFactory and ms-swift document."""

import csv
import json
import random
import re

import pyarrow
import pyarrow.parquet
import pytest
import yaml
from preprocessing import TEMPLATE

CHAT = {"type": "chat_template"}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(arguments, **more):
    return {"type": "function", **more, "function": {"name": "tide", "arguments": arguments}}


SYSTEM, ASK, ANSWER, WRONG = say("system", "one"), say("user", "two?"), say("assistant", "red"), say("assistant", "six")
EARLIER = [say("user", "three?"), say("assistant", "blue")]
HISTORY = {"history": [["three?", "blue"]]}
PORT = {"port": "Oban", "days": [1, 2]}
TOOL = {"name": "tide", "description": "High water", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": TOOL}]
WITH_CALL = [ASK, say("assistant", "", tool_calls=[call(PORT)]), say("tool", "noon"), ANSWER]


def ids_of(data, messages, **options):
    return data.tokenizer.apply_chat_template(messages, return_dict=False, **options)


def gemini(role, *parts):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


ANTHROPIC = {
    "system": [{"type": "text", "text": "one", "cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "tide", "description": "High water", "input_schema": {"type": "object"}}],
    "messages": [
        ASK,
        say("assistant", [{"type": "tool_use", "id": "a", "name": "tide", "input": PORT}]),
        say("user", [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "noon"}]}]),
        say("assistant", [{"type": "text", "text": "red"}]),
    ],
}
GEMINI = {
    "systemInstruction": gemini("system", "one"),
    "tools": [{"functionDeclarations": [TOOL]}],
    "contents": [
        {"parts": [{"text": "two?"}]},
        gemini("model", {"functionCall": {"name": "tide", "args": PORT}}),
        gemini("user", {"functionResponse": {"name": "tide", "response": "noon"}}),
        gemini("model", "r", "ed"),
    ],
}
SWIFT = {
    "tools": json.dumps(TOOLS),
    "messages": [
        *[SYSTEM, ASK, say("tool_call", json.dumps({"name": "tide", "arguments": PORT}))],
        *[say("tool_response", "noon"), ANSWER],
    ],
}


@pytest.mark.parametrize("record", [ANTHROPIC, GEMINI, SWIFT], ids=["anthropic", "gemini", "ms-swift"])
def test_tools_and_their_calls_are_read_without_keys(data, record):
    ((ids, labels),) = data.tokens(data.file([record]))
    assert ids == ids_of(data, [SYSTEM, *WITH_CALL], tools=TOOLS) and "warning" not in data.log
    assert [(ids, labels)] == data.tokens(data.file([{"messages": [SYSTEM, *WITH_CALL], "tools": TOOLS}]))


@pytest.mark.parametrize(
    ("record", "options", "messages", "trained"),
    [
        ({"prompt": [*EARLIER, ASK], "completion": [ANSWER]}, {}, [*EARLIER, ASK, ANSWER], ["red"]),
        ({"prompt": json.dumps([ASK]), "completion": "red"}, {}, [ASK, ANSWER], ["red"]),
        ({"q": "two?", "a": "red"}, CHAT | {"field_prompt": "q", "field_completion": "a"}, [ASK, ANSWER], ["red"]),
        (
            {"instruction": "two?", "input": "", "output": "red"} | HISTORY,
            CHAT,
            [*EARLIER, ASK, ANSWER],
            ["blue", "red"],
        ),
        ({"system": "one", "query": "two?", "response": "red"}, {}, [SYSTEM, ASK, ANSWER], ["red"]),
        ({"messages": [ASK, ANSWER | {"loss": False}, *EARLIER]}, {}, [ASK, ANSWER, *EARLIER], ["blue"]),
    ],
)
def test_a_prompt_and_its_answer_make_one_conversation(data, record, options, messages, trained):
    dataset = data.file([record], **options)
    assert data.tokens(dataset)[0][0] == ids_of(data, messages)
    assert data.trained_texts(dataset) == [[f"{text}<|end|>" for text in trained]]


def remedies(log):
    """The `type`s that a warning offers."""
    return [yaml.safe_load(setting) for setting in re.findall(r"`(type: [^`]*)`", log)]


def test_two_texts_are_joined_as_they_are_with_a_warning_whose_remedies_work(data):
    records = [{"prompt": "one two", "completion": " red"}]
    assert data.texts(data.file(records)) == ["one two red"]
    assert data.trained_texts(data.file(records)) == [[" red</s>"]]
    as_chat, as_text = remedies(data.log)
    assert data.texts(data.file(records, **as_text)) == ["one two red"] and "warning" not in data.log
    assert data.tokens(data.file(records, **as_chat))[0][0] == ids_of(
        data, [say("user", "one two"), say("assistant", " red")]
    )


def test_plain_pairs_get_the_same_warning(data):
    records = [{"prompt": "one", "chosen": " red", "rejected": " blue"}]
    plain = data.pairs(data.file(records))
    as_chat, as_text = remedies(data.log)
    assert data.pairs(data.file(records, **as_text)) == plain and "warning" not in data.log
    assert data.pairs(data.file(records, **as_chat)) != plain and "warning" not in data.log


@pytest.mark.parametrize("field", ["completion_mask", "assistant_masks", "loss_mask"])
def test_a_mask_beside_token_ids_decides_what_is_trained(data, field):
    ids = [10, 11, 12, 13, 14, 15]
    records = [{"input_ids": ids, field: [0, 0, 0, 0, 1, 1]}]
    records.append(
        {"input_ids": ids, "labels": [10, 11, 12, 13, 14, -100], field: [False, True, False, True, True, True]}
    )
    assert data.tokens(data.file(records)) == [(ids, [-100] * 4 + [14, 15]), (ids, [-100, 11, -100, 13, 14, -100])]
    assert "has 2 items" in data.refusal(data.file([{"input_ids": ids, field: [0, 1]}]))
    assert "lists several samples" in data.refusal(data.file([{"input_ids": ids, "seq_lengths": [2, 4]}]))


PAIR = {"prompt": [*EARLIER, ASK], "chosen": [ANSWER], "rejected": [WRONG]}


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({field: json.dumps(value) for field, value in PAIR.items()}, {}),
        (PAIR | {"chosen": json.dumps(ANSWER), "rejected": json.dumps([WRONG], indent=1)}, CHAT),
        ({"input": {"messages": PAIR["prompt"]}, "preferred_output": [ANSWER], "non_preferred_output": [WRONG]}, {}),
        ({"instruction": "two?", "input": "", "chosen": "red", "rejected": "six"} | HISTORY, CHAT),
        ({"messages": [*EARLIER, ASK, ANSWER], "rejected_response": "six"}, {}),
        ({"query": "two?", "response": "red", "rejected_response": "six"} | HISTORY, {}),
    ],
)
def test_each_layout_of_a_pair_gives_the_same_ids(data, record, options):
    expected = [(ids_of(data, [*EARLIER, ASK, ANSWER]), ids_of(data, [*EARLIER, ASK, WRONG]))]
    assert data.pairs(data.file([record], **options)) == expected and "warning" not in data.log


def test_openais_pairs_keep_their_tools(data):
    record = {
        "input": {"messages": [ASK], "tools": TOOLS},
        "preferred_output": [ANSWER],
        "non_preferred_output": [WRONG],
    }
    assert data.pairs(data.file([record]))[0][0] == ids_of(data, [ASK, ANSWER], tools=TOOLS)


@pytest.mark.parametrize(
    "reply", ['[{"name": "a"}]', '{"role": "admin", "content": "x"}', '{"from": 1, "value"', "[1]"]
)
def test_a_reply_of_other_json_stays_text(data, reply):
    pairs = data.pairs(data.file([{"prompt": [ASK], "chosen": reply, "rejected": "six"}]))
    assert pairs[0][0] == ids_of(data, [ASK, say("assistant", reply)])


@pytest.mark.parametrize(
    ("reply", "words"), [(str([ANSWER]), "Python's notation"), (json.dumps([ANSWER])[:-3], "chosen")]
)
def test_messages_that_are_not_json_are_refused(data, reply, words):
    assert words in data.refusal(data.file([PAIR | {"chosen": reply}]), rl="dpo")


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK, ANSWER], "label": False},
        {"conversations": [{"from": "human", "value": "two?"}, {"from": "gpt", "value": "red"}], "kto_tag": False},
        {"instruction": "two?", "output": "red", "kto_tag": "FALSE"},
    ],
)
def test_each_layout_of_a_labelled_reply_gives_the_same(data, record):
    (sample,) = data.samples(data.file([record], **CHAT), rl="kto", micro_batch_size=2)
    assert (sample["input_ids"], sample["label"]) == (ids_of(data, [ASK, ANSWER]), False)


def test_a_spreadsheets_labelled_replies_equal_the_clean_ones(data):
    def read(dataset):
        return [(it["input_ids"], it["label"]) for it in data.samples(dataset, rl="kto", micro_batch_size=2)]

    clean = [
        {"prompt": "one", "completion": "red", "label": True},
        {"prompt": "two", "completion": "six", "label": False},
    ]
    sheet = "Ratings of May,,\r\nPrompt,COMPLETION,Label\r\none,red,True\r\ntwo,six,FALSE\r\n"
    assert read(data.file(sheet, "data.csv")) == read(data.file(clean))


def test_a_reward_finds_a_column_by_its_own_spelling(data):
    rewards = {"rewards": [{"exact_match": "Label"}], "max_completion_length": 4}
    data.run(
        [data.file("Prompt,Label\none two,red\n", "data.csv")],
        rl="grpo",
        trl=rewards,
        global_batch_size=8,
        sequence_len=8,
    )
    assert data.drover("plan", "run.yaml").returncode == 0


def write_table(data, record, kind):
    path = data.folder / f"table.{kind}"
    if kind == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), path)
    elif kind == "csv":
        with path.open("w", newline="") as file:
            cells = [json.dumps(value) if isinstance(value, list) else value for value in record.values()]
            csv.writer(file).writerows([record, cells])
    else:
        path.write_text(json.dumps([record] if kind == "json" else record))
    return {"path": path.name}


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "parquet"])
@pytest.mark.parametrize("seed", range(3))
def test_one_conversation_has_the_same_ids_for_each_objective_in_each_file_format(data, seed, kind):
    generator = random.Random(seed)
    pieces = ["red", " ", "\n", '"', ",", "é", "😀", "[", "{", "\\", "12", "null"]
    roles = ["system"] * (seed % 2) + ["user", "assistant"] * (seed + 1)
    *prompt, reply = [say(role, "a" + "".join(generator.choices(pieces, k=12))) for role in roles]
    whole = ids_of(data, [*prompt, reply])

    def first(record, **settings):
        data.run([write_table(data, record, kind)], "--dump", "dump.jsonl", **settings)
        assert "warning" not in data.log
        return json.loads((data.folder / "dump.jsonl").read_text())

    assert first({"messages": [*prompt, reply]})["input_ids"] == whole
    assert first({"prompt": prompt, "completion": [reply]})["input_ids"] == whole
    assert first({"prompt": prompt, "chosen": [reply], "rejected": [WRONG]}, rl="dpo")["chosen"]["input_ids"] == whole
    assert (
        first({"prompt": prompt, "completion": [reply], "label": True}, rl="kto", micro_batch_size=2)["input_ids"]
        == whole
    )
    rollout = {"rl": "grpo", "trl": {"rewards": [{"regex": "a"}], "max_completion_length": 4}, "global_batch_size": 8}
    assert first({"prompt": prompt}, **rollout, sequence_len=400)["input_ids"] == ids_of(
        data, prompt, add_generation_prompt=True
    )


def template(body):
    return "{% for m in messages %}<|start|>{{ m.role }}\n" + body + "<|end|>\n{% endfor %}"


CALLS_AS_TEXT = "{% for c in m.tool_calls %}{{ c.function.name + ' ' + c.function.arguments }}{% endfor %}"
NULL_CONTENT = template("{% if m.content is none %}" + CALLS_AS_TEXT + "{% else %}{{ m.content }}{% endif %}")
TEXT_ARGUMENTS = template("{% if m.tool_calls is defined %}" + CALLS_AS_TEXT + "{% else %}{{ m.content }}{% endif %}")
PRINTED_ARGUMENTS = template(
    "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }} {{ c.function.arguments }}{% endfor %}"
)


@pytest.mark.parametrize("arguments", [json.dumps(PORT), PORT], ids=["text", "object"])
@pytest.mark.parametrize("text", [NULL_CONTENT, TEXT_ARGUMENTS], ids=["null content", "text arguments"])
@pytest.mark.usefixtures("nulls_reach_the_template")
def test_a_template_gets_a_call_in_the_form_that_it_shows(data, text, arguments):
    dataset = data.file([{"messages": [ASK, say("assistant", None, tool_calls=[call(arguments)]), *WITH_CALL[2:]]}])
    expected = [ASK, say("assistant", None, tool_calls=[call(json.dumps(PORT))]), *WITH_CALL[2:]]
    assert data.tokens(dataset, chat_template_jinja=text)[0][0] == ids_of(data, expected, chat_template=text)
    assert data.trained_texts(dataset, chat_template_jinja=text) == [[f"tide {json.dumps(PORT)}<|end|>", "red<|end|>"]]
    assert "warning" not in data.log


@pytest.mark.parametrize("arguments", [json.dumps(PORT), PORT], ids=["text", "object"])
def test_a_template_that_just_prints_the_arguments_gets_them_as_written(data, arguments):
    dataset = data.file([{"messages": [ASK, say("assistant", "", tool_calls=[call(arguments)])]}])
    assert data.trained_texts(dataset, chat_template_jinja=PRINTED_ARGUMENTS) == [[f"tide {arguments}<|end|>"]]


THOUGHT = say("assistant", "<think>one and two</think>red")


@pytest.mark.parametrize("rl", [None, "dpo", "kto", "grpo"])
@pytest.mark.parametrize(
    ("text", "reply", "warns"),
    [
        (template("{{ m.content.split('</think>')[-1] }}"), THOUGHT, True),
        (template("{{ m.content[:10] }}"), say("assistant", "one two three four"), True),
        (NULL_CONTENT, say("assistant", "red", tool_calls=[call(PORT)]), True),
        (template("{{ m.content.replace('<think>', '<think>\\n') | trim | tojson }}"), THOUGHT, False),
        (TEMPLATE, THOUGHT, False),
    ],
    ids=["reasoning", "end", "call", "reworded", "kept"],
)
def test_what_a_template_drops_is_reported_for_every_objective(data, rl, text, reply, warns):
    record = {"prompt": [ASK, reply, ASK], "completion": [ANSWER], "label": True}
    record |= {"chosen": [ANSWER], "rejected": [WRONG]}
    rollout = {"trl": {"rewards": [{"regex": "a"}], "max_completion_length": 4}} if rl == "grpo" else {}
    data.run([data.file([record])], chat_template_jinja=text, rl=rl, global_batch_size=8, sequence_len=400, **rollout)
    assert ("the chat template leaves out" in data.log) == warns


def test_the_remedy_for_dropped_reasoning_trains_it(data):
    dataset = data.file([{"messages": [ASK, THOUGHT]}])
    data.run([dataset], chat_template_jinja=template("{{ m.content.split('</think>')[-1] }}"))
    (setting,) = re.findall(r"`(chat_template: \w+)`", data.log)
    markers = {"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]}
    (trained,) = data.trained_texts(dataset, **yaml.safe_load(setting), special_tokens=markers)
    assert trained[0].startswith(THOUGHT["content"])
