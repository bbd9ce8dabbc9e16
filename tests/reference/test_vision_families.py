"""Each family that sees, against its processor and transformers, which takes one sample at a time."""

import json

import pytest
import torch
from alignment import training_of
from conftest import Drover
from layouts import flags
from parity import (
    FRESH_LORA,
    TOLERANCE,
    Job,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    from_adapter,
)
from test_layouts import OFFLOADED
from test_recent_families import BF16_TOLERANCE
from tiny_models import load_model, read_tensors, write_adapter
from tiny_vision import (
    CONFIGS,
    VARIANTS,
    dumped,
    encode,
    greedy_answer,
    load_processor,
    one_at_a_time,
    turn,
)
from vision_case import bf16_comparison, make_bf16_case, make_case

TOWER = ("visual.", "vision_", "embed_vision.", "connector.")


def is_of_tower(name):
    return any(part in name for part in TOWER)


@pytest.fixture(scope="module", params=CONFIGS)
def case(request, programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return make_case(Job(Drover(programs, folder), folder), request.param)


def test_ids_labels_and_positions(case):
    model = load_model(case.job.model).model
    for ours, theirs in zip(dumped(case.job, **case.data), case.samples, strict=True):
        positions = list(range(len(theirs["input_ids"])))
        if "image_grid_thw" in (inputs := theirs["inputs"]):
            given = {key: inputs[key] for key in ("input_ids", "mm_token_type_ids", "image_grid_thw")}
            positions = model.get_rope_index(**given)[0][:, 0].tolist()
        assert (ours["input_ids"], ours["labels"]) == (theirs["input_ids"], theirs["labels"])
        assert ours["position_ids"] == positions


def test_every_gradient_and_the_export(case):
    run = case.job.train(**case.step)
    assert all(change.any() for name, change in case.expected.changes.items() if is_of_tower(name) and change.ndim > 1)
    assert_same_training(training_of(run, case.job.model), case.expected)
    assert read_tensors(run.output).keys() == read_tensors(case.job.model).keys()
    exported = encode(load_processor(run.output), case.records[2]["messages"])
    torch.testing.assert_close(exported, case.samples[2]["inputs"], rtol=0, atol=0)


@pytest.mark.parametrize("family", VARIANTS)
def test_every_gradient_of_a_variant(job, family):
    case = make_case(job, family)
    assert_same_training(job.training(**case.step), case.expected)


def test_reference_kernels_with_recomputing_and_offloading(case):
    assert_same_training(case.job.training(**case.step | OFFLOADED, fused_kernels=False), case.expected)


@pytest.mark.parametrize("layout", ["tensor2 sequence1 pipeline2", "shard2 context2", "shard2 tensor2"])
def test_every_axis(case, layout):
    settings = case.step | {"micro_batch_size": 1, "gradient_checkpointing": "pipeline" in layout}
    assert_same_training(case.job.training(*flags(layout), **settings), case.expected)


@pytest.mark.parametrize(
    ("family", "layout"),
    [("qwen3_vl", "pipeline2"), ("qwen3_5_moe", "shard4 expert2"), ("gemma4", "pipeline2 virtual2")],
)
def test_micro_batches_and_ranks_without_an_image(job, family, layout):
    case = make_case(job, family)
    settings = case.step | OFFLOADED | {"sample_packing": False, "micro_batch_size": 1, "global_batch_size": 8}
    assert_same_training(job.training(*flags(layout), **settings), case.expected)


def test_a_frozen_tower(case):
    model = load_model(case.job.model)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not is_of_tower(name))
    actual = case.job.training(**case.step, freeze_mm_modules=True)
    assert not any(actual.changes.pop(name).any() for name in list(actual.changes) if is_of_tower(name))
    assert_same_training(actual, case.reference(model))


@pytest.mark.parametrize("family", CONFIGS)
def test_bf16(job, family):
    case = make_bf16_case(job, family)
    actual = job.training(**case.step, bf16=True, save_dtype="float32").changes
    assert_equal(*bf16_comparison(case, actual, BF16_TOLERANCE))


def test_adapters_on_the_tower_pass_between_drover_and_peft(case):
    job = case.job
    adapter = job.train(**case.data | FRESH_LORA, max_steps=2, learning_rate=0.01).output
    assert any(map(is_of_tower, read_tensors(adapter)))
    assert load_processor(adapter).image_processor.to_dict() == case.processor.image_processor.to_dict()
    with torch.no_grad():
        loss = pytest.approx(one_at_a_time(load_model(job.model, adapter), case.samples).item(), rel=TOLERANCE)
        job.run("merge-lora", **from_adapter(adapter), output_dir=job.folder / "merging")
        assert one_at_a_time(load_model(job.folder / "merging/merged"), case.samples).item() == loss
    assert job.evaluate(**case.data | from_adapter(adapter))["eval_loss"] == loss

    targets = sorted({name.split(".lora_")[0].removeprefix("base_model.model.") for name in read_tensors(adapter)})
    theirs = write_adapter(
        job.new_path("peft"), job.model, target_modules=[it for it in targets if ".experts." not in it]
    )
    expected = case.reference(load_model(job.model, theirs))
    assert_same_training(job.training(*flags("tensor2"), **case.step | from_adapter(theirs)), expected)


@pytest.mark.parametrize(
    "tuning", [{}, FRESH_LORA | {"lora_dropout": 0.1}, {"freeze_mm_modules": True}], ids=["full", "lora", "frozen"]
)
def test_a_resume_is_exact(case, tuning):
    settings = case.data | tuning | {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "bf16": True}
    whole = case.job.train(**settings)
    assert_identical_runs(case.job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-2"), whole)


def test_greedy_answers(case):
    job, model = case.job, load_model(case.job.model)
    prompts = [record["messages"][:-1] for record in case.records]
    expected = [greedy_answer(model, case.processor, prompt, 8) for prompt in prompts]
    options = ["generate", job.model, "--max-new-tokens", 8, "--bf16", "false"]
    file = case.data["datasets"][0]["path"]
    for layout in ([], flags("tensor2 pipeline2")):
        lines = job.drover(*options, "--input", file, *layout).stdout.splitlines()
        assert [json.loads(line)["generated"] for line in lines] == expected

    _, first, second, _ = prompts[2][0]["content"]
    shown = job.drover(*options, "--image", first["path"], "--image", second["path"], "--prompt", "which").stdout
    assert shown == greedy_answer(model, case.processor, [turn("user", first, second, "which")], 8) + "\n"


def test_the_gpu_path(case, job, mock):
    settings = case.step | {"base_model": case.job.model, "gradient_checkpointing": True}
    assert_same_training(training_of(job.train(**settings), case.job.model), case.expected)
    frozen = settings | {"freeze_mm_modules": True, "learning_rate": 0, "max_steps": 2}
    assert job.train(**frozen).column("loss") == pytest.approx([case.expected.steps[0]["loss"]] * 2, rel=TOLERANCE)
