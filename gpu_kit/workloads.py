"""The work that the `speed` stage times: published models' shapes with random weights, and their settings."""

from dataclasses import dataclass, field, replace
from typing import Any

from inputs import LORA, shape


def qwen3(width: int, mlp_width: int, blocks: int, heads: int, tied: bool) -> dict[str, Any]:
    return shape("qwen3", (width, mlp_width, blocks, heads, 8), 151936, head_dim=128, tie_word_embeddings=tied)


GPT2 = {"model_type": "gpt2", "vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024}
MODELS = {
    "qwen3-0.6b": qwen3(1024, 3072, 28, 16, tied=True),
    "qwen3-4b": qwen3(2560, 9728, 36, 32, tied=True),
    "qwen3-8b": qwen3(4096, 12288, 36, 32, tied=False),
    "llama3.2-1b": shape("llama", (2048, 8192, 16, 32, 8), 128256, tie_word_embeddings=True),
    "llama3.1-8b": shape("llama", (4096, 14336, 32, 32, 8), 128256),
    "gpt2": GPT2 | dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
    "gpt2-dropout": GPT2,
    "gemma2-2b": shape("gemma2", (2304, 9216, 26, 8, 4), 256000, head_dim=256),
    # Two of Qwen3-30B-A3B's 48 blocks.
    "qwen3-moe": shape("qwen3_moe", (2048, 6144, 2, 32, 4), 151936, head_dim=128, moe_intermediate_size=768)
    | {"num_experts": 128, "num_experts_per_tok": 8},
}
SMALL_SIZES = {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "head_dim": 16}
SMALL_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "moe_intermediate_size": 32, "num_experts": 8}
SMALL_SIZES |= {"num_experts_per_tok": 2, "n_embd": 64, "n_layer": 1, "n_head": 4}


@dataclass(frozen=True)
class Workload:
    model: str
    rows: int  # Sequences per micro-batch.
    length: int
    settings: dict[str, Any] = field(default_factory=dict)
    peers_of: str | None = None  # The workload whose peers it is compared with, if transformers cannot run it.
    ranks: int = 1
    steps: int = 8

    def config(self, small: bool) -> dict[str, Any]:
        return {key: SMALL_SIZES.get(key, value) if small else value for key, value in MODELS[self.model].items()}

    def shrunk(self) -> "Workload":
        settings = self.settings | ({"trl": ROLLOUT | {"max_completion_length": 4}} if "trl" in self.settings else {})
        return replace(self, length=min(self.length, 16), settings=settings, ranks=min(self.ranks, 2), steps=3)


ACCUMULATED = LORA | {"gradient_accumulation_steps": 4}
ROLLOUT = {"num_generations": 8, "max_completion_length": 128, "rewards": [{"regex": "[a-m]"}]}
# In the order in which they get the stage's time.
WORKLOADS = {
    "qwen3-0.6b-lora": Workload("qwen3-0.6b", 2, 2048, ACCUMULATED, steps=6),
    "qwen3-0.6b-grpo": Workload("qwen3-0.6b", 64, 32, LORA | {"rl": "grpo", "trl": ROLLOUT}, steps=3),
    "qwen3-8b-lora": Workload("qwen3-8b", 2, 2048, ACCUMULATED, steps=4),
    "qwen3-8b-lora-fp8": Workload("qwen3-8b", 2, 2048, ACCUMULATED | {"fp8": True}, "qwen3-8b-lora", steps=4),
    "llama3.2-1b-full": Workload("llama3.2-1b", 2, 2048),
    "gpt2-full": Workload("gpt2", 16, 1024),
    "qwen3-moe-full": Workload("qwen3-moe", 2, 2048),
    "qwen3-moe-lora": Workload("qwen3-moe", 2, 2048, LORA),
    "qwen3-4b-lora": Workload("qwen3-4b", 2, 2048, ACCUMULATED, steps=4),
    "qwen3-4b-qlora": Workload("qwen3-4b", 2, 2048, ACCUMULATED | {"adapter": "qlora"}, "qwen3-4b-lora", steps=4),
    "gpt2-dropout-full": Workload("gpt2-dropout", 16, 1024, steps=4),
    "gemma2-2b-lora": Workload("gemma2-2b", 2, 2048, LORA, steps=4),
    "llama3.1-8b-sharded": Workload("llama3.1-8b", 1, 8192, {"zero_stage": 3}, ranks=8, steps=5),
}
