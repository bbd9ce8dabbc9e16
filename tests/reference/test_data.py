"""Compares `drover preprocess --dump` with AutoTokenizer and apply_chat_template, on tiny tokenizers."""

import itertools
import json
import os
import re
import shutil

import pytest
from preprocessing import MARKED_TEMPLATE, TEMPLATE, VOCABULARY, write_folder
from tiny_models import NOT_TRAINED, tiny_config, write_tokenizer
from tokenizers import Tokenizer, models


@pytest.fixture(params=["bytes", "metaspace"])
def each_kind(request, data, folders):
    data.model = folders[request.param]
    return data


def masked(ids, mask):
    return ids, [token if trained else NOT_TRAINED for token, trained in zip(ids, mask, strict=True)]


def chat_reference(tokenizer, messages, **options):
    encoding = tokenizer.apply_chat_template(
        messages, chat_template=MARKED_TEMPLATE, return_assistant_tokens_mask=True, **options
    )
    return masked(encoding["input_ids"], encoding["assistant_masks"])


def prompt_reference(tokenizer, prompt, answer):
    encoding = tokenizer(prompt + answer, return_offsets_mapping=True)
    mask = [end > len(prompt) for _, end in encoding["offset_mapping"]]
    return masked([*encoding["input_ids"], tokenizer.eos_token_id], [*mask, True])


def dialogue(*texts):
    return [{"role": role, "content": text} for role, text in zip(itertools.cycle(["user", "assistant"]), texts)]


def of_lengths(*lengths):
    return [{"input_ids": [5] * length} for length in lengths]


def call(**arguments):
    return {"type": "function", "function": {"name": "add", "arguments": arguments}}


def calling(*calls):
    return {"role": "assistant", "content": "", "tool_calls": list(calls)}


QUESTION, ANSWER = dialogue("one", "two")
REPLY = {"role": "tool", "content": "three"}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"z": "é<", "a": 1}}}]


def test_chat_equals_apply_chat_template(each_kind):
    records = [
        {"messages": dialogue("red", "red", "next", "blue")},
        {"messages": [{"role": "system", "content": "assistant\n"}, *dialogue("é😀 ", " 😀é\n\n", "unanswered")]},
        {"messages": dialogue("{{ 7*7 }}", "{% raw %}{{ 7*7 }}")},
        {"messages": dialogue("", "")},
        {"messages": [QUESTION, calling(call(z="é<", a=1), call(b=[1.5, None])), REPLY, ANSWER], "tools": TOOLS},
        {"messages": [QUESTION, calling(call(a="1"))], "tools": TOOLS},
    ]
    tokenizer = each_kind.tokenizer
    tokens = each_kind.tokens(each_kind.file(records, type="chat_template"))
    assert tokens == [chat_reference(tokenizer, **record) for record in records]
    assert [ids.count(0) for ids, _ in tokens] == [int(tokenizer.bos_token is not None)] * len(records)
    texts = tokenizer.decode([ids for ids, _ in tokens])
    assert texts[2].count("{{ 7*7 }}") == 2
    assert texts[4].count('{"z": "é<", "a": 1}') == 2
    assert '"arguments": {"a": "1"}' in texts[5]
    assert "warning" not in each_kind.log


def test_spans_come_from_the_one_full_rendering(data):
    messages = dialogue("red", "red", "next", "blue")
    dataset = data.file([{"messages": messages}])
    settings = {"chat_template_kwargs": {"thinking": True}}
    assert data.tokens(dataset, **settings) == [chat_reference(data.tokenizer, messages, thinking=True)]
    assert data.trained_texts(dataset, **settings) == [["red<|end|>", "blue<|end|>"]]


