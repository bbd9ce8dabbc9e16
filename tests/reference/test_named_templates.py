"""The templates that `chat_template` names, and the options that reshape a conversation."""

import pytest
from tiny_models import tiny_config
from transformers import AutoTokenizer

SYSTEM = {"role": "system", "content": "six"}
TURNS = [
    {"role": role, "content": content}
    for role, content in [("user", "one "), ("assistant", "two"), ("user", "red"), ("assistant", "blue")]
]
# The name, the token that ends a turn, and the text of SYSTEM and TURNS.
TEMPLATES = [
    (
        "alpaca",
        "</s>",
        "<s>six\n\n### Instruction:\none \n\n### Response:\ntwo</s>"
        "\n\n### Instruction:\nred\n\n### Response:\nblue</s>",
    ),
    (
        "chatml",
        "<|im_end|>",
        "<|im_start|>system\nsix<|im_end|>\n<|im_start|>user\none <|im_end|>\n<|im_start|>assistant\ntwo<|im_end|>\n"
        "<|im_start|>user\nred<|im_end|>\n<|im_start|>assistant\nblue<|im_end|>\n",
    ),
    (
        "gemma",
        "<end_of_turn>",
        "<s><start_of_turn>user\none<end_of_turn>\n<start_of_turn>model\ntwo<end_of_turn>\n"
        "<start_of_turn>user\nred<end_of_turn>\n<start_of_turn>model\nblue<end_of_turn>\n",
    ),
    (
        "llama3",
        "<|eot_id|>",
        "<s>"
        + "".join(
            f"<|start_header_id|>{turn['role']}<|end_header_id|>\n\n{turn['content'].strip()}<|eot_id|>"
            for turn in [SYSTEM, *TURNS]
        ),
    ),
    ("mistral_v1", "</s>", "<s> [INST] six\n\none  [/INST] two</s> [INST] red [/INST] blue</s>"),
    (
        "phi_3",
        "<|end|>",
        "<s><|system|>\nsix<|end|>\n<|user|>\none <|end|>\n<|assistant|>\ntwo<|end|>\n"
        "<|user|>\nred<|end|>\n<|assistant|>\nblue<|end|>\n",
    ),
    (
        "phi_35",
        "<|end|>",
        "<|system|>\nsix<|end|>\n<|user|>\none <|end|>\n<|assistant|>\ntwo<|end|>\n"
        "<|user|>\nred<|end|>\n<|assistant|>\nblue<|end|>\n",
    ),
]


@pytest.mark.parametrize(("name", "end", "text"), TEMPLATES, ids=[name for name, _, _ in TEMPLATES])
def test_a_built_in_template_trains_the_answers_and_is_exported(data, job, name, end, text):
    entry = data.file([{"messages": [SYSTEM, *TURNS]}], drop_system_message=name == "gemma")
    settings = {"chat_template": name, "special_tokens": {"bos_token": "<s>", "additional_special_tokens": [end]}}
    output = job.train(
        **settings, base_model=data.model, reinit_weights=True, datasets=[entry], sequence_len=512
    ).output
    tokenizer = AutoTokenizer.from_pretrained(output)
    assert tokenizer.apply_chat_template(TURNS if name == "gemma" else [SYSTEM, *TURNS], tokenize=False) == text
    ((ids, labels),) = data.tokens(entry, **settings)
    assert ids == tokenizer.encode(text, add_special_tokens=False)
    assert tokenizer.decode([label for label in labels if label >= 0]).replace(" ", "") == f"two{end}blue{end}"


def test_a_familys_name_takes_the_tokenizers_own_template(data):
    entry = data.file([{"messages": TURNS}])
    own = data.tokens(entry)
    assert data.tokens(entry, chat_template="tokenizer_default_fallback_chatml") == own
    assert "this is a llama model" in data.refusal(entry, chat_template="qwen3")
    tiny_config("qwen3", vocab_size=400).save_pretrained(data.folder / "qwen")
    assert data.tokens(entry, chat_template="qwen3", base_model="qwen", tokenizer_config=str(data.model)) == own
    assert "`chat_template: jamba` is not supported" in data.refusal(entry, chat_template="jamba")


THINKING = (
    "{% for turn in messages %}<|start|>{{ turn.role }}\n"
    "{% if turn.thought %}[{{ turn.thought }}]{% endif %}{{ turn.content }}<|end|>{% endfor %}"
)


def test_reasoning_comes_from_a_field_or_from_the_answer(data):
    def trained(answer, **options):
        entry = data.file([{"messages": [TURNS[0], {"role": "assistant"} | answer]}], **options)
        return data.trained_texts(entry, chat_template_jinja=THINKING)[0]

    key = {"template_thinking_key": "thought"}
    (text,) = trained({"content": "two", "reasoning_content": "red"}, **key)
    assert text.endswith("red]two<|end|>")
    assert trained({"content": "two", "why": "red"}, field_thinking="why", **key) == [text]
    assert trained({"content": "<think>\nred\n</think>\n\ntwo"}, split_thinking=True, **key) == [text]
    assert trained({"content": "two", "reasoning_content": "red"}) == ["two<|end|>"]
    assert "leaves out a message, its reasoning" in data.log
    trained({"content": "two", "reasoning": "red"}, **key)
    assert "leaves out a message, its reasoning" in data.log


def test_openais_older_function_calls(data):
    call, schema = {"name": "f", "arguments": {"a": 1}}, {"name": "f", "parameters": {}}
    older = [TURNS[0], TURNS[1] | {"function_call": call}, {"role": "function", "content": "1"}]
    newer = [
        TURNS[0],
        TURNS[1] | {"tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": "1"},
    ]
    expected = data.tokens(
        data.file([{"messages": [SYSTEM, *newer], "tools": [{"type": "function", "function": schema}]}])
    )
    assert (
        data.tokens(data.file([{"messages": older, "functions": [schema], "role": "six"}], field_system="role"))
        == expected
    )


def test_a_named_field_says_which_turns_are_trained(data):
    turns = [turn | {"keep": turn["content"] == "red"} for turn in TURNS]
    assert data.trained_texts(data.file([{"messages": turns}], message_field_training="keep")) == [["red<|end|>"]]
