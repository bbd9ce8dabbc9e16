"""Runs the same settings through `drover` and through transformers, and compares what comes out."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import yaml
from conftest import MODE
from tiny_models import NOT_TRAINED, ROW_TOKENS, SAMPLES_PER_ROW, load_model, random_samples, read_tensors, trainable
from torch.nn.utils.rnn import pad_sequence
from transformers import get_scheduler
from transformers.trainer_pt_utils import LabelSmoother

TOLERANCE = 1e-4
SAMPLES = random_samples(rows=7)  # An epoch is three whole steps and a short one.
SAMPLES_PER_STEP = 2 * SAMPLES_PER_ROW

DEFAULTS = {
    "bf16": False,
    "curriculum_sampling": True,
    "sequence_len": ROW_TOKENS,
    "micro_batch_size": SAMPLES_PER_STEP,
    "max_steps": 1,
    "learning_rate": 0,
    "lr_scheduler": "constant",
}
PACKED = {"sample_packing": True, "micro_batch_size": 2}  # Each step has the same samples as without packing.
# This step changes each weight by its gradient times a power of two, which dwarfs the rounding of the weight itself.
GRADIENT_STEP = {"optimizer": "sgd", "learning_rate": 2**20, "max_grad_norm": 0}
TEN_ADAMW_STEPS = {
    "optimizer": "adamw",
    "max_steps": 10,
    "learning_rate": 3e-3,
    "lr_scheduler": "cosine",
    "warmup_steps": 2,
    "weight_decay": 0.1,
    "max_grad_norm": 0.5,
    "adam_beta1": 0.8,
    "adam_beta2": 0.95,
    "adam_epsilon": 1e-4,  # Adam amplifies the rounding of gradients that are truly zero.
}
FRESH_LORA = {"adapter": "lora", "lora_r": 3, "lora_alpha": 5, "lora_target_linear": True}

each_kernel_form = pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])


def from_adapter(folder):
    """The settings that start from the adapter in `folder`, if there is one."""
    return {"adapter": "lora", "lora_model_dir": folder} if folder else {}


@dataclass
class Training:
    steps: list[dict]  # The training lines of metrics.jsonl.
    changes: dict[str, torch.Tensor]  # What was added to each trainable tensor.


@dataclass
class Run:
    output: Path
    stderr: str = ""

    def checkpoints(self):
        return sorted(int(folder.name.split("-")[1]) for folder in self.output.glob("checkpoint-*"))

    def metrics(self, field):
        """The lines of metrics.jsonl that have `field`."""
        lines = map(json.loads, (self.output / "metrics.jsonl").read_text().splitlines())
        return [line for line in lines if field in line]

    def column(self, field):
        return [line[field] for line in self.metrics(field)]


class Job:
    """Runs `drover` on DEFAULTS and SAMPLES, with the model that the test leaves in `model`. None unsets a key."""

    def __init__(self, drover, folder):
        self.drover = drover
        self.folder = folder
        self.model = folder / "model"
        self.files_made = 0

    def new_path(self, name):
        self.files_made += 1
        return self.folder / f"{self.files_made}-{name}"

    def dataset(self, rows, **options):
        file = self.new_path("data.jsonl")
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return [{"path": file, **options}]

    def config(self, **settings):
        settings = DEFAULTS | {"base_model": self.model, "datasets": self.dataset(SAMPLES)} | settings
        if MODE.plain_kernels:
            settings.setdefault("fused_kernels", False)
        plain = json.loads(json.dumps(settings, default=str))
        config = self.new_path("config.yaml")
        config.write_text(yaml.safe_dump({key: value for key, value in plain.items() if value is not None}))
        return config

    def run(self, verb, *flags, code=0, **settings):
        return self.drover(verb, self.config(**settings), *flags, code=code)

    def plan(self, *flags, **settings):
        return json.loads(self.run("plan", "--json", *flags, **settings).stdout)

    def train(self, *flags, **settings):
        output = settings.pop("output_dir", None) or self.new_path("out")
        return Run(output, self.run("train", *flags, output_dir=output, **settings).stderr)

    def refusal(self, **settings):
        """The message with which training is refused as bad input."""
        return self.train(code=2, **settings).stderr

    def evaluate(self, **settings):
        return json.loads(self.run("evaluate", "--json", **settings).stdout)

    def training(self, *flags, **settings):
        """Trains, and reads the changes off the export as transformers or peft loads it."""
        run = self.train(*flags, **settings)
        adapter = settings.get("lora_model_dir")
        before = trainable(load_model(self.model, adapter))
        after = trainable(load_model(self.model, run.output) if adapter else load_model(run.output))
        return Training(run.metrics("loss"), differences(after, before))


def differences(after, before):
    return {name: tensor.detach() - before[name].detach() for name, tensor in after.items()}


def padded(samples):
    """Ids and labels. No token attends to what follows it, so the padding needs no mask."""
    return [
        pad_sequence([torch.tensor(sample[field]) for sample in samples], batch_first=True, padding_value=padding)
        for field, padding in (("input_ids", 0), ("labels", NOT_TRAINED))
    ]


def count_targets(samples):
    return sum(label != NOT_TRAINED for sample in samples for label in sample["labels"][1:])


def reference_loss(model, samples, label_smoothing=0, z_loss=0):
    ids, labels = padded(samples)
    output = model(input_ids=ids, labels=labels, use_cache=False)
    loss = LabelSmoother(label_smoothing)(output, labels, shift_labels=True) if label_smoothing else output.loss
    log_sums = output.logits[:, :-1][labels[:, 1:] != NOT_TRAINED].logsumexp(-1)
    return loss + z_loss * log_sums.square().mean()


@torch.no_grad()
def reference_evaluation(model, samples=SAMPLES):
    """What `drover evaluate --json` should print."""
    loss = reference_loss(model.eval(), samples).item()
    return {"eval_loss": pytest.approx(loss, rel=TOLERANCE), "eval_tokens": count_targets(samples)}


def reference_optimizer(parameters, settings):
    if settings["optimizer"] == "sgd":
        return torch.optim.SGD(parameters, lr=settings["learning_rate"])
    groups = [
        {"params": [tensor for tensor in parameters if tensor.ndim > 1], "weight_decay": settings["weight_decay"]},
        {"params": [tensor for tensor in parameters if tensor.ndim == 1], "weight_decay": 0},
    ]
    betas = settings["adam_beta1"], settings["adam_beta2"]
    return torch.optim.AdamW(groups, lr=settings["learning_rate"], betas=betas, eps=settings["adam_epsilon"])


def reference_training(model, samples=SAMPLES, own_optimizer=None, own_loss=None, **settings):
    """Trains `model` in place."""
    settings = DEFAULTS | settings
    before = {name: parameter.detach().clone() for name, parameter in trainable(model).items()}
    parameters = list(trainable(model).values())
    optimizer = own_optimizer or reference_optimizer(parameters, settings)
    schedule = get_scheduler(settings["lr_scheduler"], optimizer, settings.get("warmup_steps"), settings["max_steps"])
    batches = [samples[start : start + SAMPLES_PER_STEP] for start in range(0, len(samples), SAMPLES_PER_STEP)]
    steps = []
    for index in range(settings["max_steps"]):
        batch = batches[index % len(batches)]
        options = settings.get("label_smoothing_factor", 0), settings.get("z_loss", 0)
        loss = own_loss(model, batch) if own_loss else reference_loss(model, batch, *options)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, settings["max_grad_norm"] or torch.inf)
        steps.append(
            {
                "step": index + 1,
                "loss": loss.item(),
                "grad_norm": norm.item(),
                "learning_rate": schedule.get_last_lr()[0],
                "tokens": sum(len(sample["input_ids"]) for sample in batch),
                "trained_tokens": count_targets(batch),
            }
        )
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return Training(steps, differences(trainable(model), before))


@torch.no_grad()
def logits(model, samples=SAMPLES):
    return {"logits": model.eval()(input_ids=padded(samples)[0]).logits}


def greedy_text(model, tokenizer, prompt, tokens, chat=False):
    """What `drover generate` should print."""
    if chat:
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer(prompt, return_tensors="pt")
    ids = inputs["input_ids"]
    output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=tokens)
    tokens = output[0, ids.shape[1] :]
    stops = model.generation_config.eos_token_id
    has_stopped = stops is not None and tokens[-1] in torch.tensor(stops)
    return tokenizer.decode(tokens[:-1] if has_stopped else tokens) + "\n"


def greedy_flags(prompt, tokens, chat=False):
    flags = ["--prompt", prompt, "--temperature", 0, "--max-new-tokens", tokens, "--bf16", "false"]
    return [*flags, "--chat"] if chat else flags


@torch.no_grad()
def assert_equal(actual, expected, tolerance=TOLERANCE):
    """For each tensor, |actual - expected| <= tolerance x |expected| + 1e-7 x the norm of all expected tensors."""
    assert actual.keys() == expected.keys(), actual.keys() ^ expected.keys()
    norms = {name: tensor.double().norm().item() for name, tensor in expected.items()}
    floor = 1e-7 * sum(norm**2 for norm in norms.values()) ** 0.5
    assert floor > 0, "all expected tensors are zero"
    problems = []
    for name, norm in norms.items():
        assert actual[name].shape == expected[name].shape, f"{name} has the shape {actual[name].shape}"
        error = (actual[name].double() - expected[name].double()).norm().item()
        if not error <= tolerance * norm + floor:
            problems.append(f"{name}: off by {error:.3g} at a norm of {norm:.3g}")
    assert not problems, "\n".join(problems)


def assert_identical(actual, expected):
    """A GPU adds in no fixed order."""
    slack = TOLERANCE if MODE.on_gpu else 0
    torch.testing.assert_close(actual, expected, rtol=slack, atol=slack)


def assert_identical_runs(actual, expected):
    """Bit for bit, and with each step once."""
    assert_identical(read_tensors(actual.output), read_tensors(expected.output))
    for field in ("step", "epoch", "loss", "grad_norm", "learning_rate", "tokens", "eval_loss"):
        assert actual.column(field) == pytest.approx(expected.column(field), rel=TOLERANCE * MODE.on_gpu, abs=0), field


def assert_same_training(actual, expected, tolerance=TOLERANCE):
    """Compares changes, not weights: an error in a small update would vanish beside the weight."""
    assert_equal(actual.changes, expected.changes, tolerance)
    for field in ("step", "loss", "grad_norm", "learning_rate", "tokens", "trained_tokens"):
        ours, theirs = ([step[field] for step in training.steps] for training in (actual, expected))
        assert ours == pytest.approx(theirs, rel=tolerance), f"{field}: {ours}, not {theirs}"


def assert_trains_as_reference(job, samples=SAMPLES, **settings):
    expected = reference_training(load_model(job.model, settings.get("lora_model_dir")), samples, **settings)
    assert_same_training(job.training(datasets=job.dataset(samples), **settings), expected)
