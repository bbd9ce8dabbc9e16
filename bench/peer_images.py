"""Runs the config of bench/images.py with TRL's SFT trainer, and writes metrics.jsonl as Drover does."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import trl
import yaml
from datasets import Dataset, Image, List
from peer_trl import StepTimer
from peft import LoraConfig
from transformers import AutoModelForImageTextToText, AutoProcessor

SAMPLES_PER_STEP = 4  # Those of one packed sequence. They are all as long, so TRL needs no padding.


def read_dataset(file: Path) -> Dataset:
    """As prompts and completions, so that TRL too trains only the answers."""
    rows = []
    for line in file.read_text().splitlines():
        question, answer = json.loads(line)["messages"]
        image, text = question["content"]
        prompt = {"role": "user", "content": text["text"]}
        rows.append({"prompt": [prompt], "completion": [answer], "images": [str(file.parent / image["path"])]})
    return Dataset.from_list(rows).cast_column("images", List(Image()))


def train(settings: dict[str, Any]) -> None:
    torch.set_num_threads(settings["threads"])
    output = Path(settings["output_dir"])
    output.mkdir()
    arguments = trl.SFTConfig(
        str(output),
        use_cpu=True,
        bf16=settings["bf16"],
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        learning_rate=float(settings["learning_rate"]),
        warmup_steps=settings["warmup_steps"],
        num_train_epochs=settings["num_epochs"],
        per_device_train_batch_size=SAMPLES_PER_STEP,
        train_sampling_strategy="sequential",
        max_length=None,
        logging_steps=1,
        save_strategy="no",
    )
    dtype = torch.bfloat16 if settings["bf16"] else torch.float32
    trl.SFTTrainer(
        AutoModelForImageTextToText.from_pretrained(settings["base_model"], dtype=dtype),
        arguments,
        train_dataset=read_dataset(Path(settings["datasets"][0]["path"])),
        processing_class=AutoProcessor.from_pretrained(settings["base_model"], **settings["processor_kwargs"]),
        peft_config=LoraConfig(
            r=settings["lora_r"], lora_alpha=settings["lora_alpha"], target_modules=r"model\.text_model\..*_proj"
        ),
        callbacks=[StepTimer(output / "metrics.jsonl")],
    ).train()


if __name__ == "__main__":
    train(yaml.safe_load(Path(sys.argv[1]).read_text()))
