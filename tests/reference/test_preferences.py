"""Preference losses and reward models against TRL's, with the whole step as one batch."""

import copy
import math
import shutil

import pytest
import torch
import trl
from alignment import (
    THREE_STEPS,
    Learner,
    assert_same_alignment,
    labelled,
    load_scorer,
    pairs,
    training_of,
    write_policy,
    write_scorer,
)
from datasets import Dataset
from parity import FRESH_LORA, assert_identical_runs, each_kernel_form, from_adapter
from tiny_models import END_OF_TEXT_ID, edit_tensors, load_model, read_json, read_tensors, write_adapter
from trl.experimental import cpo, orpo

ROWS = 5
# Drover's settings, and TRL's trainer, its config's class and its options.
LOSSES = {
    "dpo": ({"rl": "dpo", "rl_beta": 0.3}, trl.DPOTrainer, trl.DPOConfig, {"beta": 0.3}),
    "ipo": ({"rl": "ipo", "rl_beta": 0.7}, trl.DPOTrainer, trl.DPOConfig, {"beta": 0.7, "loss_type": ["ipo"]}),
    "simpo": (
        {"rl": "simpo", "rl_beta": 2, "simpo_gamma": 0.8, "cpo_alpha": 0.4},
        cpo.CPOTrainer,
        cpo.CPOConfig,
        {"loss_type": "simpo", "beta": 2, "simpo_gamma": 0.8, "cpo_alpha": 0.4},
    ),
    "orpo": ({"rl": "orpo", "orpo_alpha": 0.6}, orpo.ORPOTrainer, orpo.ORPOConfig, {"beta": 0.6}),
    "kto": (
        {"rl": "kto", "rl_beta": 0.3, "kto_desirable_weight": 1.5, "kto_undesirable_weight": 0.4},
        trl.KTOTrainer,
        trl.KTOConfig,
        {"beta": 0.3, "desirable_weight": 1.5, "undesirable_weight": 0.4},
    ),
}
TRL_FIGURES = {"rewards/chosen": "reward_chosen", "rewards/rejected": "reward_rejected", "rewards/margins": "margin"}
TRL_FIGURES |= {"rewards/accuracies": "accuracy"} | {name: name for name in ("nll_loss", "kl", "accuracy", "margin")}


def trl_training(job, model, tokenizer, records, trainer_class, config_class, options, recipe=THREE_STEPS):
    settings = config_class(
        str(job.new_path("trl")),
        per_device_train_batch_size=len(records),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        remove_unused_columns=False,
        **options,
    )
    has_reference = trainer_class in (trl.DPOTrainer, trl.KTOTrainer)
    reference = {"ref_model": copy.deepcopy(model)} if has_reference and not hasattr(model, "peft_config") else {}
    tokenizer.pad_token = tokenizer.eos_token
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dataset, "shuffle", lambda self, **_: self)  # KTO pairs each sample with the one before it.
        dataset = Dataset.from_list(records)
        trainer = trainer_class(model, args=settings, train_dataset=dataset, processing_class=tokenizer, **reference)
    batch = trainer.data_collator(list(trainer.train_dataset))
    learner = Learner(trainer.model.train(), recipe)
    steps = []
    for _ in range(recipe["max_steps"]):
        step = learner.update(trainer.compute_loss(trainer.model, dict(batch)))
        logged = (getattr(trainer, "_stored_metrics", None) or trainer._metrics)["train"]
        steps.append(step | {ours: logged[theirs][-1] for theirs, ours in TRL_FIGURES.items() if theirs in logged})
    return learner.training(steps)


def settings_of(job, loss, rows=ROWS):
    records = labelled(rows) if loss == "kto" else pairs(rows)
    return THREE_STEPS | LOSSES[loss][0] | {"datasets": job.dataset(records), "global_batch_size": ROWS}, records


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_trains_as_in_trl(job, loss):
    tokenizer = write_policy(job.model, "qwen3")
    settings, records = settings_of(job, loss)
    expected = trl_training(job, load_model(job.model), tokenizer, records, *LOSSES[loss][1:])
    assert loss != "kto" or expected.steps[-1]["kl"] > 0
    for batching in (
        {"micro_batch_size": 2},
        {"micro_batch_size": 1, "sample_packing": True, "sequence_len": 100, "fused_kernels": False},
    ):
        assert_same_alignment(training_of(job.train(**settings | batching), job.model), expected)


