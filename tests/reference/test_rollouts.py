"""GRPO against TRL and PPO against plain PyTorch, on the completions that Drover sampled; and their rewards."""

import copy
import itertools
import math
import re
import sys
from collections import Counter

import pytest
import torch
import trl
from alignment import (
    REWARDS,
    THREE_STEPS,
    Learner,
    assert_same_alignment,
    assert_same_figures,
    completions,
    load_scorer,
    mean_of,
    pairs,
    prompts,
    training_of,
    write_policy,
    write_scorer,
)
from datasets import Dataset
from parity import FRESH_LORA, assert_equal, assert_identical_runs, each_kernel_form, from_adapter
from ppo import Ppo
from tiny_models import (
    END_OF_TEXT_ID,
    END_OF_TURN_ID,
    TOKENIZER_SIZE,
    load_model,
    read_tensors,
    trainable,
    write_adapter,
)
from transformers import AutoTokenizer, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

RECORDS = prompts(6)
ROLLOUTS = {"rewards": REWARDS, "max_completion_length": 12, "log_completions": True, "temperature": 0.8}
GRPO = ROLLOUTS | {"num_generations": 4}
PPO = ROLLOUTS | {"beta": 0.2, "gamma": 0.9, "lam": 0.8, "vf_coef": 0.7, "num_ppo_epochs": 3}
PPO |= {"cliprange": 0.05, "cliprange_value": 0.05, "value_learning_rate": 0.15}


def settings_of(job, rl, options, **changes):
    batches = {"global_batch_size": 8 if rl == "grpo" else 6, "micro_batch_size": 3}
    return THREE_STEPS | batches | {"rl": rl, "trl": options, "datasets": job.dataset(RECORDS)} | changes


def rule_reward(text):
    return sum(rule.get("weight", 1) * bool(re.search(rule["regex"], text)) for rule in REWARDS)


def samples_of(lines, tokenizer):
    return [(tokenizer(line["prompt"])["input_ids"], line["completion_ids"]) for line in lines]


def trl_grpo(job, run, tokenizer, options, adapter=None):
    lines = []

    def replay(texts, _trainer):
        prompt_ids, completion_ids = zip(*samples_of(lines, tokenizer), strict=True)
        return {"prompt_ids": list(prompt_ids), "completion_ids": list(completion_ids), "logprobs": None}

    def reward(completions, **_):
        return [rule_reward(text) for text in completions]

    options = {key: value for key, value in options.items() if key not in ("rewards", "log_completions")}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "per_device_train_batch_size": 8}
    trainer = trl.GRPOTrainer(
        load_model(job.model, adapter),
        reward,
        trl.GRPOConfig(str(job.new_path("trl")), **plain, **options),
        Dataset.from_list(RECORDS),
        processing_class=tokenizer,
        rollout_func=replay,
    )
    trainer.current_gradient_accumulation_steps = 1
    learner = Learner(trainer.model.train(), THREE_STEPS)
    steps = []
    for step in range(1, THREE_STEPS["max_steps"] + 1):
        lines[:] = completions(run, step)
        batch = trainer._generate_and_score_completions([{"prompt": line["prompt"]} for line in lines])
        logged = trainer._metrics["train"]
        updates = []
        for _ in range(trainer.num_iterations):
            update = learner.update(trainer.compute_loss(trainer.model, batch))
            updates.append(update | ({"kl": logged["kl"][-1]} if trainer.beta else {}))
        figures = {name: logged[name][-1] for name in ("reward", "reward_std")}
        if not trainer.mask_truncated_completions:
            figures["entropy"] = logged["entropy"][-trainer.num_iterations]
        steps.append(mean_of(updates) | figures | {"completion_length": logged["completions/mean_length"][-1]})
    return learner.training(steps)


