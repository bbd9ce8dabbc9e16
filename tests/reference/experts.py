"""References for what transformers and peft do not do for experts: rows, capacity, and an adapter for each expert."""

import json
import math

import torch
from parity import count_targets
from safetensors.torch import save_file
from tiny_models import read_json, read_tensors
from torch.nn.utils import parametrize
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

PARTS = {"mixtral": ("w1", "w3", "w2"), "qwen3_moe": ("gate_proj", "up_proj", "down_proj")}


def routers(model):
    return [block.mlp.gate for block in model.model.layers if hasattr(block.mlp, "gate")]


class RowLoss:
    """The loss of rows of `samples_per_row` samples, each run alone. It keeps the metrics of each call."""

    def __init__(self, samples_per_row, balancing=0, capacity_factor=None):
        self.samples_per_row, self.balancing, self.capacity_factor = samples_per_row, balancing, capacity_factor
        self.metrics = []

    def run_row(self, model, row, picks):
        """Adds each block's picks to `picks`. Gives the summed loss, the balancing loss and the picks dropped."""
        gates = routers(model)
        experts, per_token = len(gates[0].weight), model.config.num_experts_per_tok
        tokens = sum(len(sample["input_ids"]) for sample in row)
        capacity = math.ceil((self.capacity_factor or experts) * tokens * per_token / experts)
        taken, logits = torch.zeros_like(picks), [[] for _ in gates]

        def route(gate, _, output):
            block = gates.index(gate)
            logits[block].append(output[0])
            keeps = torch.ones_like(output[1])
            for token, chosen in enumerate(output[2]):
                taken[block, chosen] += 1
                keeps[token] = taken[block, chosen] <= capacity
            return output[0], output[1] * keeps, output[2]

        hooks = [gate.register_forward_hook(route) for gate in gates]
        loss = 0
        for sample in row:
            inputs = {name: torch.tensor([values]) for name, values in sample.items()}
            loss = loss + model(**inputs, output_router_logits=False).loss * count_targets([sample])
        for hook in hooks:
            hook.remove()
        picks += taken
        balancing = load_balancing_loss_func(tuple(map(torch.cat, logits)), experts, per_token)
        return loss, balancing * tokens, (taken - capacity).clamp_min(0).sum()

    def __call__(self, model, samples):
        picks = torch.zeros(len(routers(model)), len(routers(model)[0].weight))
        starts = range(0, len(samples), self.samples_per_row)
        rows = [self.run_row(model, samples[start : start + self.samples_per_row], picks) for start in starts]
        loss, balancing, dropped = map(sum, zip(*rows, strict=True))
        balancing = balancing / sum(len(sample["input_ids"]) for sample in samples)
        self.metrics.append(
            {
                "aux_loss": balancing.item(),
                "expert_load": (picks.sum(0) / picks.sum()).tolist(),
                "expert_load_max": (picks.max() / picks[0].sum()).item(),
                "expert_dropped": (dropped / picks.sum()).item(),
            }
        )
        return loss / count_targets(samples) + self.balancing * balancing


def write_expert_adapter(folder, base, dropout=0.0):
    """An adapter of rank 3 on every expert and on the queries, with a B that is not zero."""
    targets = [*PARTS[read_json(base / "config.json")["model_type"]], "q_proj"]
    generator, tensors = torch.Generator().manual_seed(2), {}
    for name, weight in sorted(read_tensors(base).items()):
        module = name.removesuffix(".weight")
        for side, shape in (("A", (3, weight.shape[-1])), ("B", (len(weight), 3))):
            if module.split(".")[-1] in targets:
                tensors[f"base_model.model.{module}.lora_{side}.weight"] = 0.15 * torch.randn(
                    shape, generator=generator
                )
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 3, "lora_alpha": 5, "lora_dropout": dropout, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": str(base)}))
    return folder


class PlusLowRank(torch.nn.Module):
    """`modules` make up the weight's rows, in order."""

    def __init__(self, tensors, modules):
        super().__init__()
        self.a, self.b = (
            torch.nn.ParameterList(tensors[f"base_model.model.{module}.lora_{side}.weight"] for module in modules)
            for side in "AB"
        )

    def forward(self, weight):
        return weight + 5 / 3 * torch.cat([b @ a for a, b in zip(self.a, self.b, strict=True)]).view_as(weight)


def add_expert_adapter(model, folder):
    """Adds each B A to the weight that transformers computes with, and gives the adapter's tensors."""
    tensors = {name: torch.nn.Parameter(tensor) for name, tensor in read_tensors(folder).items()}
    family = model.requires_grad_(False).config.model_type
    gate, up, down = PARTS[family]
    for name, module in list(model.named_modules()):
        if name.endswith(".experts"):
            stored = name.replace("mlp", "block_sparse_moe") if family == "mixtral" else name
            for field, parts in (("gate_up_proj", (gate, up)), ("down_proj", (down,))):
                modules = [f"{stored}.{expert}.{part}" for expert in range(len(module.down_proj)) for part in parts]
                parametrize.register_parametrization(module, field, PlusLowRank(tensors, modules))
        elif name.endswith(("q_proj", gate, up, down)):
            parametrize.register_parametrization(module, "weight", PlusLowRank(tensors, [name]))
    return tensors
