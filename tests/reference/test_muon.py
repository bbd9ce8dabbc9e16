"""Muon and the speedrun model, against plain PyTorch and on every layout."""

import json

import pytest
import torch
from layouts import flags
from parity import (
    GRADIENT_STEP,
    PACKED,
    TEN_ADAMW_STEPS,
    Training,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    differences,
    each_kernel_form,
    from_adapter,
    reference_training,
)
from safetensors.torch import load_file, save_file
from speedrun import Muon, Speedrun, orthogonalised
from tiny_families import VOCABULARY
from tiny_models import load_model, read_tensors, trainable, write_adapter, write_model

TOLERANCE = 1e-3
MUON = TEN_ADAMW_STEPS | {"optimizer": "muon", "muon_learning_rate": 0.01}
SIZES = {"vocab_size": VOCABULARY, "n_embd": 60, "n_head": 5, "n_layer": 3}
WHOLE = [slice(None)]
GROUPS = torch.arange(100).view(2, 50)  # Each has three query heads, a key and a value, of ten rows each.
LOGICAL_ROWS = {
    "phi3": {
        "qkv_proj.weight": [slice(60), slice(60, 80), slice(80, 100)],
        "gate_up_proj.weight": [slice(76), slice(76, None)],
    },
    "falcon_grouped": {"query_key_value.weight": [part.flatten() for part in GROUPS.split([30, 10, 10], 1)]},
    "llama": {},
}


def write_speedrun(folder):
    torch.manual_seed(0)
    model = Speedrun(**SIZES)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(SIZES | {"model_type": "nanogpt"}))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model


def trained(job, run):
    return Training(run.metrics("loss"), differences(read_tensors(run.output), read_tensors(job.model)))


@each_kernel_form
def test_the_speedrun_model_has_pytorchs_gradients(job, fused):
    expected = reference_training(write_speedrun(job.model), **GRADIENT_STEP)
    assert_same_training(trained(job, job.train(**GRADIENT_STEP | PACKED, fused_kernels=fused)), expected)


def test_the_speedruns_recipe_over_ten_steps(job):
    model = write_speedrun(job.model)
    settings = MUON | {"muon_scale": "unit_rms", "muon_learning_rate": 3e-4, "weight_decay": 0, "max_grad_norm": 0}
    expected = reference_training(model, own_optimizer=Muon(trainable(model), settings, lambda _: WHOLE), **settings)
    assert_same_training(trained(job, job.train(**settings)), expected, TOLERANCE)


def test_the_speedrun_model_starts_as_pytorchs_linear_layers_do(job):
    write_speedrun(job.model)
    for name, tensor in read_tensors(job.train(reinit_weights=True).output).items():
        assert tensor.abs().max() * tensor.shape[1] ** 0.5 == pytest.approx(0.995, abs=0.005), name


@pytest.mark.parametrize(("family", "lora"), [*((family, False) for family in LOGICAL_ROWS), ("llama", True)])
def test_muon_orthogonalises_logical_matrices(job, family, lora):
    write_model(job.model, family)
    adapter = write_adapter(job.folder / "adapter", job.model) if lora else None
    model, settings = load_model(job.model, adapter), MUON | {"muon_momentum": 0.8}
    optimizer = Muon(
        trainable(model), settings, lambda name: LOGICAL_ROWS[family].get(".".join(name.split(".")[-2:]), WHOLE)
    )
    expected = reference_training(model, own_optimizer=optimizer, **settings)
    assert_same_training(job.training(**settings | from_adapter(adapter)), expected, TOLERANCE)


@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_match_adamw_scales_each_logical_matrix_by_its_longer_side(job, family):
    model = load_model(write_model(job.model, family))
    settings = TEN_ADAMW_STEPS | {"optimizer": "muon", "muon_scale": "match_adamw"}
    optimizer = Muon(
        trainable(model), settings, lambda name: LOGICAL_ROWS[family].get(".".join(name.split(".")[-2:]), WHOLE)
    )
    expected = reference_training(model, own_optimizer=optimizer, **settings)
    assert_same_training(job.training(**settings), expected, TOLERANCE)


def test_muon_takes_each_expert_alone_and_leaves_the_router_to_adamw(job):
    """A first step moves a matrix by a nearly orthogonal one, and each weight that AdamW has by the rate."""
    write_model(job.model, "mixtral")
    settings = {"optimizer": "muon", "learning_rate": 0.5, "max_grad_norm": 0}
    gradients = trained(job, job.train(**GRADIENT_STEP)).changes
    for name, change in trained(job, job.train(**settings)).changes.items():
        if ".experts." in name:
            assert_equal({name: change}, {name: 0.5 * orthogonalised(gradients[name], "spectral")}, TOLERANCE)
        elif ".gate." in name:
            assert_equal({name: change}, {name: 0.5 * gradients[name].sign()}, 10 * TOLERANCE)


STEPS = MUON | PACKED | {"max_steps": 4, "micro_batch_size": 1, "global_batch_size": 3, "threads": 1}


@pytest.mark.parametrize(
    ("family", "first", "second"),
    [
        ("falcon", "shard2 tensor2", "replicate3"),
        ("falcon_grouped", "tensor3", "shard2 pipeline2 zero1"),
        ("mixtral", "shard4 expert2", "replicate2 tensor2 expert2"),
        ("nanogpt", "shard3 zero2", "context2 pipeline2"),
    ],
)
def test_every_layout_makes_the_same_update_and_resumes_another(job, family, first, second):
    write_speedrun(job.model) if family == "nanogpt" else write_model(job.model, family)
    expected = trained(job, job.train(**STEPS))
    run = job.train(*flags(first), **STEPS, save_steps=2)
    checkpoint = {"resume_from_checkpoint": run.output / "checkpoint-2"}
    assert_same_training(trained(job, run), expected, TOLERANCE)
    assert_same_training(trained(job, job.train(*flags(second), **STEPS | checkpoint)), expected, TOLERANCE)
    assert_identical_runs(job.train(*flags(first), **STEPS | checkpoint), run)


def test_muon_keeps_one_tensor_of_state_and_offloads_it_unchanged(job):
    write_model(job.model, "llama")
    run = job.train(**STEPS, save_steps=4)
    state = load_file(run.output / "checkpoint-4/optimizer.safetensors")
    assert {name.split(".")[-1] for name in state if "_proj" in name} == {"momentum_buffer"}
    assert_identical_runs(job.train(**STEPS, offload_optimizer=True, offload_params=True), run)
    assert_equal(trained(job, job.train(**STEPS, bf16=True)).changes, trained(job, run).changes, 0.3)


def test_muon_says_when_it_has_no_matrix(job):
    write_model(job.model, "mistral")
    assert "Muon's settings have no effect" in job.train(optimizer="muon", unfrozen_parameters=["lm_head"]).stderr