CLIPPED = {"beta": 0.3, "num_iterations": 3, "epsilon": 0.02, "epsilon_high": 0.04}
GRPO_CASES = {
    "default": ("llama", {}),
    "clipped": ("gemma2", CLIPPED | {"loss_type": "grpo", "scale_rewards": "batch"}),
    "plain kl": (
        "falcon",
        CLIPPED | {"use_bias_correction_kl": False, "loss_type": "dr_grpo", "scale_rewards": "none"},
    ),
    "masked": ("mistral", {"beta": 0.1, "mask_truncated_completions": True, "loss_type": "bnpo"}),
    "adapter": ("qwen3", CLIPPED),
    "gspo": ("llama", CLIPPED | {"importance_sampling_level": "sequence", "loss_type": "grpo"}),
}


@pytest.mark.parametrize("case", GRPO_CASES)
def test_grpo_trains_as_in_trl(job, case):
    family, options = GRPO_CASES[case]
    tokenizer = write_policy(job.model, family)
    adapter = write_adapter(job.folder / "adapter", job.model) if case == "adapter" else None
    run = job.train(**settings_of(job, "grpo", GRPO | options) | from_adapter(adapter))
    assert {line["truncated"] for line in completions(run)} == {True, False}
    assert (max(run.column("clip_ratio")) > 0) == ("epsilon" in options)
    assert_same_alignment(training_of(run, job.model, adapter), trl_grpo(job, run, tokenizer, GRPO | options, adapter))


def reference_ppo(job, run, tokenizer, settings, critic, minibatches=None, texts=(), scorer=None):
    ppo = Ppo(load_model(job.model, settings.get("lora_model_dir")), critic, settings, texts)
    steps = []
    for step in range(1, settings["max_steps"] + 1):
        lines = completions(run, step)
        scores = [scorer(line) if scorer else rule_reward(line["completion"]) for line in lines]
        assert [line["reward"] for line in lines] == pytest.approx(scores, abs=1e-5)
        penalties = [line["truncated"] * ppo.trl.get("missing_eos_penalty", 0) for line in lines]
        scores = [float(score - penalty) for score, penalty in zip(scores, penalties, strict=True)]
        whole = [range(len(lines))] * ppo.trl["num_ppo_epochs"]
        steps.append(ppo.step(samples_of(lines, tokenizer), scores, minibatches or whole))
    return ppo, steps


def new_critic(base):
    critic = load_scorer(base, is_new=True)
    torch.nn.init.zeros_(critic.score.weight)
    return critic


@each_kernel_form
def test_ppo_trains_both_models_as_plain_pytorch_does(job, fused):
    tokenizer = write_policy(job.model, "mistral")
    texts = [tokenizer(pair["prompt"] + pair["chosen"])["input_ids"] for pair in pairs(6)]
    mixed_in = {"ptx_datasets": job.dataset([{"input_ids": ids, "labels": ids} for ids in texts])}
    mixed_in |= {"ptx_coef": 0.25, "ptx_batch_size": 2, "missing_eos_penalty": 0.4}
    settings = settings_of(job, "ppo", PPO | mixed_in, fused_kernels=fused, save_steps=3)
    run = job.train(**settings)
    assert min(max(run.column(field)) for field in ("clip_ratio", "value_clip_ratio")) > 0
    ppo, steps = reference_ppo(job, run, tokenizer, settings, new_critic(job.model), texts=texts)
    assert_same_alignment(training_of(run, job.model), ppo.actor.training(steps))
    critic = trainable(load_scorer(run.output / "checkpoint-3/value"))
    assert_equal(
        {name: critic[name] - start for name, start in ppo.critic.before.items()}, ppo.critic.training([]).changes
    )


def test_ppo_goes_through_minibatches_that_part_the_rollout(job):
    tokenizer = write_policy(job.model)
    options = PPO | {"num_mini_batches": 2, "num_ppo_epochs": 1, "kl_estimator": "k3", "whiten_rewards": True}
    adam = {"optimizer": "adamw", "learning_rate": 3e-3, "weight_decay": 0.1, "adam_epsilon": 1e-4}
    adam |= {"adam_beta1": 0.8, "adam_beta2": 0.95, "max_steps": 1, "global_batch_size": 4}
    settings = settings_of(job, "ppo", options, **adam)
    run = job.train(**settings)
    outcomes = [
        reference_ppo(job, run, tokenizer, settings, new_critic(job.model), [part, sorted({0, 1, 2, 3} - {*part})])
        for part in itertools.combinations(range(4), 2)
    ]
    ppo, steps = min(outcomes, key=lambda outcome: abs(outcome[1][0]["loss"] - run.column("loss")[0]))
    assert_same_alignment(training_of(run, job.model), ppo.actor.training(steps))