DPO_MIXES = [
    ["sigmoid", "hinge", "sft", "bco_pair"],
    ["ipo", "nca_pair", "sigmoid_norm", "apo_zero", "discopop"],
    ["exo_pair", "robust", "udpo", "apo_down"],
    ["aot", "sppo_hard", "aot_unpaired"],
]


@pytest.mark.parametrize("losses", DPO_MIXES, ids="+".join)
def test_a_weighted_list_of_dpo_losses_trains_as_in_trl(job, losses):
    tokenizer = write_policy(job.model)
    weights = [0.7, 1.3, 0.4, 0.9, 1.1][: len(losses)]
    smoothing = 0.2 if {"robust", "aot"} & {*losses} else 0
    settings, records = settings_of(job, "dpo")
    settings |= {"dpo_loss_type": losses, "dpo_loss_weights": weights, "dpo_label_smoothing": smoothing}
    options = {"beta": 0.3, "loss_type": losses, "loss_weights": weights, "label_smoothing": smoothing}
    expected = trl_training(job, load_model(job.model), tokenizer, records, trl.DPOTrainer, trl.DPOConfig, options)
    assert_same_alignment(training_of(job.train(**settings, micro_batch_size=2), job.model), expected)


def test_rpo_alpha_is_the_weight_of_the_sft_term(job):
    write_policy(job.model)
    settings = settings_of(job, "dpo")[0]
    listed = job.train(**settings, dpo_loss_type=["sigmoid", "sft"], dpo_loss_weights=[1, 0.6])
    assert_identical_runs(job.train(**settings, rpo_alpha=0.6), listed)
    assert listed.column("loss")[0] == pytest.approx(math.log(2) + 0.6 * listed.column("nll_loss")[0])


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "mistral", "falcon", "lfm2"])
def test_dpo_suits_other_families(job, family):
    tokenizer = write_policy(job.model, family)
    settings, records = settings_of(job, "dpo")
    expected = trl_training(job, load_model(job.model), tokenizer, records, *LOSSES["dpo"][1:])
    assert_same_alignment(training_of(job.train(**settings), job.model), expected)


def test_the_reference_is_the_policy_at_step_0_with_its_adapter(job):
    tokenizer = write_policy(job.model)
    adapter = write_adapter(job.folder / "adapter", job.model, lora_dropout=0.3)
    settings, records = settings_of(job, "dpo")
    settings |= from_adapter(adapter)
    run = job.train(**settings)
    assert run.column("loss")[0] == pytest.approx(math.log(2), abs=1e-6)
    expected = trl_training(job, load_model(job.model, adapter), tokenizer, records, *LOSSES["dpo"][1:])
    assert_same_alignment(training_of(run, job.model, adapter), expected)


def test_label_smoothing_is_the_conservative_loss(job):
    write_policy(job.model)
    settings = settings_of(job, "dpo", rows=1)[0] | {"global_batch_size": 1, "dpo_label_smoothing": 0.2}
    first, *later = job.train(**settings | {"max_grad_norm": 0, "learning_rate": 1e-3}).metrics("loss")
    for step in later:
        lead = torch.tensor(step["margin"], dtype=torch.double)
        assert step["loss"] == pytest.approx(-0.8 * lead.sigmoid().log() - 0.2 * (-lead).sigmoid().log(), rel=1e-9)
    plain = job.train(**settings | {"dpo_label_smoothing": 0}).metrics("loss")[0]
    assert first["grad_norm"] == pytest.approx(plain["grad_norm"] * 0.3 / 0.5, rel=1e-5)