def test_every_spelling_of_a_tool_call_gives_the_same_sample(data):
    function = call(a=1)["function"]
    as_text = {"type": "function", "function": function | {"arguments": '{"a":1}'}}
    turns = [("system", "six"), ("human", "one"), ("function_call", json.dumps(function))]
    turns += [("observation", "three"), ("observation", "three"), ("gpt", "two")]
    system = {"role": "system", "content": "six"}

    def around(message):
        return [system, QUESTION, message, REPLY, REPLY, ANSWER]

    records = [
        {"messages": around(calling(call(a=1)) | {"content": None}), "tools": TOOLS},
        {"messages": around(calling(as_text) | {"content": None}), "tools": json.dumps(TOOLS)},
        {"messages": json.dumps(around({"role": "assistant", "tool_calls": json.dumps([as_text])})), "tools": TOOLS},
        {"messages": [{"tool_calls": ""} | message for message in around(calling(call(a=1)))], "tools": TOOLS},
        {"messages": around(calling(call(a=1)))[1:], "system": "six", "tools": TOOLS},
        {"conversations": [{"from": role, "value": text} for role, text in turns], "tools": TOOLS},
    ]
    expected = chat_reference(data.tokenizer, around(calling(call(a=1))), tools=TOOLS)
    assert data.tokens(data.file(records)) == [expected] * len(records)


def test_options_choose_the_trained_turns(data):
    messages = dialogue("one", "two", "three", "four")
    renamed = [{"who": {"user": "Ann", "assistant": "Bot"}[turn["role"]], "says": turn["content"]} for turn in messages]
    naming = {
        "field_messages": "talk",
        "message_property_mappings": {"role": "who", "content": "says"},
        "roles": {"user": ["Ann"], "assistant": ["Bot"]},
    }
    in_parts = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in messages]
    cases = [
        ({"talk": renamed, "text": "unused"}, naming, ["two<|end|>", "four<|end|>"]),
        ({"messages": in_parts}, {}, ["two<|end|>", "four<|end|>"]),
        ({"messages": [QUESTION, ANSWER | {"weight": 0}, *messages[2:]]}, {}, ["four<|end|>"]),
        ({"messages": [QUESTION | {"training": True}, ANSWER]}, {}, ["one<|end|>", "two<|end|>"]),
        ({"messages": messages}, {"roles_to_train": ["user"]}, ["one<|end|>", "three<|end|>"]),
        ({"messages": messages}, {"train_on_eos": "last"}, ["two", "four<|end|>"]),
        ({"messages": messages}, {"train_on_eos": "none"}, ["two", "four"]),
        ({"messages": messages}, {"train_on_eos": "all"}, ["<|end|>", "two<|end|>", "<|end|>", "four<|end|>"]),
    ]
    datasets = [data.file([record], f"{index}.jsonl", **options) for index, (record, options, _) in enumerate(cases)]
    assert data.trained_texts(*datasets) == [trained for _, _, trained in cases]


def test_what_a_template_loses_is_reported(data):
    template = "{% for message in messages %}{{ message.role + ':\\n' + message.content + '\\n' }}{% endfor %}"
    dataset = data.file([{"messages": [QUESTION, ANSWER]}, {"messages": [QUESTION, calling(call()), REPLY, ANSWER]}])
    assert data.trained_texts(dataset, chat_template_jinja=template) == [["two"], ["two"]]
    assert "in 2 samples the chat template ends a trained turn with no stop token" in data.log
    assert (
        "1 sample the chat template leaves out a message, its reasoning, a tool call or the tools (data.jsonl:2)"
        in data.log
    )


def test_a_configured_template_with_new_tokens(data):
    (data.folder / "chat.jinja").write_text(TEMPLATE.replace("<|end|>", "STOP"))
    settings = {"special_tokens": {"bos_token": "<new>"}, "tokens": ["STOP"], "eot_tokens": ["STOP"]}
    tokenizer = data.tokenizer
    tokenizer.add_special_tokens({"bos_token": "<new>"})
    tokenizer.add_tokens(["STOP"])
    marked = MARKED_TEMPLATE.replace("<|end|>", "STOP")
    encoding = tokenizer.apply_chat_template(
        [QUESTION, ANSWER], chat_template=marked, return_assistant_tokens_mask=True
    )
    tokens = data.tokens(data.file([{"messages": [QUESTION, ANSWER]}]), chat_template_jinja="chat.jinja", **settings)
    assert tokens == [masked(encoding["input_ids"], encoding["assistant_masks"])]