def test_with_lora_all_four_models_share_one_base(job):
    tokenizer = write_policy(job.model)
    adapter = write_adapter(job.folder / "adapter", job.model)
    preferences = {"reward_model": True, "datasets": job.dataset(pairs(5))}
    reward = job.train(**THREE_STEPS | FRESH_LORA | preferences).output
    settings = settings_of(job, "ppo", PPO | {"rewards": [{"model": reward}]}) | from_adapter(adapter)
    base = sum(tensor.numel() for tensor in read_tensors(job.model).values())
    others = job.plan(**settings)["other_models"]
    assert [(model["name"], model["shared_parameters"]) for model in others] == [
        (f"{duty} model", base) for duty in ("reference", "reward", "value")
    ]

    judge = load_scorer(job.model, reward, is_new=True)
    judge.config.pad_token_id = END_OF_TEXT_ID

    def scorer(line):
        return judge(**tokenizer(line["prompt"] + line["completion"], return_tensors="pt")).logits.item()

    run = job.train(**settings)
    ppo, steps = reference_ppo(job, run, tokenizer, settings, copy.deepcopy(judge), scorer=scorer)
    assert_same_alignment(training_of(run, job.model, adapter), ppo.actor.training(steps))


def test_a_reward_model_reads_the_text_with_its_own_tokenizer(job, folders):
    write_policy(job.model)
    other = job.folder / "other"
    tokenizer = AutoTokenizer.from_pretrained(folders["bytes"])
    write_policy(other, "qwen3")
    model = load_model(other)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(other)
    scorer = write_scorer(job.folder / "scorer", other, tokenizer)
    chats = job.dataset([{"prompt": [{"role": "user", "content": row["prompt"]}]} for row in RECORDS])
    options = {"rewards": [{"model": scorer, "weight": 2}]}
    run = job.train(**settings_of(job, "grpo", GRPO | options, datasets=chats, max_steps=1))
    for line in completions(run):
        chat = [{"role": "user", "content": line["prompt"]}, {"role": "assistant", "content": line["completion"]}]
        score = load_scorer(scorer)(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item()
        assert (line["reward/model"], line["reward"]) == pytest.approx((score, 2 * score), abs=1e-5)

    assert "Set `trl.value_model`" in job.refusal(**settings_of(job, "ppo", PPO | options))
    job.train(**settings_of(job, "ppo", PPO | options | {"value_model": job.model}, max_steps=1))
    assert "is not a reward model" in job.refusal(**settings_of(job, "grpo", GRPO | {"rewards": [{"model": other}]}))


def test_tokens_are_drawn_as_transformers_would_draw_them(job):
    tokenizer = write_policy(job.model)
    options = {"num_generations": 4000, "max_completion_length": 1, "temperature": 0.5, "top_k": 9, "top_p": 0.8}
    run = job.train(
        **settings_of(job, "grpo", GRPO | options, global_batch_size=4000, micro_batch_size=500, max_steps=1)
    )
    scores = load_model(job.model)(**tokenizer(RECORDS[0]["prompt"], return_tensors="pt")).logits[:, -1]
    for warper in (TemperatureLogitsWarper(0.5), TopKLogitsWarper(9), TopPLogitsWarper(0.8)):
        scores = warper(None, scores)
    chances = {token: chance for token, chance in enumerate(scores.softmax(-1)[0].tolist()) if chance > 0}
    counts = Counter(line["completion_ids"][0] for line in completions(run))
    assert counts.keys() == chances.keys() and len(counts) > 1
    for token, chance in chances.items():
        assert abs(counts[token] - 4000 * chance) < 4 * math.sqrt(4000 * chance * (1 - chance))


LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 3, "long_factor": [2.0, 3.0, 4.0], "factor": 4.0}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gemma2", {}),
        ("gpt2", {}),
        ("mixtral", {}),
        ("phi3", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 16}),
    ],
)
def test_a_batch_continues_each_prompt_as_a_whole_pass_would(job, family, changes):
    tokenizer = write_policy(job.model, family, **changes)
    options = GRPO | {"top_k": 1, "num_generations": 2, "rollout_batch_size": 5}
    run = job.train(**settings_of(job, "grpo", options, global_batch_size=12, micro_batch_size=4, max_steps=1))
    model = load_model(job.model)
    for prompt, reply in samples_of(completions(run), tokenizer):
        likeliest = [
            model(torch.tensor([prompt + reply[:at]])).logits[0, -1].argmax().item() for at in range(len(reply))
        ]
        assert reply == likeliest
        assert not {END_OF_TEXT_ID, END_OF_TURN_ID} & {*reply[:-1]}


