"""Prints planned memory beside the measured peak resident size, and how activations grow with a row's length."""

import argparse
import json
import random
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inputs import GPT2, LORA, MAMBA_HYBRID, MIXTRAL, QWEN3_5, SMOLLM2, local_model, random_rows, shape
from measure import Measurement, measure, print_row

MIB = 2**20
STEPS = 2
TIME_LIMIT = 3600

LLAMA_1B = shape("llama", (2048, 5632, 22, 32, 4), 32000)
QWEN2 = shape("qwen2", (896, 4864, 24, 14, 2), 151936, tie_word_embeddings=True)
QWEN3 = shape("qwen3", (1024, 3072, 28, 16, 8), 151936, tie_word_embeddings=True, head_dim=128)
MISTRAL = shape("mistral", (768, 2688, 8, 12, 4), 32000, sliding_window=512)
LLAMA_500M = shape("llama", (2048, 5504, 9, 16, 4), 32000)
FALCON = {"model_type": "falcon", "hidden_size": 1088, "num_attention_heads": 17, "num_hidden_layers": 8}
FALCON |= {"vocab_size": 65024}
FOUR_BLOCKS = shape("llama", (576, 1536, 4, 9, 3), 8192)
FOUR_DELTA_NETS = FOUR_BLOCKS | {"model_type": "qwen3_5_text", "full_attention_interval": 5}
FOUR_DELTA_NETS |= {"linear_num_key_heads": 8, "linear_num_value_heads": 8}
FOUR_MAMBAS = {
    "model_type": "mamba2",
    "hidden_size": 576,
    "num_hidden_layers": 4,
    "vocab_size": 8192,
    "num_heads": 18,
    "n_groups": 1,
}
GEMMA4 = shape("gemma4_text", (768, 3072, 12, 8, 1), 65536, vocab_size_per_layer_input=65536, num_kv_shared_layers=6)
GEMMA4 |= {"hidden_size_per_layer_input": 128, "head_dim": 128, "global_head_dim": 256}
GEMMA4["rope_parameters"] = {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}
RECOMPUTE = {"gradient_checkpointing": True}
NO_OFFLOAD = dict.fromkeys(("offload_optimizer", "offload_params", "activation_offloading"), False)
SAVING = RECOMPUTE | NO_OFFLOAD | {"save_steps": STEPS, "global_batch_size": 4}
BF16 = {"bf16": True}


@dataclass(frozen=True)
class Case:
    model: str | dict[str, Any]
    rows: int  # Of a micro-batch.
    tokens: int  # Of a row.
    settings: dict[str, Any] = field(default_factory=dict)
    uneven: bool = False  # Rows are from a tenth of that length to all of it.
    ranks: int = 1
    is_ppo: bool = False  # Then `tokens` limits the prompts, and a reward model of the same kind is made first.


CASES = {
    "SmolLM2-135M, with a checkpoint": Case(SMOLLM2, 2, 512, {"save_steps": 2}),
    "SmolLM2-135M, bf16, recompute": Case(SMOLLM2, 1, 2048, BF16 | RECOMPUTE),
    "SmolLM2-135M, LoRA, uneven rows": Case(SMOLLM2, 4, 512, LORA | {"lora_dropout": 0.1, "max_steps": 4}, uneven=True),
    "SmolLM2-135M, LoRA, within 1.25 GiB": Case(SMOLLM2, 2, 1024, LORA | {"memory_limit": "1.25GiB"}),
    "GPT-2 124M, dropout on": Case(GPT2, 1, 1024),
    "GPT-2 124M, reference kernels": Case(GPT2, 1, 512, {"fused_kernels": False}),
    "Mistral 111M, activations offloaded": Case(MISTRAL, 1, 4096, {"activation_offloading": True}),
    "Qwen2 0.5B, bf16, optimizer offloaded": Case(QWEN2, 1, 512, BF16 | {"offload_optimizer": True}),
    "Qwen3 0.6B, SGD, parameters offloaded": Case(QWEN3, 1, 256, {"optimizer": "sgd", "offload_params": True}),
    "Llama 1.1B, within 6 GiB": Case(LLAMA_1B, 1, 512, {"memory_limit": "6GiB"}),
    "Llama 530M, 1 rank, with a checkpoint": Case(LLAMA_500M, 1, 256, SAVING),
    "The same on 4 ranks, fully sharded": Case(LLAMA_500M, 1, 256, SAVING | {"dp_shard_size": 4}, ranks=4),
    "SmolLM2-135M, 2 ranks, tensor": Case(SMOLLM2, 1, 512, {"tensor_parallel_size": 2}, ranks=2),
    "SmolLM2-135M, LoRA, 2 ranks, context": Case(SMOLLM2, 1, 2048, LORA | {"context_parallel_size": 2}, ranks=2),
    "GPT-2 124M, 2 ranks, pipeline": Case(GPT2, 1, 512, {"pipeline_parallel_size": 2, "global_batch_size": 4}, ranks=2),
    "Falcon 168M, Muon": Case(FALCON, 1, 1024, {"optimizer": "muon"}),
    "Falcon 168M, Muon, 2 ranks, tensor": Case(
        FALCON, 1, 512, {"optimizer": "muon", "tensor_parallel_size": 2}, ranks=2
    ),
    "Mixtral 214M": Case(MIXTRAL, 2, 1024),
    "Mixtral 214M, 2 ranks, experts": Case(
        MIXTRAL, 1, 1024, {"expert_parallel_size": 2, "global_batch_size": 2}, ranks=2
    ),
    "Qwen3.5 0.8B": Case(QWEN3_5, 1, 1024),
    "Mamba-2 hybrid 340M": Case(MAMBA_HYBRID, 1, 1024),
    "Gemma 4 260M": Case(GEMMA4, 1, 1024),
    "SmolLM2-135M, PPO, 4 ranks, fully sharded": Case(
        SMOLLM2, 1, 48, NO_OFFLOAD | {"dp_shard_size": 4, "global_batch_size": 4, "save_steps": 2}, ranks=4, is_ppo=True
    ),
    "SmolLM2-135M, PPO with LoRA": Case(SMOLLM2, 4, 48, LORA, is_ppo=True),
}


