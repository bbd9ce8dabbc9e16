"""Takes QLoRA steps on a model of Qwen2-7B's shape, and prints planned and measured memory. Needs 16 GiB of disk."""

import argparse
import json
import math
import random
import struct
import subprocess
import tempfile
from pathlib import Path

from inputs import LORA, random_rows, shape
from measure import measure

WIDTH, MLP, BLOCKS, HEADS, KEY_HEADS = SIZES = (3584, 18944, 28, 28, 4)
VOCABULARY = 152064


def tensor_shapes() -> dict[str, list[int]]:
    keys = WIDTH // HEADS * KEY_HEADS
    block = {"input_layernorm.weight": [WIDTH], "post_attention_layernorm.weight": [WIDTH]}
    for name, rows in (("q", WIDTH), ("k", keys), ("v", keys)):
        block |= {f"self_attn.{name}_proj.weight": [rows, WIDTH], f"self_attn.{name}_proj.bias": [rows]}
    block |= {"self_attn.o_proj.weight": [WIDTH, WIDTH], "mlp.down_proj.weight": [WIDTH, MLP]}
    block |= {f"mlp.{name}_proj.weight": [MLP, WIDTH] for name in ("gate", "up")}
    ends = {f"{name}.weight": [VOCABULARY, WIDTH] for name in ("model.embed_tokens", "lm_head")}
    blocks = {f"model.layers.{index}.{name}": sizes for index in range(BLOCKS) for name, sizes in block.items()}
    return ends | blocks | {"model.norm.weight": [WIDTH]}


def write_model(folder: Path) -> None:
    """The weights are one run of random bf16 numbers, over and over."""
    (folder / "config.json").write_text(json.dumps(shape("qwen2", SIZES, VOCABULARY)))
    header, end = {}, 0
    for name, sizes in tensor_shapes().items():
        start, end = end, end + 2 * math.prod(sizes)
        header[name] = {"dtype": "BF16", "shape": sizes, "data_offsets": [start, end]}
    generator = random.Random(0)
    numbers = b"".join(struct.pack("<f", generator.gauss(0, 0.02))[2:] for _ in range(1_000_003))
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, len(numbers)):
            file.write(numbers[: end - start])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drover", type=Path, default="build/release/bin/drover", help="the program")
    parser.add_argument("--folder", default="build", help="where the model is written")
    parser.add_argument("--steps", type=int, default=2, help="steps of one row of 1,024 tokens")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        write_model(folder)
        settings = LORA | {"adapter": "qlora", "base_model": name, "bf16": True, "memory_limit": "8GiB", "threads": 2}
        settings |= {"datasets": random_rows(folder, [1024] * options.steps, folder), "sequence_len": 1024}
        run = measure([str(options.drover), "train"], settings | {"learning_rate": 1e-4}, folder, math.inf)
        plan = json.loads(subprocess.check_output([options.drover, "plan", folder / "config.yaml", "--json"]))
    print(f"Planned {plan['peak_memory_bytes'] / 2**20:.0f} MiB, measured {run.peak_bytes / 2**20:.0f} MiB.")
    print(
        f"{plan['layout']['recomputed_blocks']} blocks recomputed, {sum(plan['offloaded'].values())} bytes offloaded."
    )
    print(f"{run.start_seconds:.0f} s to load, {run.tokens_per_second:.1f} tokens/s, first loss {run.first_loss:.3f}.")


if __name__ == "__main__":
    main()
