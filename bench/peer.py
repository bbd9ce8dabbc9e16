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
from draw import draw_model
from transformers import AutoModelForCausalLM


def load_model(settings: dict[str, Any], device: str, draws: bool) -> Any:
    """Trained weights are fp32, and frozen ones have the compute type."""
    lora = settings.get("adapter") == "lora"
    dtype = torch.bfloat16 if lora and settings["bf16"] else torch.float32
    if draws:
        model = draw_model(settings["base_model"], device, dtype)
    else:
        overrides = settings.get("overrides_of_model_config", {})
        model = AutoModelForCausalLM.from_pretrained(settings["base_model"], dtype=dtype, **overrides).to(device)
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


def compile_blocks(model: Any, backend: str) -> None:
    """Each block and the loss, as torchtitan does. Blocks that are alike share their code, which saves minutes."""
    for module in model.modules():
        if type(module).__name__ in model._no_split_modules:
            module.compile(backend=backend)
    inner = model.get_base_model() if hasattr(model, "peft_config") else model
    inner.loss_function = torch.compile(inner.loss_function, backend=backend)


def distribute(model: Any, wrapper: str, device: str) -> Any:
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    if wrapper == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    options: dict[str, Any] = {"mesh": distributed.init_device_mesh(device, (distributed.get_world_size(),))}
    if device == "cuda":
        options["mp_policy"] = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for block in model.model.layers:
        fully_shard(block, **options)
    return fully_shard(model, **options)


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
    return batches


def roll_out(model: Any, settings: dict[str, Any], compiles: bool) -> tuple[dict[str, Any], int]:
    """Samples completions for random prompts. An update on them then costs what GRPO's does."""
    rows, length, options = settings["micro_batch_size"], settings["sequence_len"], settings["trl"]
    prompts = torch.randint(256, (rows // options["num_generations"], length), device=model.device)
    ids = model.eval().generate(
        input_ids=prompts,
        attention_mask=torch.ones_like(prompts),
        do_sample=True,
        top_k=0,
        num_return_sequences=options["num_generations"],
        min_new_tokens=options["max_completion_length"],
        max_new_tokens=options["max_completion_length"],
        cache_implementation="static" if compiles else None,  # With it, transformers compiles the decoding step.
    )
    model.train()
    labels = ids.clone()
    labels[:, :length] = -100
    return {"input_ids": ids, "labels": labels}, ids.numel()


def train(settings: dict[str, Any], options: argparse.Namespace) -> None:
    """With a wrapper, each of torchrun's ranks takes its share of a step's micro-batches."""
    torch.set_num_threads(settings["threads"])
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    wrapper, device = options.wrapper, "cuda" if settings.get("device") == "cuda" else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    model = load_model(settings, device, options.draw)
    if options.compile_blocks and "rl" not in settings:
        compile_blocks(model, options.compile_blocks)
    model = distribute(model, wrapper, device) if wrapper else model
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        parameters, lr=settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
    )
    batches = [] if "rl" in settings else read_batches(settings)[rank::ranks]
    accumulation = settings.get("gradient_accumulation_steps", 1)
    forward = torch.compile(model) if options.compile else model

    output = Path(settings["output_dir"])
    output.mkdir(exist_ok=True)
    with (output / "metrics.jsonl" if rank == 0 else Path(os.devnull)).open("w") as metrics:
        for step in range(1, settings["max_steps"] + 1):
            start = time.perf_counter()
            own = batches[(step - 1) * accumulation : step * accumulation]
            if "rl" in settings:
                own = [roll_out(model, settings, bool(options.compile_blocks))]
            if not own:
                break
            mean_loss = torch.zeros((), device=device)
            for inputs, _ in own:
                with torch.autocast(device, dtype=torch.bfloat16, enabled=settings["bf16"]):
                    loss = forward(**{name: values.to(device) for name, values in inputs.items()}, use_cache=False).loss
                (loss / len(own)).backward()
                mean_loss += loss.detach() / (len(own) * ranks)
            torch.nn.utils.clip_grad_norm_(parameters, settings["max_grad_norm"])
            optimizer.step()
            optimizer.zero_grad()
            if wrapper:
                distributed.all_reduce(mean_loss)
            line = {"step": step, "loss": mean_loss.item(), "tokens": ranks * sum(tokens for _, tokens in own)}
            line["step_time"] = time.perf_counter() - start
            if device == "cuda":
                line["peak_memory_bytes"] = torch.cuda.max_memory_reserved()
            print(json.dumps(line), file=metrics, flush=True)
    if wrapper:
        distributed.barrier()
        os._exit(0)  # Gloo can hang while it shuts down.
    if not options.draw:
        model.save_pretrained(output)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--wrapper", choices=["ddp", "fsdp"])
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--compile-blocks", metavar="BACKEND", help="use it on each block and on the loss")
    parser.add_argument("--draw", action="store_true", help="draw the weights as draw.py does, and save none")
    parser.add_argument("--experts", help="an `experts_implementation` other than the default")
    options = parser.parse_args(arguments)
    config = yaml.safe_load(options.config.read_text())
    if options.experts:
        config["overrides_of_model_config"] = {"experts_implementation": options.experts}
    train(config, options)


if __name__ == "__main__":
    main()
