"""Runs a benchmark's DPO, GRPO or distillation config with TRL's trainer, and writes metrics.jsonl as Drover does."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import trl
import yaml
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl.experimental import gkd


class StepTimer(TrainerCallback):  # type: ignore[misc]
    """Times a step from its start to the end of its update. TRL generates within that."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.start = self.seconds = 0.0
        self.tokens_so_far = 0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.file.touch()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.perf_counter() - self.start

    def on_log(self, _args: Any, state: Any, _control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" not in logs:
            return
        so_far = logs.get("num_tokens") or state.num_input_tokens_seen
        tokens, self.tokens_so_far = so_far - self.tokens_so_far, so_far
        line = {"step": state.global_step, "loss": logs["loss"], "tokens": tokens, "step_time": self.seconds}
        with self.file.open("a") as metrics:
            print(json.dumps(line), file=metrics)


def rewards_a_the(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
    return [float(" the " in completion[0]["content"]) for completion in completions]


def distil(settings: dict[str, Any], student: Any, common: dict[str, Any], parts: dict[str, Any]) -> None:
    """TRL's stable trainer always samples. Its GKD trainer takes given text."""
    dtype = torch.bfloat16 if settings["bf16"] else torch.float32
    teacher = AutoModelForCausalLM.from_pretrained(settings["teacher_model"], dtype=dtype)
    parts |= {"teacher_model": teacher, "processing_class": AutoTokenizer.from_pretrained(settings["base_model"])}
    if "kd_on_policy" in settings:
        trl.DistillationTrainer(student, args=trl.DistillationConfig(**common, **settings["trl"]), **parts).train()
    else:
        arguments = gkd.GKDConfig(**common, lmbda=0.0, beta=0.0, include_num_input_tokens_seen="non_padding")
        gkd.GKDTrainer(student, args=arguments, **parts).train()


def train(settings: dict[str, Any]) -> None:
    torch.set_num_threads(settings["threads"])
    output = Path(settings["output_dir"])
    output.mkdir()
    common = {
        "output_dir": str(output),
        "use_cpu": True,
        "bf16": settings["bf16"],
        "gradient_checkpointing": False,
        "optim": "adamw_torch_fused",
        "learning_rate": settings["learning_rate"],
        "lr_scheduler_type": "constant",
        "max_steps": settings["max_steps"],
        "per_device_train_batch_size": settings["micro_batch_size"],
        "train_sampling_strategy": "sequential",
        "logging_steps": 1,
        "save_strategy": "no",
    }
    model = AutoModelForCausalLM.from_pretrained(settings["base_model"], dtype=torch.float32)
    parts = {
        "train_dataset": Dataset.from_json(
            settings["datasets"][0]["path"], cache_dir=settings["dataset_prepared_path"]
        ),
        "callbacks": [StepTimer(output / "metrics.jsonl")],
    }
    if "teacher_model" in settings:
        distil(settings, model, common, parts)
    elif settings["rl"] == "dpo":
        trl.DPOTrainer(model, args=trl.DPOConfig(**common, precompute_ref_log_probs=True), **parts).train()
    else:
        options = {key: settings["trl"][key] for key in ("num_generations", "max_completion_length", "beta")}
        arguments = trl.GRPOConfig(**common, **options, shuffle_dataset=False)
        trl.GRPOTrainer(model, rewards_a_the, arguments, **parts).train()


if __name__ == "__main__":
    train(yaml.safe_load(Path(sys.argv[1]).read_text()))
