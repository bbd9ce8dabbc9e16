"""Evaluation loss and greedy text of real models from the Hub, against transformers."""

from types import SimpleNamespace

import pytest
import torch
from parity import FRESH_LORA, TOLERANCE, greedy_flags, greedy_text, reference_evaluation
from PIL import Image, ImageDraw
from tiny_models import NOT_TRAINED
from tiny_vision import encode, greedy_answer, load_processor, one_at_a_time, turn
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

TEXTS = [
    "The drover walked the cattle along the old road to the market town.",
    "def area(radius):\n    return 3.14159 * radius ** 2\n",
    "Zoë paid €12.50 for crème brûlée in 東京 🙂",
]
PROMPT = "The three primary colours are"


@pytest.fixture(scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def real(request, hub_model):
    name = hub_model(request.param)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return SimpleNamespace(name=name, model=model, tokenizer=AutoTokenizer.from_pretrained(name))


def test_evaluation_loss(job, real):
    rows = [real.tokenizer.encode(text) + [real.tokenizer.eos_token_id] for text in TEXTS]
    expected = reference_evaluation(real.model, [{"input_ids": ids, "labels": ids} for ids in rows])
    data = job.dataset([{"text": text} for text in TEXTS], type="completion")
    result = job.evaluate(base_model=real.name, datasets=data, sequence_len=128)
    assert result == result | expected


def test_greedy_text(drover, real):
    chat = real.tokenizer.chat_template is not None
    expected = greedy_text(real.model, real.tokenizer, PROMPT, 16, chat)
    assert drover("generate", real.name, *greedy_flags(PROMPT, 16, chat)).stdout == expected


@pytest.mark.parametrize(("name", "warns"), [("SmolLM2-135M", True), ("SmolLM2-135M-Instruct", False)])
def test_an_end_of_turn_that_pretraining_never_saw_is_named(job, hub_model, name, warns):
    messages = [{"role": "user", "content": "Sky?"}, {"role": "assistant", "content": "Blue."}]
    data = job.dataset([{"messages": messages}], type="chat_template")
    run = job.train(**FRESH_LORA, base_model=hub_model(f"HuggingFaceTB/{name}"), chat_template="chatml", datasets=data)
    assert ('the model will not stop: "<|im_end|>"' in run.stderr) == ("warning" in run.stderr) == warns


def test_smolvlm_on_a_picture_of_several_tiles(job, hub_model):
    name = hub_model("HuggingFaceTB/SmolVLM-256M-Instruct")
    model, processor = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32), load_processor(name)
    image = Image.new("RGB", (700, 170), "white")
    ImageDraw.Draw(image).text((40, 20), "SHEEP", "red", font_size=110)
    image.save(file := job.folder / "sign.jpg")
    question = [turn("user", {"type": "image", "path": str(file)}, "What is written here?")]
    answer = greedy_answer(model, processor, question, 12)
    assert "sheep" in answer.lower()
    shown = job.drover("generate", name, "--image", file, *greedy_flags("What is written here?", 12)).stdout
    assert shown == answer + "\n"

    messages = [*question, turn("assistant", "The name of an animal, in red.")]
    inputs, start = (
        encode(processor, messages),
        encode(processor, question, add_generation_prompt=True)["input_ids"].shape[1],
    )
    labels = (
        [NOT_TRAINED] * start + inputs["input_ids"][0, start:-1].tolist() + [NOT_TRAINED]
    )  # A newline follows the turn.
    with torch.no_grad():
        expected = one_at_a_time(model, [{"inputs": inputs, "labels": labels}]).item()
    result = job.evaluate(base_model=name, datasets=job.dataset([{"messages": messages}]), sequence_len=512)
    assert result["eval_loss"] == pytest.approx(expected, rel=TOLERANCE)
