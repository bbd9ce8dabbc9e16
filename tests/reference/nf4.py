"""QLoRA's rounding in plain PyTorch, for hosts without bitsandbytes. test_quantised.py holds it to that library."""

import torch


def weight_levels():
    """Quantiles of the normal distribution: eight above zero and seven below, scaled to end at 1."""
    normal = torch.distributions.Normal(0.0, 1.0)
    above, below = (normal.icdf(torch.linspace(0.9677083, 0.5, count + 1).double()[:-1]) for count in (8, 7))
    levels = torch.cat([-below, torch.zeros(1), above]).sort().values.float()
    return levels / levels.max()


def scale_levels():
    """Each of seven decades has twice the levels of the one below it."""
    decades = []
    for decade in range(7):
        edges = torch.linspace(0.1, 1, 2**decade + 1)
        decades.append(10 ** (decade - 6) * (edges[:-1] + edges[1:]) / 2)
    positive = torch.cat(decades)
    return torch.cat([-positive, positive, torch.tensor([0.0, 1.0])]).sort().values


def in_blocks(values, size, levels):
    """The nearest level of each value, as a share of its block's largest magnitude; and those magnitudes."""
    blocks = torch.nn.functional.pad(values, (0, -len(values) % size)).view(-1, size)
    largest = blocks.abs().amax(1, keepdim=True)
    return levels[torch.bucketize(blocks * (1 / largest), (levels[:-1] + levels[1:]) / 2)], largest


def plain_nf4(weight):
    """`weight` as it comes back from NF4, whose scales are quantised again."""
    shares, scales = in_blocks(weight.flatten(), 64, weight_levels())
    offset = scales.mean()
    scale_shares, groups = in_blocks(scales.flatten() - offset, 256, scale_levels())
    rounded_scales = (scale_shares * groups).flatten()[: len(scales), None] + offset
    return (shares * rounded_scales).flatten()[: weight.numel()].view_as(weight)
