"""`trl.reward_funcs`, as they are written for TRL."""

import json
import sys
import textwrap

import pytest
from alignment import completions, prompts, write_policy
from parity import Run
from tiny_models import load_model

ROLLOUT = {"num_generations": 3, "max_completion_length": 5, "log_completions": True}
RECORDING = """
    import json
    def record(trainer_state, log_extra, log_metric, **arguments):
        with open("calls.jsonl", "a") as file:
            print(json.dumps(arguments | {"step": trainer_state.global_step}), file=file)
        return [len(ids) for ids in arguments["completion_ids"]]
"""


@pytest.fixture
def grpo(job, tmp_path, monkeypatch):
    """The settings of a run whose functions are in `source`."""
    monkeypatch.setenv("DROVER_PYTHON", sys.executable)

    def settings(source, *names, rows=None, **trl):
        (tmp_path / "marks.py").write_text(textwrap.dedent(source))
        options = ROLLOUT | {"reward_funcs": [f"marks.{name}" for name in names]} | trl
        return {
            "rl": "grpo",
            "trl": options,
            "datasets": job.dataset(rows or prompts(4)),
            "global_batch_size": 6,
            "micro_batch_size": 3,
        }

    settings.tokenizer = write_policy(job.model)
    return settings


def calls(folder):
    return [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("is_chat", [False, True])
def test_a_function_gets_what_trl_gives_it(job, grpo, tmp_path, monkeypatch, is_chat):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    def prompt(text):
        return [{"role": "user", "content": text}] if is_chat else text

    rows = [
        {"prompt": prompt("red"), "answer": 7, "tags": ["a"]},
        {"prompt": prompt("blue to"), "answer": 8, "tags": []},
    ]
    job.train(**grpo(RECORDING, "record", rows=rows, top_k=1))
    trial, ours = calls(tmp_path)
    assert trial.keys() == ours.keys() and trial["prompts"] == [prompt("red")] * 3

    monkeypatch.chdir(tmp_path)
    defined = {}
    exec(textwrap.dedent(RECORDING), defined)
    grpo.tokenizer.pad_token = grpo.tokenizer.eos_token
    options = {
        "num_generations": 3,
        "max_completion_length": 5,
        "top_k": 1,
        "per_device_train_batch_size": 6,
        "max_steps": 1,
    }
    options |= {"shuffle_dataset": False, "use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    GRPOTrainer(
        load_model(job.model),
        defined["record"],
        GRPOConfig("trl", **options),
        Dataset.from_list(rows),
        processing_class=grpo.tokenizer,
    ).train()
    assert ours == calls(tmp_path)[-1]


def test_none_weights_printing_logging_and_async_on_two_ranks(job, grpo):
    source = """
        import os, subprocess, sys
        import numpy
        def place(completions, log_metric, log_extra, **_):
            print("from print"); os.write(1, b"from the descriptor\\n"); subprocess.run(["echo", "from a child"])
            assert sys.stdin.read() == ""
            log_metric("count", len(completions))
            log_extra("shout", [text.upper() for text in completions])
            return numpy.arange(len(completions), dtype="float32")
        async def odd(completions, **_):
            return [True if index % 2 else None for index in range(len(completions))]
    """
    run = job.train("--nproc", 2, **grpo(source, "place", "odd", reward_weights=[0.5, 10]))
    lines = completions(run)
    assert [line["reward"] for line in lines] == [0, 10.5, 1, 11.5, 2, 12.5]
    assert all(line["shout"] == line["completion"].upper() for line in lines)
    assert [run.column(name) for name in ("reward/place", "reward/odd", "logged/count")] == [[2.5], [1], [6]]
    assert all(f"from {where}" in run.stderr for where in ("print", "the descriptor", "a child"))


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ("1 / 0", 'marks.py", line 4, in late'),
        ("os._exit(7)", "exited with the status 7"),
        ("time.sleep(60)", "did not answer within"),
    ],
)
def test_a_failure_gives_its_cause_and_a_checkpoint_that_resumes(job, grpo, tmp_path, failure, words):
    source = """
        import os, time
        def late(prompts, trainer_state, **_):
            if trainer_state.global_step == 1: {}
            return [1] * len(prompts)
    """
    more = {"max_steps": 2, "output_dir": tmp_path / "out"}
    rewards = [{"function": "marks.late", "timeout": 0.4 if "sleep" in failure else 60}]
    run = job.train(**grpo(source.format(failure), rewards=rewards), **more, code=1)
    assert words in run.stderr and run.checkpoints() == [1]
    job.train("--auto-resume-from-checkpoints", **grpo(source.format("pass"), rewards=rewards), **more)
    assert Run(tmp_path / "out").column("reward/late") == [1, 1]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def score(completions, **_): return completions[0]['content']", "TypeError: string indices"),
        ("def score(completions): return []", "let it take **kwargs"),
        ("def score(**_): return 1.0", "returned 1.0. Return a list"),
        ("def score(**_): return [1.0]", "returned 1 scores for 3 completions"),
        ("def score(**_): return [float('inf')] * 3", "infinite"),
        ("def scores(**_): pass", "which has: scores"),
        ("import no_such_package", "No module named 'no_such_package'"),
        ("def score(:", "SyntaxError"),
    ],
)
def test_a_function_is_tried_before_the_weights_load(job, grpo, source, words):
    message = job.refusal(**grpo(source, "score"))
    assert words in message and "`marks.score` (" in message and "Model:" not in message


def test_a_module_beside_the_config_is_found_from_the_run_too(job, drover, grpo, tmp_path):
    settings = grpo("def one(prompts, **_): return [1] * len(prompts)", "one")
    (tmp_path / "configs").mkdir()
    config = job.config(**settings, output_dir="out").rename(tmp_path / "configs/run.yaml").relative_to(tmp_path)
    assert "Put absent.py in" in drover("train", config, "--trl.reward_funcs=[absent.one]", code=2).stderr
    (tmp_path / "marks.py").rename(tmp_path / "configs/marks.py")
    drover("train", config)
    assert json.loads(drover("evaluate", "out", "--json").stdout)["eval_reward/one"] == 1
