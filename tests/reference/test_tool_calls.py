"""Tool calls are read back as real models' chat templates write them. The templates are those that TRL ships."""

import json
import os
from pathlib import Path

import pytest
import trl
from conftest import run
from transformers.utils.chat_template_utils import render_jinja_template

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
TYPES = {"query": "string", "count": "integer", "digits": "string", "exact": "boolean", "sizes": "array"}
PARAMETERS = {"type": "object", "properties": {key: {"type": kind, "description": "."} for key, kind in TYPES.items()}}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Looks.", "parameters": PARAMETERS}}]
ARGUMENTS = {"query": 'two, "é"\n  lines', "count": -3, "digits": "007", "exact": True, "sizes": [1, 2.5]}
MODELS = "qwen2_5 qwen3 qwen3_5_nothink qwen3_coder glm4moe glm4_7 gemma4 lfm2_2_5 nemotron_3_nano deepseekv3"
MODELS += " mistral_medium_3_5 olmo3_instruct"
ONE_CALL_MODELS = "llama3_1 gptoss"


def call(arguments, name="look_up"):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def template_of(model):
    return (TEMPLATES / f"{model}.jinja").read_text()


def written(model, calls):
    def rendered(**answer):
        messages = [{"role": "user", "content": "Well?"}, {"role": "assistant", **answer}]
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        return render_jinja_template([messages], chat_template=template_of(model), **tokens)[0][0]

    if model == "deepseekv3":
        calls = [call(json.dumps(it["function"]["arguments"]), it["function"]["name"]) for it in calls]
    text = rendered(content="", tool_calls=[each | {"id": "abcdefghi"} for each in calls])
    return text.removeprefix(os.path.commonprefix([text, rendered(content="@")]))


def calls_in(programs, model, *texts):
    cases = "".join(json.dumps({"template": template_of(model), "text": text, "tools": TOOLS}) + "\n" for text in texts)
    return [json.loads(line) for line in run(programs / "tool_calls", input=cases).splitlines()]


@pytest.mark.parametrize("model", f"{MODELS} {ONE_CALL_MODELS}".split())
def test_calls_are_read_as_the_template_writes_them(programs, model):
    cases = [[call(ARGUMENTS)], [call({})]]
    if model not in ONE_CALL_MODELS:
        cases.append([call({"count": 1}), call({}, "other"), call({"query": "x"})])
    assert calls_in(programs, model, *(written(model, calls) for calls in cases), "No call, {really}.") == [*cases, []]


@pytest.mark.parametrize("model", ["qwen3", "qwen3_5_nothink", "gemma4", "lfm2_2_5"])
def test_a_call_that_is_cut_anywhere_is_read_or_plain(programs, model):
    text = written(model, [call(ARGUMENTS)])
    for found in calls_in(programs, model, *(text[:end] for end in range(len(text)))):
        assert found in ([], [call(ARGUMENTS)])


def test_loose_spacing_is_read_and_reasoning_is_not(programs):
    loose = 'Sure.<tool_call> {"arguments":{"count":1},"name":"look_up"}</tool_call>'
    deep = '<tool_call>{"name": "look_up", "arguments": {"a": ' + "[" * 10**5 + "]" * 10**5 + "}}"
    assert calls_in(programs, "qwen3", loose, f"<think>{loose}</think>No.", deep) == [[call({"count": 1})], [], []]
    assert "does not write tool calls" in calls_in(programs, "smollm2", "")[0]
