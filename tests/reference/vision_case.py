"""One step on chats with images: its settings for Drover, and what transformers makes of it."""

from types import SimpleNamespace

import torch
from parity import GRADIENT_STEP, reference_training
from tiny_models import load_model
from tiny_vision import CONFIGS, as_sample, chats, one_at_a_time, write_vision_model


def make_case(job, family, tower=(), text=()):
    """All samples are one step, packed into at most four sequences."""
    processor = write_vision_model(job.model, family, tower, text)
    records = chats(job.folder)
    samples = [as_sample(processor, record["messages"]) for record in records]
    lengths = sorted(len(sample["input_ids"]) for sample in samples)
    data = {"datasets": job.dataset(records, type="chat_template"), "sequence_len": lengths[-1] + lengths[-2]}
    data |= {"sample_packing": True, "global_batch_size": 4, "micro_batch_size": 2}

    def reference(model):
        return reference_training(model, samples, own_loss=one_at_a_time, **GRADIENT_STEP)

    parts = {"family": family, "job": job, "processor": processor, "records": records, "samples": samples}
    expected = reference(load_model(job.model))
    return SimpleNamespace(**parts, data=data, step=data | GRADIENT_STEP, reference=reference, expected=expected)


def make_bf16_case(job, family, tower=()):
    """Rounding to bf16 would change some tokens' choice of experts, so each takes all."""
    experts = CONFIGS[family]["text_config"].get("num_experts")
    return make_case(job, family, tower, {"top_k_experts": experts} if experts else {})


def bf16_comparison(case, changes, least_tolerance):
    """All changes as one tensor, the same in fp32, and a tolerance: twice the error of transformers' own bf16."""
    with torch.autocast("cpu", torch.bfloat16):
        rounded = case.reference(load_model(case.job.model)).changes
    ours, theirs, exact = (
        torch.cat([each[name].flatten() for name in rounded]) for each in (changes, rounded, case.expected.changes)
    )
    return {"all": ours}, {"all": exact}, max(least_tolerance, 2 * (theirs - exact).norm() / exact.norm())
