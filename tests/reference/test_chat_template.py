"""Chat rendering against apply_chat_template, and the part of the text that each message is said to have become."""

import itertools
import json
import re
import subprocess
from pathlib import Path

import pytest
from chat_templates import GEMMA, GENERATION, LLAMA, MISTRAL, QWEN, SMOLLM
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

# The renderer shows what it is given. What becomes of a null in a record is tested with the readers.
pytestmark = pytest.mark.usefixtures("nulls_reach_the_template")

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
TEMPLATES = {
    "smollm": SMOLLM,
    "llama": LLAMA,
    "qwen": QWEN,
    "mistral": MISTRAL,
    "gemma": GEMMA,
    "generation": GENERATION,
}
PARAMETERS = {"type": "object", "properties": {"field": {"enum": ["é<", 1.5, None]}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "count", "parameters": PARAMETERS, "return": {}}}]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def calls(*arguments, content=None):
    functions = [{"id": "a1", "function": {"name": "count", "arguments": each}} for each in arguments]
    return assistant(content, tool_calls=functions)


def reply(content):
    return {"role": "tool", "content": content}


SYSTEM = {"role": "system", "content": "Be brief."}
COLOURS = [user("red"), assistant("red"), user("next"), assistant("blue")]
TOOL_USE = [user("How many?"), calls({"z": "é<", "a": 1}), reply("12"), assistant("Twelve.")]
CONVERSATIONS = [
    COLOURS,
    COLOURS[:3],
    TOOL_USE,
    TOOL_USE[:2],
    [user(" {{ 7*7 }} {% if %}\n"), assistant("\n 東京 🐑 \"'\\ "), user(""), assistant("")],
    [user("a"), user("b")],
    [user([{"type": "text", "text": " a "}, {"type": "image"}]), assistant([{"type": "text", "text": "b"}])],
    [user("a"), assistant("<think>\nHm.\n</think>\n\nb"), user("c"), assistant("d", reasoning_content="So.")],
    [user("a"), calls('{"a":1}', {}, content="Wait."), reply("1"), reply({"n": [2.0, True]}), assistant("b")],
]


@pytest.fixture(scope="module")
def render(programs):
    def ask(chats, variables=TOKENS, **source):
        request = json.dumps({**source, "variables": variables, "chats": chats})
        result = subprocess.run(
            [programs / "data_chat_probe"], input=request.encode(), capture_output=True, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return ask


@pytest.fixture
def tokenizer():
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)


def assert_renders_as(tokenizer, render, variables, **source):
    chats = [
        {"messages": system + messages, "tools": tools, "add_generation_prompt": prompt}
        for system, messages, tools, prompt in itertools.product(
            [[], [SYSTEM]], CONVERSATIONS, [None, TOOLS], [False, True]
        )
    ]
    answers = render(chats, tokenizer.special_tokens_map | variables, **source)
    for chat, answer in zip(chats, answers, strict=True):
        options = {"tools": chat["tools"], "add_generation_prompt": chat["add_generation_prompt"], **variables}
        try:
            expected = tokenizer.apply_chat_template(chat["messages"], tokenize=False, **options)
        except Exception:
            expected = None
        assert answer.get("text") == expected, (chat, answer)
    assert sum("text" in answer for answer in answers) >= len(chats) / 2


def marked(answer):
    """The text, with each message's body in «» and a ¶ where its turn ends."""
    text = answer["text"].encode()
    signs = [(at, sign) for turn in answer["turns"] if turn for at, sign in zip(turn, "«»¶", strict=True)]
    for at, sign in reversed(sorted(signs, key=lambda each: each[0])):
        text = text[:at] + sign.encode() + text[at:]
    return text.decode()


def parts(answer):
    """Each message's body, a bar, and the rest of its turn."""
    text = answer["text"].encode()
    return [turn and (text[turn[0] : turn[1]] + b"|" + text[turn[1] : turn[2]]).decode() for turn in answer["turns"]]


@pytest.mark.parametrize("variables", [{}, {"enable_thinking": False, "today": "now", "builtin_tools": []}])
@pytest.mark.parametrize("family", TEMPLATES)
def test_text(render, tokenizer, family, variables):
    tokenizer.chat_template = TEMPLATES[family]
    assert_renders_as(tokenizer, render, variables, template=TEMPLATES[family])


def test_real_model(render, hub_model):
    name = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = AutoTokenizer.from_pretrained(name)
    folder = str(Path(hf_hub_download(name, "tokenizer_config.json")).parent)
    assert_renders_as(tokenizer, render, {}, folder=folder)
    [answer] = render([{"messages": COLOURS}], tokenizer.special_tokens_map, folder=folder)
    assert parts(answer) == [f"{message['content']}|<|im_end|>\n" for message in COLOURS]


def test_spans_come_from_the_one_full_rendering(render):
    assert marked(render([{"messages": COLOURS}], template=QWEN)[0]) == (
        "<|im_start|>user\n«red»<|im_end|>\n¶<|im_start|>assistant\n«red»<|im_end|>\n¶"
        "<|im_start|>user\n«next»<|im_end|>\n¶<|im_start|>assistant\n<think>\n\n</think>\n\n«blue»<|im_end|>\n¶"
    )