def prepare(case: Case, folder: Path) -> dict[str, Any]:
    if isinstance(case.model, str):
        model = local_model(case.model)
    else:
        model = folder / "model"
        model.mkdir()
        (model / "config.json").write_text(json.dumps(case.model))
    settings: dict[str, Any] = {
        "bf16": False,
        "max_steps": STEPS,
        "learning_rate": 1e-5,
        "threads": max(1, 2 // case.ranks),
    } | case.settings
    generator = random.Random(0)
    shortest = case.tokens // 10 if case.uneven else case.tokens
    lengths = [
        generator.randint(shortest, case.tokens)
        for _ in range(settings.get("global_batch_size", case.rows) * settings["max_steps"])
    ]
    return settings | {
        "base_model": str(model),
        "reinit_weights": not isinstance(case.model, str),
        "datasets": random_rows(model, lengths, folder),
        "sequence_len": case.tokens,
        "micro_batch_size": case.rows,
    }


def as_ppo(settings: dict[str, Any], drover: Path, folder: Path) -> dict[str, Any]:
    pairs = [{"path": str(Path(__file__).parent.parent / "examples/sheepdog-pairs.jsonl")}]
    reward = {key: settings[key] for key in ("base_model", *LORA) if key in settings}
    reward |= {"reward_model": True, "datasets": pairs, "max_steps": 1, "learning_rate": 0}
    (folder / "reward.yaml").write_text(json.dumps(reward | {"output_dir": str(folder / "reward")}))
    subprocess.run([drover, "train", folder / "reward.yaml"], check=True, capture_output=True)
    trl = {"rewards": [{"model": str(folder / "reward")}], "max_completion_length": 16, "num_ppo_epochs": 1}
    return settings | {"rl": "ppo", "trl": trl, "datasets": pairs}


def run(case: Case, options: argparse.Namespace) -> tuple[dict[str, Any], Measurement]:
    """Gives the plan and the run, whose peak is that of the largest process, loading and export included."""
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        settings = as_ppo(prepare(case, folder), options.drover, folder) if case.is_ppo else prepare(case, folder)
        measured = measure([str(options.drover), "train", f"--nproc={case.ranks}"], settings, folder, TIME_LIMIT)
        command = [options.drover, "plan", folder / "config.yaml", "--json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout), measured


def print_heading(*columns: str) -> None:
    print()
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def compare_with_plans(options: argparse.Namespace) -> None:
    print_heading("Run", "Tokens", "Recomputed", "Offloaded (MiB)", "Planned (MiB)", "Measured (MiB)", "Ratio")
    for name, case in CASES.items():
        if options.only not in name:
            continue
        plan, measured = run(case, options)
        planned, peak = plan["peak_memory_bytes"], measured.peak_bytes
        sizes = (f"{size / MIB:.0f}" for size in (sum(plan["offloaded"].values()), planned, peak))
        blocks = str(plan["layout"]["recomputed_blocks"])
        print_row(name, f"{case.rows} x {case.tokens}", blocks, *sizes, f"{planned / peak:.3f}")


def show_growth(name: str, model: dict[str, Any], options: argparse.Namespace) -> None:
    print_heading(f"{name}: tokens", "Planned (MiB)", "Measured (MiB)", "Growth for each added token (KiB)", "Time (s)")
    last = 0
    for tokens in (1024, 2048, 4096, 8192, 16384):
        plan, measured = run(Case(model, 1, tokens, {"max_steps": 1}), options)
        peak = measured.peak_bytes
        growth = f"{(peak - last) / (tokens / 2) / 1024:.0f}" if last else ""
        sizes = (f"{size / MIB:.0f}" for size in (plan["peak_memory_bytes"], peak))
        print_row(str(tokens), *sizes, growth, f"{measured.first_step_seconds:.1f}")
        last = peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--folder", default="build", help="where the runs write: on a disk with 25 GiB free")
    parser.add_argument("--only", default="", help="only the runs with this in their name, such as `growth`")
    options = parser.parse_args()
    if "growth" not in options.only:
        compare_with_plans(options)
    for name, model in (
        ("Attention", FOUR_BLOCKS),
        ("Recurrent DeltaNet", FOUR_DELTA_NETS),
        ("Recurrent Mamba-2", FOUR_MAMBAS),
    ):
        if options.only in f"growth: {name}":
            show_growth(name, model, options)


if __name__ == "__main__":
    main()