@pytest.mark.parametrize(("after_call", "before_reply"), [("<|start|>", ""), ("", "<|start|>")])
def test_the_models_stop_token_after_a_tool_call_is_trained(data, after_call, before_reply):
    """As gpt-oss and Gemma 4 write it."""
    data.model = shutil.copytree(data.model, data.folder / "model")
    stop = data.tokenizer.convert_tokens_to_ids("<|start|>")
    (data.model / "generation_config.json").write_text(json.dumps({"eos_token_id": [stop]}))
    template = (
        "{% for m in messages %}{% if m.role == 'tool' %}BEFORE{% endif %}{{ m.role + '\\n' + m.content }}"
        "{% for call in m.tool_calls %}{{ call.function | tojson }}AFTER{% else %}<|end|>{% endfor %}{% endfor %}"
        "{% if add_generation_prompt %}{{ 'assistant\\n' }}{% endif %}"
    )
    template = template.replace("BEFORE", before_reply).replace("AFTER", after_call)
    records = [{"messages": [QUESTION, calling(call(a=1)), REPLY, ANSWER]}]
    ((ids, labels),) = data.tokens(data.file(records), chat_template_jinja=template)
    assert labels[ids.index(stop) :][:2] == [stop, NOT_TRAINED] and "no stop token" not in data.log


def test_alpaca_is_the_stanford_prompt(each_kind):
    task = "Below is an instruction that describes a task"
    request = "Write a response that appropriately completes the request.\n\n### Instruction:\n{input} é\n\n"
    plain = f"{task}. {request}### Response:\n"
    with_input = (
        f"{task}, paired with an input that provides further context. {request}### Input:\n7\n\n### Response:\n"
    )
    record = {"instruction": "{input} é", "output": "two 😀"}
    records = [record | more for more in [{}, {"input": ""}, {"input": None}, {"input": "7"}, {"input": 7}]]
    expected = [prompt_reference(each_kind.tokenizer, prompt, "two 😀") for prompt in [plain] * 3 + [with_input] * 2]
    assert each_kind.tokens(each_kind.file(records, type="alpaca"), each_kind.file(records)) == expected * 2


def test_custom_prompts(each_kind):
    fields = {"field_instruction": "q", "field_input": "context", "field_output": "a"}
    full = {"format": "{{{input}}} {instruction}\n", "no_input_format": "{instruction}?\n"}
    full |= {"system_prompt": "six", "system_format": "[{system}] "}
    records = [{"q": "one", "context": "red", "a": "two"}, {"q": "one", "context": "", "a": "two", "system": "five"}]
    prompts = ["one red ", "fiveone ", "[six] {red} one\n", "[five] one?\n"]
    tokens = each_kind.tokens(each_kind.file(records, type=fields), each_kind.file(records, type=fields | full))
    assert tokens == [prompt_reference(each_kind.tokenizer, prompt, "two") for prompt in prompts]
    assert "warning" not in each_kind.log


def test_fields_that_a_prompt_passes_over_are_reported(data):
    record = {"instruction": "one", "output": "two"}
    alpaca = data.file([record, record | {"system": "six"}, record | {"history": [["red", "blue"]]}], "a.jsonl")
    no_place = data.file([record | {"input": "red"}], "b.jsonl", type={"format": "{instruction}\n"})
    misspelt = data.file([record | {"context": "red"}], "c.jsonl", type={"field_input": "contxet"})
    data.samples(alpaca, no_place, misspelt)
    assert re.findall(r"has no place for .* \((.*)\)", data.log) == ["a.jsonl:2, a.jsonl:3", "b.jsonl:1"]
    assert "`field_input` or `field_system` names is absent (c.jsonl:1)" in data.log