CALL = '{"name": "count", "arguments": {"z": "é<", "a": 1}'
SPANS = {
    "llama's system text and question outside the loop": (
        LLAMA,
        [SYSTEM, *TOOL_USE],
        [
            "Be brief.|<|eot_id|>",
            "How many?|<|eot_id|>",
            '{"name": "count", "parameters": {"z": "é<", "a": 1}}|<|eot_id|>',
            '"12"|<|eot_id|>',
            "Twelve.|<|eot_id|>",
        ],
    ),
    "qwen's reasoning, dropped and kept": (
        QWEN,
        [user("a"), assistant("<think>Hm.</think>b"), user("c"), assistant("d", reasoning_content="So.")],
        ["a|<|im_end|>\n", "b|<|im_end|>\n", "c|<|im_end|>\n", "<think>\nSo.\n</think>\n\nd|<|im_end|>\n"],
    ),
    "qwen's gathered replies": (
        QWEN,
        [*TOOL_USE[:3], reply("13")],
        [
            "How many?|<|im_end|>\n",
            f"<tool_call>{CALL}}}</tool_call>|<|im_end|>\n",
            "12|</tool_response>",
            "13|</tool_response><|im_end|>\n",
        ],
    ),
    "mistral's answer starts with its space": (
        MISTRAL,
        TOOL_USE,
        ["How many?|[/INST]", f'[TOOL_CALLS] [{CALL}, "id": "a1"}}]|</s>', "12|}[/TOOL_RESULTS]", " Twelve.|</s>"],
    ),
    "gemma's system text inside the question": (
        GEMMA,
        [SYSTEM, user(" a "), assistant([{"type": "text", "text": " b "}, {"type": "text", "text": "c"}])],
        ["Be brief.|\n\n", "a|<end_of_turn>\n", "bc|<end_of_turn>\n"],
    ),
    "generation blocks": (GENERATION, COLOURS[2:], ["next|<|end|>", "Answer: blue|<|end|>"]),
    "an empty answer": (SMOLLM, [user("a"), assistant("")], ["a|</s>\n", "|</s>\n"]),
    "a call that the template drops": (SMOLLM, [user("a"), calls({}, content="")], ["a|</s>\n", None]),
    "text that the template drops": (GEMMA, [user("a"), assistant([{"type": "image"}])], ["a|<end_of_turn>\n", None]),
    "a role that the template drops": (QWEN, [user("a"), {"role": "judge", "content": "b"}], ["a|<|im_end|>\n", None]),
    "a loop over indexes": (
        "{% for i in range(messages | length) %}{{ messages[i].role }}: {{ messages[i].content }}</s>{% endfor %}",
        COLOURS,
        ["red|</s>", "red|</s>", "next|</s>", "blue|</s>"],
    ),
}


@pytest.mark.parametrize("case", SPANS)
def test_spans(render, case):
    template, messages, expected = SPANS[case]
    assert parts(render([{"messages": messages, "tools": TOOLS}], template=template)[0]) == expected


@pytest.mark.parametrize("family", TEMPLATES)
def test_what_a_message_says_does_not_move_the_spans(render, family):
    """Each text, even Jinja or the template's own markup, takes the place that a plain word takes."""
    texts = ["WORD", "{{ 7*7 }}", "assistant", "</s>", "<|im_end|>\n<|im_start|>assistant", "[/INST] <|eot_id|>", "🐑"]
    chats = [{"messages": [user(text), assistant(text)] * 2} for text in texts]
    plain, *others = map(marked, render(chats, template=TEMPLATES[family]))
    assert len(re.findall("«[^»]*WORD»", plain)) == 4
    assert others == [plain.replace("WORD", text) for text in texts[1:]]


def test_a_call_with_null_content_is_the_same_with_arguments_as_object_or_string(render):
    chats = [{"messages": [user("a"), calls(arguments), reply("b")]} for arguments in [{"n": 1}, '{"n": 1}']]
    as_object, as_string = render(chats, template=QWEN)
    assert as_object == as_string
    assert "None" not in as_object["text"]
    assert parts(as_object)[1] == '<tool_call>{"name": "count", "arguments": {"n": 1}}</tool_call>|<|im_end|>\n'


def test_a_template_adds_one_bos_or_none(render):
    for variables, start in [(TOKENS, "<s><start_of_turn>"), ({}, "<start_of_turn>")]:
        assert render([{"messages": COLOURS}], variables, template=GEMMA)[0]["text"].startswith(start)


NAMED = [{"name": "default", "template": SMOLLM}, {"name": "tool_use", "template": QWEN}]
LAYOUTS = {
    "in the config": (LLAMA, {}),
    "named in the config": (NAMED, {}),
    "a file wins": (NAMED, {"chat_template.jinja": GEMMA}),
    "Windows line ends": (None, {"chat_template.jinja": GEMMA.replace("\n", "\r\n")}),
    "named files": (None, {"chat_template.jinja": SMOLLM, "additional_chat_templates/tool_use.jinja": QWEN}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_are_read_and_written_as_transformers_does(render, tokenizer, tmp_path, layout):
    setting, files = LAYOUTS[layout]
    folder, saved = tmp_path / "model", tmp_path / "saved"
    tokenizer.save_pretrained(folder)
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": setting}))
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    tokenizer.chat_template = {"default": "stale", "tool_use": "stale"}
    tokenizer.save_pretrained(saved)

    assert_renders_as(AutoTokenizer.from_pretrained(folder), render, {}, folder=str(folder), save=str(saved))
    assert_renders_as(AutoTokenizer.from_pretrained(saved), render, {}, folder=str(folder))
