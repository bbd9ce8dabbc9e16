"""Runs a benchmark's Drover config with transformers and peft, and writes metrics.jsonl as Drover does."""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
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
    if settings.get("gradient_checkpointing"):
        model.gradient_checkpointing_enable()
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


def distribute(model: Any, wrapper: str) -> Any:
    distributed.init_process_group("gloo")
    if wrapper == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    from torch.distributed.fsdp import fully_shard

    mesh = distributed.init_device_mesh("cpu", (distributed.get_world_size(),))
    for block in model.model.layers:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def read_batches(settings: dict[str, Any]) -> list[tuple[dict[str, Any], int]]:
    """Each micro-batch's inputs and real tokens. Samples are packed in order, and padding is a sample of its own."""
    length = settings["sequence_len"]
    rows: list[list[dict[str, list[int]]]] = [[]]
    for sample in map(json.loads, Path(settings["datasets"][0]["path"]).read_text().splitlines()):
        if sum(len(each["input_ids"]) for each in [*rows[-1], sample]) > length:
            rows.append([])
        rows[-1].append(sample)
    batches = []
    for first in range(0, len(rows), settings["micro_batch_size"]):
        inputs: dict[str, list[list[int]]] = {"input_ids": [], "labels": [], "position_ids": []}
        tokens = 0
        for row in rows[first : first + settings["micro_batch_size"]]:
            filled = sum(len(sample["input_ids"]) for sample in row)
            tokens += filled
            padded = [*row, {"input_ids": [0] * (length - filled), "labels": [-100] * (length - filled)}]
            for field in ("input_ids", "labels"):
                inputs[field].append([token for sample in padded for token in sample[field]])
            inputs["position_ids"].append([place for sample in padded for place in range(len(sample["input_ids"]))])
        if not settings.get("sample_packing"):
            del inputs["position_ids"]  # Without them, attention needs no mask.
        batches.append(({field: torch.tensor(values) for field, values in inputs.items()}, tokens))
    return batches[: settings["max_steps"] * int(os.environ.get("WORLD_SIZE", 1))]


def train(settings: dict[str, Any], wrapper: str | None, compiles: bool) -> None:
    """With a wrapper, each of torchrun's ranks takes one micro-batch of a step."""
    torch.set_num_threads(settings["threads"])
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = "cuda" if settings.get("device") == "auto" else "cpu"
    model = distribute(load_model(settings), wrapper) if wrapper else load_model(settings).to(device)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        parameters, lr=settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
    )
    batches = read_batches(settings)
    forward = torch.compile(model) if compiles else model

    output = Path(settings["output_dir"])
    output.mkdir(exist_ok=True)
    with (output / "metrics.jsonl" if rank == 0 else Path(os.devnull)).open("w") as metrics:
        for step, (inputs, tokens) in enumerate(batches[rank::ranks], start=1):
            start = time.perf_counter()
            with torch.autocast(device, dtype=torch.bfloat16, enabled=settings["bf16"]):
                loss = forward(**{name: values.to(device) for name, values in inputs.items()}, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, settings["max_grad_norm"])
            optimizer.step()
            optimizer.zero_grad()
            mean_loss = loss.detach() / ranks
            if wrapper:
                distributed.all_reduce(mean_loss)
            line = {"step": step, "loss": mean_loss.item(), "tokens": ranks * tokens}
            line["step_time"] = time.perf_counter() - start
            if device == "cuda":
                line["peak_memory_bytes"] = torch.cuda.max_memory_reserved()
            print(json.dumps(line), file=metrics, flush=True)
    if wrapper:
        distributed.barrier()
        os._exit(0)  # Gloo can hang while it shuts down.
    model.save_pretrained(output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--wrapper", choices=["ddp", "fsdp"])
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--experts", help="an `experts_implementation` other than the default")
    options = parser.parse_args()
    config = yaml.safe_load(options.config.read_text())
    if options.experts:
        config["overrides_of_model_config"] = {"experts_implementation": options.experts}
    train(config, options.wrapper, options.compile)
