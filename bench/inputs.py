"""What the benchmarks train on: the processor, the models and seeded token ids."""

import json
import platform
import random
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
LORA = {"adapter": "lora", "lora_r": 16, "lora_alpha": 32, "lora_dropout": 0.0, "lora_target_linear": True}
# Without this, malloc gives each large tensor fresh pages, which slows PyTorch.
KEEP_PAGES = f"GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**36}"
BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
SIZE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")


def shape(family: str, sizes: tuple[int, ...], vocabulary: int, **more: Any) -> dict[str, Any]:
    """The config.json of a model that is trained from scratch."""
    common = {"model_type": family, "vocab_size": vocabulary, "max_position_embeddings": 32768}
    return common | dict(zip(SIZE_KEYS, sizes, strict=True)) | more


MIXTRAL = shape("mixtral", (512, 1792, 8, 8, 2), 32000)  # Mixtral 8x7B at an eighth of its width.
# Like Qwen3-30B-A3B at a quarter of its width, with half of its experts.
MANY_EXPERTS = shape("qwen3_moe", (512, 1536, 8, 8, 2), 32000, head_dim=64, moe_intermediate_size=256)
MANY_EXPERTS |= {"num_experts": 64, "num_experts_per_tok": 8, "norm_topk_prob": True}
QWEN3_5 = shape("qwen3_5_text", (1024, 3584, 24, 8, 2), 248320, tie_word_embeddings=True)  # Qwen3.5-0.8B's sizes.
QWEN3_5 |= {"linear_num_value_heads": 16}
# Like Granite 4.0 H 350M: Mamba-2 in 28 blocks, and attention in 4.
MAMBA_HYBRID = shape("granitemoehybrid", (768, 2048, 32, 12, 4), 100352, tie_word_embeddings=True, num_local_experts=0)
MAMBA_HYBRID |= {
    "shared_intermediate_size": 2048,
    "mamba_n_heads": 48,
    "mamba_d_state": 128,
    "attention_multiplier": 1 / 64,
}
MAMBA_HYBRID["layer_types"] = ["attention" if block % 8 == 7 else "mamba" for block in range(32)]


def cpu_field(*names: str) -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for name, _, value in fields if name.strip() in names), platform.machine())


def cpu_has_bf16() -> bool:
    return not BF16_FLAGS.isdisjoint(cpu_field("flags", "Features").split())


def local_model(name: str) -> Path:
    """Downloads the model and reads it once, so that no trainer waits for the network or the disk."""
    folder = Path(name).resolve()
    if not folder.is_dir():
        folder = [Path(hf_hub_download(name, file)) for file in MODEL_FILES][0].parent
    for weights in folder.glob("*.safetensors"):
        with weights.open("rb") as file:
            while file.read(1 << 20):
                pass
    return folder


def random_rows(model: Path, lengths: list[int], folder: Path) -> list[dict[str, Any]]:
    """Writes a row of each length into `folder`, and gives the value of `datasets`."""
    vocabulary = range(json.loads((model / "config.json").read_text())["vocab_size"])
    generator = random.Random(0)
    rows = (generator.choices(vocabulary, k=length) for length in lengths)
    data = folder / "rows.jsonl"
    data.write_text("".join(json.dumps({"input_ids": ids, "labels": ids}) + "\n" for ids in rows))
    return [{"path": str(data)}]
