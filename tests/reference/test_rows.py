"""What shapes rows and their loss: PoSE, weights by turn, order, several datasets, and the report on them."""

import itertools
import json
import re

import pytest
import torch
from parity import GRADIENT_STEP, PACKED, SAMPLES, SAMPLES_PER_STEP, assert_equal, reference_evaluation
from tiny_models import NOT_TRAINED, load_model, read_json, trainable, write_model

POSE = {"use_pose": True, "pose_max_context_len": 1000}


def dump(job, **settings):
    job.run("preprocess", "--dump", "dump.jsonl", **settings)
    return [json.loads(line) for line in (job.folder / "dump.jsonl").read_text().splitlines()]


def jumps(positions):
    return [index for index in range(1, len(positions)) if positions[index] != positions[index - 1] + 1]


def turn_losses(model, sample):
    """The losses of each unbroken span of targets."""
    ids, labels = torch.tensor([sample["input_ids"]]), torch.tensor(sample["labels"][1:])
    # Without a mask, transformers would take a jump in the positions for the start of another sample.
    logits = model(ids, position_ids=torch.tensor([sample["position_ids"]]), attention_mask=torch.ones_like(ids)).logits
    losses = torch.nn.functional.cross_entropy(logits[0, :-1], labels, reduction="none")
    spans = itertools.groupby(zip(labels, losses, strict=True), lambda pair: pair[0] != NOT_TRAINED)
    return [torch.stack([loss for _, loss in span]) for trained, span in spans if trained]


@pytest.mark.parametrize("settings", [POSE, {"loss_weighting": "turn"}], ids=["pose", "turn"])
def test_the_gradient_equals_pytorchs(job, settings):
    write_model(job.model, "llama")
    model = load_model(job.model)
    turns = [turn for sample in dump(job, **settings)[:SAMPLES_PER_STEP] for turn in turn_losses(model, sample)]
    by_turn = "loss_weighting" in settings
    loss = (torch.stack([turn.mean() for turn in turns]) if by_turn else torch.cat(turns)).mean()
    loss.backward()
    training = job.training(**GRADIENT_STEP | PACKED | settings | {"micro_batch_size": 1, "global_batch_size": 2})
    assert training.steps[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert_equal(training.changes, {name: -(2**20) * tensor.grad for name, tensor in trainable(model).items()})


def test_pose_skips_between_parts_and_within_the_context(job):
    write_model(job.model, "llama")
    ids = [5, 7, 3, 3, 7, 3, 3, 3, 7, 3, 3]
    settings = POSE | {"datasets": job.dataset([{"input_ids": ids}] * 300)}
    halves = [sample["position_ids"] for sample in dump(job, **settings)]
    assert {cut for positions in halves for cut in jumps(positions)} == {5}
    assert all(positions[:5] == [0, 1, 2, 3, 4] and positions[-1] < 1000 for positions in halves)
    ends = sorted(positions[-1] for positions in halves)
    assert ends[30] < 200 < 400 < ends[150] < 600 < 800 < ends[270]
    assert [sample["position_ids"] for sample in dump(job, **settings, seed=1)] != halves
    for options, cuts in [({"pose_num_chunks": 3}, {3, 6}), ({"pose_split_on_token_ids": [7]}, {4, 8})]:
        all_positions = [sample["position_ids"] for sample in dump(job, **settings | options)]
        assert {cut for positions in all_positions for cut in jumps(positions)} == cuts
        assert all(positions == sorted(set(positions)) and positions[-1] < 1000 for positions in all_positions)


def test_pose_raises_the_exports_context(job):
    write_model(job.model, "llama")
    assert read_json(job.train(use_pose=True).output / "config.json")["max_position_embeddings"] == 32768
    lora = POSE | {"adapter": "lora"}
    output = job.train(**lora).output
    job.run("merge-lora", adapter="lora", output_dir=output)
    assert read_json(output / "merged/config.json")["max_position_embeddings"] == 1000
    assert job.evaluate(**POSE) == reference_evaluation(load_model(job.model))
    assert "use a model with rotary positions" in job.refusal(
        **POSE, base_model=write_model(job.folder / "gpt2", "gpt2")
    )


def test_each_dataset_has_its_own_evaluation_loss(job):
    write_model(job.model, "llama")
    model = load_model(job.model)
    parts = [SAMPLES[:5], SAMPLES[5:]]
    entries = job.dataset(parts[0]) + job.dataset(parts[1])
    expected = reference_evaluation(model)
    for entry, samples in zip(entries, parts, strict=True):
        expected |= {f"{field}/{entry['path']}": value for field, value in reference_evaluation(model, samples).items()}
    assert job.evaluate(test_datasets=entries) == expected
    assert job.train(test_datasets=entries).metrics("eval_loss") == [{"step": 1} | expected]
    (held_out,) = job.train(datasets=entries, val_set_size=0.7).metrics("eval_loss")
    assert held_out["eval_tokens"] == sum(held_out[f"eval_tokens/{entry['path']}"] for entry in entries)


def test_group_by_length_sorts_fifty_steps_at_a_time(job):
    write_model(job.model, "llama")
    lengths = [2 + number % 20 for number in range(70)]
    settings = {"datasets": job.dataset([{"input_ids": [3] * length} for length in lengths]), "micro_batch_size": 1}
    seen = job.train(**settings, group_by_length=True, curriculum_sampling=None, max_steps=None).column("tokens")
    assert seen == sorted(seen[:50], reverse=True) + sorted(seen[50:], reverse=True) != sorted(seen, reverse=True)
    assert sorted(seen) == sorted(lengths)


def test_preprocess_reports_on_the_data(job):
    write_model(job.model, "llama")
    records = [{"input_ids": [3] * length} for length in (1, 3, 3, 4, 6, 9, 10, 11, 12)]
    records.append({"input_ids": [3, 4], "labels": [NOT_TRAINED] * 2})
    settings = {"sequence_len": 10, "sample_packing": True, "curriculum_sampling": None, "max_steps": None}
    report = job.run(
        "preprocess", **settings, datasets=job.dataset(records), micro_batch_size=3, dataset_exact_deduplication=True
    ).stdout
    assert dict(re.findall(r"^ *(\S.*?)  +([\d.%]+)", report, re.MULTILINE)) == {
        "Samples kept": "5",
        "Dropped: too long": "2",
        "Dropped: too short": "1",
        "Dropped: nothing trained": "1",
        "Dropped: repeated": "1",
        "Truncated": "0",
        "Tokens": "32",
        "Trained tokens": "27",
        "Sequences": "4",
        "Packing efficiency": "80.00%",
        "Steps": "2",
        "3 to 4": "2",
        "5 to 8": "1",
        "9 to 10": "2",
    }