@pytest.mark.parametrize("loss", ["dpo", "kto"])
def test_a_longer_run_keeps_the_reference_of_step_0(job, loss):
    write_policy(job.model)
    settings = settings_of(job, loss, rows=12)[0] | {"save_steps": 1, "max_steps": 5, "curriculum_sampling": False}
    whole = job.train(**settings)
    short = job.train(**settings | {"max_steps": 1})
    resumed = job.train(**settings, resume_from_checkpoint=short.output / "checkpoint-1")
    assert "Reference model" in resumed.stderr
    assert_identical_runs(resumed, whole)

    edit_tensors(job.model, {"model.norm.weight": read_tensors(job.model)["model.norm.weight"] + 1})
    assert "the weights that it started from changed" in job.refusal(
        **settings, resume_from_checkpoint=short.output / "checkpoint-1"
    )
    resumed = job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-3")
    assert "Reference model" not in resumed.stderr
    assert_identical_runs(resumed, whole)


def test_dropout_is_off_unless_it_is_asked_for(job):
    write_policy(job.model, attention_dropout=0.3)
    settings = settings_of(job, "dpo")[0] | {"max_steps": 1}
    assert job.train(**settings).column("loss") == [pytest.approx(math.log(2))]
    assert job.train(**settings, trl={"disable_dropout": False}).column("loss") != [pytest.approx(math.log(2))]


def test_evaluate_compares_an_adapter_with_its_base(job):
    write_policy(job.model)
    settings = settings_of(job, "dpo")[0] | FRESH_LORA
    run = job.train(**settings, test_datasets=settings["datasets"])
    (last,) = run.metrics("eval_loss")[-1:]
    figures = job.evaluate(**settings, lora_model_dir=run.output)
    assert last["eval_margin"] > 0
    assert figures == pytest.approx({field: value for field, value in last.items() if field != "step"}, rel=1e-4)


def reward_settings(job):
    settings = {"reward_model": True, "center_rewards_coefficient": 0.1, "global_batch_size": ROWS}
    return THREE_STEPS | settings | {"datasets": job.dataset(pairs(ROWS)), "micro_batch_size": 2}


@each_kernel_form
@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_a_reward_model_trains_as_in_trl(job, family, fused):
    tokenizer = write_policy(job.model, family)
    base = write_scorer(job.folder / "scorer", job.model, tokenizer)
    run = job.train(**reward_settings(job), base_model=base, fused_kernels=fused)
    options = {"center_rewards_coefficient": 0.1}
    expected = trl_training(
        job, load_scorer(base), tokenizer, pairs(ROWS), trl.RewardTrainer, trl.RewardConfig, options
    )
    assert_same_alignment(training_of(run, base, load=load_scorer), expected)


@pytest.mark.parametrize("adapter", [{}, FRESH_LORA], ids=["full", "lora"])
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_reward_model_is_exported_for_sequence_classification(job, family, adapter):
    tokenizer = write_policy(job.model, family)
    settings = reward_settings(job) | adapter
    run = job.train(**settings, test_datasets=settings["datasets"])
    models = [load_scorer(job.model, run.output, is_new=True)] if adapter else []
    if adapter:
        models[0].config.pad_token_id = END_OF_TEXT_ID
        job.run("merge-lora", **settings, output_dir=run.output)
    export = run.output / "merged" if adapter else run.output
    assert read_json(export / "config.json")["architectures"][0].endswith("ForSequenceClassification")
    tokenizer.pad_token = tokenizer.eos_token
    for model in [*models, load_scorer(export)]:
        for side in ("chosen", "rejected"):
            texts = [pair["prompt"] + pair[side] + tokenizer.eos_token for pair in pairs(ROWS)]
            scores = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
            assert scores.mean().item() == pytest.approx(run.column(f"eval_reward_{side}")[-1], abs=1e-5)


def test_a_reward_model_is_no_language_model(job):
    base = write_scorer(job.folder / "scorer", job.model, write_policy(job.model))
    assert "add `reward_model: true`" in job.refusal(**settings_of(job, "dpo")[0], base_model=base)
    shutil.copy(base / "config.json", job.model)
    assert "the weights lack `score.weight`" in job.refusal(**reward_settings(job))


def test_a_pair_whose_prompt_is_misspelt_is_remarked_on(job):
    write_policy(job.model)
    records = [*pairs(2), {"promt": "a", "chosen": "red to", "rejected": "red seven"}]
    remarks = job.run("preprocess", rl="dpo", datasets=job.dataset(records)).stderr
    assert "no prompt field" in remarks and "data.jsonl:3" in remarks