def test_a_completion_does_not_depend_on_its_batch(job):
    write_policy(job.model)
    settings = settings_of(job, "ppo", PPO | {"num_generations": 3})
    runs = [job.train(f"--trl.rollout-batch-size={size}", **settings) for size in (1, 4, 6)]
    assert len({line["completion"] for line in completions(runs[0], 1)}) > 4
    assert completions(runs[0]) == completions(runs[1]) == completions(runs[2])


def test_the_first_ratio_is_1_and_every_token_returns_the_score(job):
    write_policy(job.model)
    options = {"rewards": [{"regex": "^", "weight": 2}], "gamma": 1, "lam": 1, "beta": 0, "num_ppo_epochs": 1}
    run = job.train(**settings_of(job, "ppo", PPO | options | {"temperature": 0.5}, max_steps=1))
    assert_same_figures(run.metrics("loss"), [{"ratio": 1, "value": 0, "return": 2, "value_loss": 2}], 1e-6)


def test_an_evaluation_gives_the_reward_of_held_out_prompts(job):
    write_policy(job.model)
    settings = settings_of(job, "grpo", GRPO | {"log_completions": False}, test_datasets=job.dataset(prompts(11)))
    run = job.train(**settings, eval_on_start=True)
    first = run.metrics("eval_loss")[0]
    assert first["eval_loss"] == -first["eval_reward"] != 0
    assert job.evaluate(**settings) == pytest.approx({field: first[field] for field in first if field != "step"})
    assert [line["step"] for line in completions(run)] == [1] * 4 + [2] * 4 + [3] * 4


