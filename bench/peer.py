"""Runs a benchmark's Drover config with transformers and peft, and writes metrics.jsonl as Drover does."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
import yaml
from transformers import AutoModelForCausalLM


def load_model(settings: dict[str, Any]) -> Any:
    """Trained weights are fp32, and frozen ones have the compute type."""
    lora = settings.get("adapter") == "lora"
    model = AutoModelForCausalLM.from_pretrained(
        settings["base_model"],
        dtype=torch.bfloat16 if lora and settings["bf16"] else torch.float32,
        **settings.get("overrides_of_model_config", {}),
    )
    if lora:
        from peft import LoraConfig, get_peft_model  # Only a run that needs peft pays for its import.

        adapter = LoraConfig(
            r=settings["lora_r"],
            lora_alpha=settings["lora_alpha"],
            lora_dropout=settings["lora_dropout"],
            target_modules="all-linear",
        )
        model = get_peft_model(model, adapter)
    return model.train()


def train(settings: dict[str, Any]) -> None:
    torch.set_num_threads(settings["threads"])
    model = load_model(settings)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        parameters, lr=settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
    )
    lines = Path(settings["datasets"][0]["path"]).read_text().splitlines()
    batches = torch.tensor([json.loads(line)["input_ids"] for line in lines]).split(settings["micro_batch_size"])

    output = Path(settings["output_dir"])
    output.mkdir()
    with (output / "metrics.jsonl").open("w") as metrics:
        for step, ids in enumerate(batches, start=1):
            start = time.perf_counter()
            with torch.autocast("cpu", dtype=torch.bfloat16, enabled=settings["bf16"]):
                loss = model(input_ids=ids, labels=ids, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, settings["max_grad_norm"])
            optimizer.step()
            optimizer.zero_grad()
            line = {"step": step, "loss": loss.item(), "tokens": ids.numel(), "step_time": time.perf_counter() - start}
            print(json.dumps(line), file=metrics, flush=True)
    model.save_pretrained(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    train(yaml.safe_load(parser.parse_args().config.read_text()))
