"""Layouts as tests write them: "shard2 tensor2" is four ranks, and so is "shard4 expert2". "sequence1" is on."""

import math
import re

KEYS = {
    "replicate": "dp_replicate_size",
    "shard": "dp_shard_size",
    "tensor": "tensor_parallel_size",
    "context": "context_parallel_size",
    "pipeline": "pipeline_parallel_size",
    "expert": "expert_parallel_size",
    "zero": "zero_stage",
    "virtual": "virtual_pipeline_size",
    "sequence": "sequence_parallel",
}


def flags(layout):
    sizes = {axis: int(size) for axis, size in re.findall(r"([a-z]+)(\d)", layout)}
    ranks = math.prod(size for axis, size in sizes.items() if axis not in ("zero", "expert", "virtual", "sequence"))
    return ["--nproc", ranks, *(f"--{KEYS[axis]}={size}" for axis, size in sizes.items())]