JUDGE = """
import json, sys, time
from pathlib import Path
for count, line in enumerate(sys.stdin):
    row = json.loads(line)
    if count == 10 and Path("fault").exists():
        exec(Path("fault").read_text())
    print("null" if len(row["completion"]) == 12 else len(row["completion"]) * row["worth"], flush=True)
"""
FAULTS = {"sys.exit(7)": "status 7", "time.sleep(60)": "`timeout`", "print('good', flush=True)": "good"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_reward_command_that_fails_stops_the_run_with_a_checkpoint(job, fault):
    write_policy(job.model)
    options = GRPO | {"rewards": [{"command": [sys.executable, "-c", JUDGE], "timeout": 4}]}
    records = job.dataset([row | {"worth": index} for index, row in enumerate(RECORDS, 1)])
    settings = settings_of(job, "grpo", options, datasets=records, auto_resume_from_checkpoints=True)
    whole = job.train(**settings)
    for line in completions(whole):
        assert line["reward"] == (None if len(line["completion"]) == 12 else len(line["completion"]) * line["line"])
    assert max(whole.column("unrewarded")) > 0

    (job.folder / "fault").write_text(fault)
    failed = job.train(code=1, **settings)
    assert FAULTS[fault] in failed.stderr and "The run is saved in" in failed.stderr
    assert failed.checkpoints() == [1]
    (job.folder / "fault").unlink()
    assert_identical_runs(job.train(**settings, output_dir=failed.output), whole)


@pytest.mark.parametrize("own", ["/own", ""])
def test_a_reward_command_has_the_users_library_path_and_not_the_wheels(job, own):
    write_policy(job.model)
    script = 'echo "${LD_LIBRARY_PATH-unset}" > path; while read line; do echo 1; done'
    settings = settings_of(job, "grpo", GRPO | {"rewards": [{"command": ["sh", "-c", script]}]}, max_steps=1)
    job.drover("train", job.config(**settings), env={"LD_LIBRARY_PATH": "/torch", "DROVER_OUTER_LIBRARY_PATH": own})
    assert (job.folder / "path").read_text() == f"{own or 'unset'}\n"


def test_what_a_rollout_cannot_do_is_refused_before_it_starts(job):
    write_policy(job.model, "gpt2")
    for options, words in [
        ({"rewards": [{"exact_match": "answer"}]}, "`answer`"),
        ({"rewards": [{"command": ["./absent"]}]}, "./absent"),
        ({"max_completion_length": 60}, "Lower `trl.max_completion_length`"),
    ]:
        assert words in job.refusal(**settings_of(job, "grpo", GRPO | options))
    assert "`context_parallel_size`" in job.refusal(**settings_of(job, "ppo", PPO), context_parallel_size=2)
    assert "(a" in job.run("plan", code=2, **settings_of(job, "grpo", GRPO | {"rewards": [{"regex": "(a"}]})).stderr


def test_a_reward_model_reads_no_more_than_was_planned(job):
    tokenizer = write_policy(job.model)
    scorer = write_scorer(job.folder / "scorer", job.model, tokenizer)
    long = {"datasets": job.dataset([{"prompt": "red blue " * 300}]), "excess_length_strategy": "truncate"}
    settings = settings_of(job, "grpo", GRPO | {"rewards": [{"model": scorer}]}, max_steps=1, sequence_len=20, **long)
    for line in completions(job.train(**settings)):
        ids = tokenizer(line["prompt"] + line["completion"] + tokenizer.eos_token, return_tensors="pt")["input_ids"]
        assert line["reward"] == pytest.approx(load_scorer(scorer)(ids[:, -(20 + 2 * 12) :]).logits.item(), abs=1e-5)

    (scorer / "chat_template.jinja").unlink()
    chats = job.dataset([{"prompt": [{"role": "user", "content": "a"}]}])
    assert "this reward model has no chat template" in job.refusal(**settings | {"datasets": chats, "sequence_len": 40})


def test_added_tokens_reach_the_value_model_and_leave_the_blocks_shared(job):
    write_policy(job.model)
    preferences = {"reward_model": True, "datasets": job.dataset(pairs(5))}
    reward = job.train(**THREE_STEPS | FRESH_LORA | preferences).output
    assert "is a reward model" in job.drover("generate", reward, "--prompt", "a", code=2).stderr
    settings = settings_of(job, "ppo", PPO | {"rewards": [{"model": reward}]}, tokens=["<think>"], save_steps=1)
    settings |= FRESH_LORA | {"lora_modules_to_save": ["embed_tokens", "lm_head"]}
    blocks = sum(tensor.numel() for name, tensor in read_tensors(job.model).items() if "embed" not in name)
    assert [model["shared_parameters"] for model in job.plan(**settings)["other_models"]] == [blocks] * 3
    whole = job.train(**settings)
    assert any(TOKENIZER_SIZE in line["completion_ids"] for line in completions(whole))
    assert_identical_runs(job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-1"), whole)


def test_an_evaluation_without_any_reward_is_never_the_best(job):
    write_policy(job.model)
    records = job.dataset([row | {"answer": None} for row in RECORDS])
    options = GRPO | {"rewards": [{"exact_match": "answer"}]}
    run = job.train(**settings_of(job, "grpo", options, datasets=records, test_datasets=records, max_steps=1))
    assert "completions is null" in run.stderr and run.column("eval_loss") == [None]
    job.train("--overwrite", output_dir=run.output, datasets=job.dataset(pairs(2)), rl="simpo")
    assert not (run.output / "completions.jsonl").exists()
