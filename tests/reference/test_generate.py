"""Generated text, against transformers and peft."""

import pytest
import torch
from parity import each_kernel_form, from_adapter, greedy_flags, greedy_text
from tiny_families import FAMILIES
from tiny_models import (
    END_OF_TEXT_ID,
    END_OF_TURN_ID,
    TOKENIZER_SIZE,
    load_model,
    tiny_model,
    write_adapter,
    write_model,
    write_tokenizer,
)

PROMPT = "the quick fox"  # Longer than mistral's window, as is the continuation.
TOKENS = 24


def write_talker(folder, family):
    """Writes a model that all but never picks a special token, and gives its tokenizer."""
    untied = {"tie_word_embeddings": False} if family.startswith(("falcon", "gemma")) else {}  # Or it repeats a token.
    model = tiny_model(family, vocab_size=TOKENIZER_SIZE, **untied)
    with torch.no_grad():
        model.lm_head.weight[[END_OF_TEXT_ID, END_OF_TURN_ID]] = 0
        if family == "gpt2":
            model.transformer.wpe.weight *= 4  # Otherwise it settles on one letter.
        if family == "nanochat":
            for block in model.model.layers:
                block.self_attn.o_proj.weight /= 3
    model.save_pretrained(folder)
    return write_tokenizer(folder)


def varied_greedy_text(model, tokenizer, chat=False):
    """A text that stopped early or repeated one letter would prove little."""
    text = greedy_text(model, tokenizer, PROMPT, TOKENS, chat)
    assert len(text) == TOKENS + 1 and len(set(text)) > 4
    return text


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text(drover, tmp_path, family):
    tokenizer = write_talker(tmp_path / "model", family)
    expected = varied_greedy_text(load_model(tmp_path / "model"), tokenizer)
    assert drover("generate", "model", *greedy_flags(PROMPT, TOKENS)).stdout == expected


def test_chat_applies_the_template(drover, tmp_path):
    tokenizer = write_talker(tmp_path / "model", "llama_biased")
    model = load_model(tmp_path / "model")
    expected = varied_greedy_text(model, tokenizer, chat=True)
    assert expected != varied_greedy_text(model, tokenizer)
    assert drover("inference", "model", *greedy_flags(PROMPT, TOKENS, chat=True)).stdout == expected


@each_kernel_form
@pytest.mark.parametrize("family", ["mistral", "gpt2"])
def test_greedy_text_with_an_adapter(job, family, fused):
    tokenizer = write_talker(job.model, family)
    adapter = write_adapter(job.folder / "adapter", job.model, lora_dropout=0.5)
    expected = varied_greedy_text(load_model(job.model, adapter), tokenizer)
    assert expected != varied_greedy_text(load_model(job.model), tokenizer)
    result = job.run("generate", *greedy_flags(PROMPT, TOKENS), **from_adapter(adapter), fused_kernels=fused)
    assert result.stdout == expected


def test_the_seed_decides_sampled_text(drover, tmp_path):
    write_talker(tmp_path / "model", "qwen2")
    flags = ["--prompt", PROMPT, "--temperature", 0.7, "--max-new-tokens", TOKENS]
    first, again, other = (drover("generate", "model", *flags, "--seed", seed).stdout for seed in (1, 1, 2))
    assert first == again != other


def test_special_tokens_are_shown_but_for_the_one_that_stops(job, drover):
    write_tokenizer(write_model(job.model, "llama_biased", vocab_size=TOKENIZER_SIZE))
    answer = "<tool_call>sky</tool_call>"
    messages = [{"role": "user", "content": "look"}, {"role": "assistant", "content": answer}]
    export = job.train(
        datasets=job.dataset([{"messages": messages}], type="chat_template"),
        special_tokens={"additional_special_tokens": ["<tool_call>", "</tool_call>"]},
        learning_rate=3e-3,
        max_steps=40,
    ).output
    assert drover("generate", export, *greedy_flags("look", 20, chat=True)).stdout == answer + "\n"