def test_a_key_that_the_detected_type_ignores_is_noted(data):
    data.samples(data.file([{"instruction": "one", "output": "two"}], append_eos=False, train_on_eos="none"))
    assert re.findall(r"run.yaml:\d+: `(\w+)` has no effect", data.log) == ["append_eos", "train_on_eos"]


@pytest.mark.parametrize("file", ["./data.jsonl", "run.yaml"])
def test_a_dump_never_overwrites_an_input(data, file):
    data.run([data.file([{"text": "one"}])], "--dump", file, code=2)
    assert "is one of the run's inputs" in data.log and "input_ids" not in (data.folder / file).read_text()


def test_a_variable_that_the_template_never_reads_is_noted(data):
    chat = data.file([{"messages": [{"role": "user", "content": "red"}, {"role": "assistant", "content": "blue"}]}])
    data.samples(chat, chat_template_kwargs={"thinking": True, "thinkng": True})
    assert re.findall(r"never reads `(\w+)`", data.log) == ["thinkng"]


def test_a_token_across_the_seam_is_trained_and_counted(data):
    engine = Tokenizer(models.BPE({"a": 0, "b": 1, "c": 2, "bc": 3, "</s>": 4}, [("b", "c")]))
    data.model = write_folder(data.folder / "abc", engine, eos_token="</s>")
    prompt = data.file([{"instruction": "ab", "output": "c"}], "a.jsonl", type={"format": "{instruction}"})
    segments = data.file([{"segments": [{"label": False, "text": "ab"}, {"label": True, "text": "c"}]}], "b.jsonl")
    assert data.tokens(prompt, segments) == [([0, 3, 4], [NOT_TRAINED, 3, 4]), ([0, 3], [NOT_TRAINED, 3])]
    assert re.findall(r"trained 1 token across the boundary .* \((.*)\)", data.log) == ["a.jsonl:1", "b.jsonl:1"]


def test_the_stop_token_is_trained_when_it_also_pads(data):
    data.model = data.folder / "letters"
    tiny_config("llama").save_pretrained(data.model)
    write_tokenizer(data.model)
    prompt = data.file([{"instruction": "bg", "output": "h"}], "a.jsonl", type={"format": "{instruction}"})
    expected = [1, 7, 8, 2], [NOT_TRAINED, NOT_TRAINED, 8, 2]
    padded = {"input_ids": [1, 7, 8, 2, 2], "labels": [*expected[1], 2], "attention_mask": [1, 1, 1, 1, 0]}
    assert data.tokens(prompt, data.file([padded]), special_tokens={"pad_token": "<|endoftext|>"}) == [expected] * 2


def test_completion_has_one_bos_and_one_eos(each_kind):
    tokenizer = each_kind.tokenizer
    text = " one é😀\n"
    ids = tokenizer(text)["input_ids"]
    whole = [*ids, tokenizer.eos_token_id]
    spelt_out = f"{tokenizer.bos_token or ''}{text}</s>"
    expected = [whole, whole, tokenizer(spelt_out, add_special_tokens=False)["input_ids"], ids]
    assert each_kind.tokens(
        each_kind.file(text, "a.txt"),
        each_kind.file([{"text": text}, {"text": spelt_out}], "b.jsonl", type="completion"),
        each_kind.file([{"body": text, "messages": []}], "c.jsonl", text_column="body", append_eos=False),
    ) == [(ids, ids) for ids in expected]


def test_a_document_is_cut_into_rows(data):
    text = "!\n" * 9 + "!"
    ids = [*data.tokenizer(text)["input_ids"], data.tokenizer.eos_token_id]
    datasets = data.file(text, "a.txt"), data.file([{"text": text}, {"text": text[:8]}], "b.jsonl")
    samples = data.samples(*datasets, sequence_len=8, excess_length_strategy="raise")
    assert [len(sample["input_ids"]) for sample in samples] == [8, 8, 4, 8, 8, 4, 8]
    assert [sample["input_ids"] for sample in samples] == [ids[:8], ids[8:16], ids[16:]] * 2 + [ids[:8]]
    assert [sample["line"] for sample in samples] == [1, 5, 9, 1, 1, 1, 2]
    assert [sample["source"] for sample in samples] == ["a.txt"] * 3 + ["b.jsonl"] * 4
    assert re.search(r"note: left out the last token of 1 document.*\(b.jsonl:2\)", data.log)


