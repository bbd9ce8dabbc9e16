"""The speedrun model and Muon in plain PyTorch."""

from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional


class Speedrun(nn.Module):
    def __init__(self, vocab_size, n_embd, n_head, n_layer):
        super().__init__()

        def linears(**sizes):
            return nn.ModuleDict(
                {name: nn.Linear(a * n_embd, b * n_embd, bias=False) for name, (a, b) in sizes.items()}
            )

        blocks = [
            nn.ModuleDict({"attn": linears(c_attn=(1, 3), c_proj=(1, 1)), "mlp": linears(c_fc=(1, 4), c_proj=(4, 1))})
            for _ in range(n_layer)
        ]
        self.transformer = nn.ModuleDict({"wte": nn.Embedding(vocab_size, n_embd), "h": nn.ModuleList(blocks)})
        nn.init.normal_(self.transformer.wte.weight, std=0.15)
        self.heads = n_head

    def attend(self, layer, x):
        q, k, v = layer.c_attn(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        pairs = q.shape[-1] // 2
        angles = torch.arange(x.shape[1]).outer(10000 ** -(torch.arange(pairs) / pairs))
        turn = torch.polar(torch.ones_like(angles), -angles)
        q, k = (torch.complex(*heads.chunk(2, -1)) * turn for heads in (q, k))
        q, k = (torch.cat([heads.real, heads.imag], -1) for heads in (q, k))
        return layer.c_proj(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))

    def forward(self, input_ids, labels, use_cache):
        def norm(x):
            return functional.rms_norm(x, x.shape[-1:], eps=1e-6)

        x = self.transformer.wte(input_ids)
        for block in self.transformer.h:
            x = x + self.attend(block.attn, norm(x)) / (2 * len(self.transformer.h)) ** 0.5
            x = x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(norm(x))))
        logits = norm(x) @ self.transformer.wte.weight.T
        return SimpleNamespace(logits=logits, loss=functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:]))


def orthogonalised(matrix, scale):
    """The iteration acts on each singular value alone, so it is done here on those."""
    left, values, right = torch.linalg.svd(matrix.double() / (matrix.norm() + 1e-7), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    result = ((left * values) @ right).float()
    if scale == "unit_rms":
        return result / result.square().mean().sqrt()
    if scale == "match_adamw":
        return result * 0.2 * max(matrix.shape) ** 0.5
    return result * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5


class Muon(torch.optim.AdamW):
    """AdamW, and Muon for the matrices of the blocks. `rows_of(name)` lists the rows of each logical matrix."""

    def __init__(self, named, settings, rows_of):
        self.settings = settings
        self.matrices = {name: tensor for name, tensor in named.items() if tensor.ndim == 2 and name.count(".") > 3}
        self.momenta = {name: torch.zeros_like(tensor) for name, tensor in self.matrices.items()}
        self.rows_of = rows_of
        rest = [tensor for name, tensor in named.items() if name not in self.matrices]
        groups = [
            {"params": [tensor for tensor in rest if tensor.ndim > 1], "weight_decay": settings["weight_decay"]},
            {"params": [tensor for tensor in rest if tensor.ndim == 1], "weight_decay": 0},
            {"params": [], "lr": settings.get("muon_learning_rate", settings["learning_rate"])},
        ]
        betas = settings["adam_beta1"], settings["adam_beta2"]
        super().__init__(groups, lr=settings["learning_rate"], betas=betas, eps=settings["adam_epsilon"])

    @torch.no_grad()
    def step(self):
        super().step()
        rate, beta = self.param_groups[-1]["lr"], self.settings.get("muon_momentum", 0.95)
        for name, tensor in self.matrices.items():
            direction = tensor.grad + beta * self.momenta[name].mul_(beta).add_(tensor.grad)
            tensor *= 1 - rate * self.settings["weight_decay"]
            for rows in self.rows_of(name):
                tensor[rows] -= rate * orthogonalised(direction[rows], self.settings.get("muon_scale"))
            tensor.grad = None