def test_segments_are_the_whole_text(each_kind):
    parts = [(False, "<s>one\n"), (True, "two"), (True, " é"), (False, " three\n"), (True, "four</s>")]
    dataset = each_kind.file([{"segments": [{"label": label, "text": text} for label, text in parts]}])
    encoding = each_kind.tokenizer("".join(text for _, text in parts), add_special_tokens=False)
    by_character = [label for label, text in parts for _ in text]
    mask = [any(by_character[begin:end]) for begin, end in encoding.encodings[0].offsets]
    assert each_kind.tokens(dataset | {"type": "input_output"}, dataset) == [masked(encoding["input_ids"], mask)] * 2


def test_train_on_inputs(data):
    assert data.trained_texts(
        data.file([{"messages": [QUESTION, ANSWER]}], "a.jsonl"),
        data.file([{"instruction": "one", "output": "two"}], "b.jsonl", type={"format": "{instruction}\n"}),
        data.file([{"segments": [{"label": False, "text": "one two"}]}], "c.jsonl"),
        train_on_inputs=True,
    ) == [["one<|end|>", "two<|end|>"], ["one\ntwo</s>"], ["one two"]]


def test_ready_token_ids_need_no_tokenizer(data):
    data.model = data.folder / "bare"
    tiny_config("llama").save_pretrained(data.model)
    dataset = data.file([{"input_ids": [5, 6, 7], "labels": [5, NOT_TRAINED, 9]}, {"input_ids": [8, 9]}])
    assert data.tokens(dataset) == [([5, 6, 7], [5, NOT_TRAINED, 9]), ([8, 9], [8, 9])]
    assert "text needs a tokenizer" in data.refusal(data.file([{"text": "one"}]))


def test_every_spelling_of_a_file_gives_the_same_samples(data):
    records = [{"text": "one é", "id": 1}, {"text": "two\n", "id": "b"}]
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    array = json.dumps(records, indent=2)
    files = {"a.jsonl": lines, "b.json": array, "c.json": lines, "d.jsonl": array, "e.jsonl": "\ufeff" + lines}
    files |= {"f.jsonl": lines.replace("\n", "\r\n"), "g.json": "\ufeff" + array.replace("\n", "\r\n")}
    expected = [prompt_reference(data.tokenizer, "", record["text"]) for record in records]
    assert data.tokens(*(data.file(text, name) for name, text in files.items())) == expected * len(files)


def test_filters_count_what_they_drop(data):
    late_answer = {"input_ids": [5] * 10, "labels": [NOT_TRAINED] * 8 + [5, 5]}
    first_token_only = {"input_ids": [5] * 4, "labels": [5] + [NOT_TRAINED] * 3}
    dataset = data.file([*of_lengths(8, 9, 2, 3), late_answer, first_token_only])
    limits = {"sequence_len": 8, "min_sample_len": 3}

    assert data.lines(dataset, **limits) == [1, 4]
    assert "dropped 2 samples longer than sequence_len 8 (data.jsonl:2, data.jsonl:5)" in data.log
    assert "dropped 1 sample shorter than min_sample_len 3 (data.jsonl:3)" in data.log
    assert "dropped 1 sample with no token to train on (data.jsonl:6)" in data.log

    limits["excess_length_strategy"] = "truncate"
    samples = data.samples(dataset, **limits)
    assert [(sample["line"], len(sample["input_ids"])) for sample in samples] == [(1, 8), (2, 8), (4, 3)]
    assert "truncated 2 samples to sequence_len 8" in data.log
    assert "dropped 2 samples with no token to train on (data.jsonl:5, data.jsonl:6)" in data.log

    message = data.refusal(dataset | {"skip": 4, "max_samples": 1}, **limits)
    assert "no sample of `datasets` is left: dropped 1 sample with no token to train on (data.jsonl:5)" in message
    message = data.refusal(dataset, **limits | {"excess_length_strategy": "raise"})
    assert "data.jsonl:2: the sample has 9 tokens, and `sequence_len` is 8. Raise `sequence_len`" in message


def test_the_validation_split_is_seeded_and_exact(data):
    dataset = data.file(of_lengths(*[3] * 100))
    kept = data.lines(dataset, val_set_size=0.07)
    assert len(set(kept)) == 93
    assert kept == sorted(kept)
    assert "Evaluation data: 7 samples, 21 tokens, 14 of them trained" in data.log
    assert data.lines(dataset, val_set_size=7) == kept
    assert data.lines(dataset, val_set_size=7, seed=1) != kept
    assert "leaves none to train on" in data.refusal(dataset, val_set_size=100)
    assert data.lines(dataset | {"skip": 98}, test_datasets=[dataset | {"max_samples": 98}]) == [99, 100]
    assert "Evaluation data: 98 samples" in data.log


def test_the_validation_split_cuts_at_most_one_document(data):
    dataset = data.file([{"text": "!\n" * 15}] * 5)
    samples = data.samples(dataset, sequence_len=8, val_set_size=9)
    documents = [list(rows) for _, rows in itertools.groupby(samples, lambda sample: sample["line"])]
    assert sorted(map(len, documents)) == [3, 4, 4]
    assert data.tokenizer.eos_token_id not in min(documents, key=len)[-1]["input_ids"]
    assert "the end of a document is held out" in data.log


def test_the_cache_follows_content_and_settings(data):
    def outcomes():
        return re.findall(r"samples?, (built|reused)", data.log)

    dataset = data.file([{"messages": dialogue("one", "two")}, {"messages": dialogue("unanswered")}])
    first = data.samples(dataset)
    assert outcomes() == ["built"]
    assert data.samples(dataset, learning_rate=1) == first
    assert outcomes() == ["reused"]
    assert "dropped 1 sample with no token to train on (data.jsonl:2)" in data.log

    (entry,) = (data.folder / "cache").rglob("*.samples")
    damaged = bytearray(entry.read_bytes())
    damaged[-70] ^= 1
    entry.write_bytes(damaged)
    assert data.samples(dataset) == first
    assert "is damaged" in data.log

    file = data.folder / dataset["path"]
    before = file.stat()
    file.write_text(file.read_text().replace("two", "six"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    copy = data.file(file.read_text(), "copy.jsonl")
    options = [{"train_on_eos": "none"}, {"roles_to_train": ["user"]}, {"max_samples": 1}]
    samples = data.samples(dataset, copy, *(dataset | option for option in options))
    assert outcomes() == ["built", "reused", "built", "built", "built"]
    assert samples[1] == samples[0] | {"source": "copy.jsonl"}
    assert samples[0]["input_ids"] == chat_reference(data.tokenizer, dialogue("one", "six"))[0]

    changes = {"sequence_len": 99, "train_on_inputs": True, "tokens": ["ix"], "chat_template_jinja": "!" + TEMPLATE}
    for key, value in changes.items():
        data.samples(dataset, **{key: value})
        assert outcomes() == ["built"], key


def test_a_cache_that_cannot_be_written_is_only_a_warning(data):
    assert data.lines(data.file(of_lengths(3)), dataset_prepared_path="data.jsonl/cache") == [1]
    assert "warning: the data is not cached" in data.log


def test_threads_change_neither_samples_nor_the_first_error(data):
    records = [{"text": f"one {index}"} for index in range(2100)]
    expected = [[*ids, 1] for ids in data.tokenizer([record["text"] for record in records])["input_ids"]]
    assert [ids for ids, _ in data.tokens(data.file(records), threads=3)] == expected
    bad = "".join(json.dumps(record) + "\n" for record in records + [{}] * 50) + "{"
    assert "data.jsonl:2101:" in data.refusal(data.file(bad), threads=3)


def test_debug_marks_the_trained_tokens(data):
    shown = data.run([data.file([{"messages": dialogue("one\x1b", "two é")}])], "--debug")
    assert "one\\x1b<|end|>\\n\n<|start|>assistant\\n\n[[two é<|end|>]]" in shown


CHAT, IDS = {"messages": [QUESTION, ANSWER]}, {"input_ids": [5, 6]}
SEGMENTS = {"segments": [{"label": True, "text": "one two"}]}
BAD_RECORDS = {
    "role": (CHAT, {"conversations": [{"from": "bot", "value": "x"}]}, 'unknown role "bot"', "`roles`"),
    "content": (CHAT, {"messages": [QUESTION, {"role": "assistant"}]}, "message 2 has no field `content`", "Add it"),
    "image": (CHAT, {"messages": [QUESTION | {"content": [{"type": "image"}]}]}, "only text", "Remove it, or use"),
    "call": (CHAT, {"messages": [calling({"name": "f", "arguments": "{a}"})]}, "`arguments` of a tool call", "Fix"),
    "answer": ({"instruction": "x", "output": "y"}, {"instruction": "x"}, "no field `output`", "`field_output`"),
    "label": (SEGMENTS, {"segments": [{"label": "maybe", "text": "x"}]}, '"maybe"', "Write true or false"),
    "labels": (IDS, IDS | {"labels": [5]}, "`labels` of the record has 1 items", "Give one for each token"),
    "fraction": (IDS, {"input_ids": [5, 1.5]}, "holds 1.5", "Write whole numbers"),
    "vocabulary": (IDS, {"input_ids": [5, VOCABULARY]}, f"id {VOCABULARY} is outside", "Use the tokenizer"),
    "packed": (IDS, IDS | {"position_ids": [0, 0]}, "not that of one whole sample", "`sample_packing`"),
}


@pytest.mark.parametrize("case", BAD_RECORDS)
def test_a_bad_record_is_named_with_its_remedy(data, case):
    good, bad, problem, remedy = BAD_RECORDS[case]
    message = data.refusal(data.file([good, bad, good]))
    assert re.search(f"data.jsonl:2: .*{re.escape(problem)}.*{re.escape(remedy)}", message)


REJECTING = "{% if messages | length > 1 %}{{ raise_exception('Too long') }}{% endif %}"
BAD_DATASETS = {
    "no type": ([{"q": 1, "a": 2}], {}, {}, 'data.jsonl:1: .* record with "q", "a". Name the fields'),
    "empty": ([], {}, {}, "data.jsonl: holds no records. Add data"),
    "missing": ([], {"path": "date.jsonl"}, {}, r'run.yaml:3: no file matches .* Did you mean "data.jsonl"'),
    "address": ([], {"path": "s3://bucket/a.jsonl"}, {}, "run.yaml:3: data at a URL is not supported. Download"),
    "placeholder": ([IDS], {"type": {"format": "{q}"}}, {}, "run.yaml:3: {q} in `format` .* The placeholders are"),
    "role": ([CHAT], {"roles_to_train": ["user", "asistant"]}, {}, 'run.yaml:3: .*"asistant". Write "assistant"'),
    "rejected": ([CHAT], {}, {"chat_template_jinja": REJECTING}, "data.jsonl:1: .*Too long. Change the conversation"),
    "stop token": ([CHAT], {}, {"eot_tokens": ["<|stop|>"]}, r"run.yaml:5: .* is not one token. Check its spelling"),
}


@pytest.mark.parametrize("case", BAD_DATASETS)
def test_a_bad_dataset_is_named_with_its_remedy(data, case):
    records, options, settings, pattern = BAD_DATASETS[case]
    assert re.search(pattern, data.refusal(data.file(records) | options, **settings))
