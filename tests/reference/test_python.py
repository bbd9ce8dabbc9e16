"""The `drover` package, in a process that has PyTorch loaded."""

import functools
import importlib
import json
import os
import signal
import sys
import time

import numpy
import pandas
import pytest
import yaml
from alignment import pairs, prompts, write_policy
from conftest import ROOT, wait_for
from datasets import Dataset, DatasetDict
from parity import Run, assert_identical_runs
from tiny_vision import picture, write_vision_model

ROWS = [{"prompt": pair["prompt"], "completion": pair["chosen"]} for pair in pairs(6)]
CONFIG = {
    "base_model": "model",
    "output_dir": "out",
    "bf16": False,
    "max_steps": 3,
    "learning_rate": 1e-2,
    "micro_batch_size": 2,
}
GRPO = CONFIG | {"rl": "grpo", "trl": {"num_generations": 2, "max_completion_length": 4}}


@pytest.fixture
def package(drover, tmp_path, monkeypatch):
    monkeypatch.setenv("DROVER_PROGRAM", str(drover.program))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.syspath_prepend(ROOT / "python")
    monkeypatch.chdir(tmp_path)
    write_policy(tmp_path / "model")
    return importlib.import_module("drover")


def test_the_whole_way_gives_what_the_commands_give(package, job, drover, tmp_path):
    seen = []
    scored = {"eval_metrics": [{"exact_match": True}], "eval_max_new_tokens": 4}
    run = package.train(
        CONFIG, train_dataset=ROWS, eval_dataset=ROWS, callbacks=[seen.append], seed=numpy.int64(3), **scored
    )
    files = {"datasets": job.dataset(ROWS), "test_datasets": job.dataset(ROWS), "seed": 3}
    (tmp_path / "run.yaml").write_text(json.dumps(CONFIG | files | scored, default=str))
    drover("train", "run.yaml", "--output-dir", "theirs")
    assert_identical_runs(Run(run.output_dir), Run(tmp_path / "theirs"))
    assert run.last_step == 3 and len(seen) == len(run.metrics) == 4
    assert all(line | event == line for line, event in zip(run.metrics, seen, strict=True))

    assert package.plan("run.yaml", max_steps=7, gpu="h100")["steps"] == 7
    assert package.evaluate(run) == json.loads(drover("evaluate", "theirs", "--json").stdout)
    alone = drover("generate", "theirs", "--prompt", "red", "--chat", "--max-new-tokens", 4).stdout[:-1]
    chat = [{"role": "user", "content": "red"}]
    texts = package.generate(run, ["red", chat, {"id": 1, "messages": chat}], chat=True, max_new_tokens=4)
    assert texts[:2] == [alone] * 2 and (texts[2]["id"], texts[2]["generated"]) == (1, alone)
    drover("export", "theirs", "theirs.gguf")
    assert package.export(run, "m.gguf", format="gguf").read_bytes() == (tmp_path / "theirs.gguf").read_bytes()
    assert "2 runs" in package.report([run, "theirs"]).read_text()


def test_a_dataset_and_a_data_frame_are_their_rows(package, tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": it["prompt"]}, {"role": "assistant", "content": "a"}]} for it in ROWS
    ]
    rows = [row | {"system": "to" if index == 0 else None} for index, row in enumerate(rows)]
    for data in (
        rows,
        Dataset.from_list(rows),
        Dataset.from_list(rows).to_pandas(),
        pandas.DataFrame(rows).convert_dtypes(),
    ):
        package.plan(CONFIG, datasets=[{"path": data, "type": "chat_template"}])
    (file,) = (tmp_path / "cache/drover/records").iterdir()
    assert [json.loads(line) for line in file.read_text().splitlines()] == rows


def test_images_in_memory_are_their_files(package, job):
    write_vision_model(job.folder / "seeing", "qwen3_vl")
    image, config = picture(20, 14), CONFIG | {"base_model": job.folder / "seeing", "max_steps": 1}
    image.save(file := job.folder / "a.png")
    rows = [{"prompt": "what", "completion": "it", "image": each} for each in (str(file), image, file.read_bytes())]
    runs = [
        package.train(config, train_dataset=data, output_dir=job.new_path("out"))
        for data in (rows[:1], rows[1:2], rows[2:], Dataset.from_list(rows[1:2]))
    ]
    assert len({run.metrics[0]["loss"] for run in runs}) == 1 and runs[0].metrics[0]["tokens"] > 25


def test_errors_have_the_message_and_the_exit_code(package):
    for keywords, code, words in [
        ({"train_dataset": ROWS, "lerning_rate": 1}, 2, "Did you mean `learning_rate`"),
        ({"train_dataset": [*ROWS[:2], {"prompt": "a"}]}, 2, "train_dataset, record 3: "),
        ({"train_dataset": [ROWS[0], {"prompt": object()}]}, 2, "`train_dataset[1]` cannot be written"),
        ({"train_dataset": DatasetDict(train=Dataset.from_list(ROWS))}, 2, "give one split"),
        ({"train_dataset": ROWS, "memory_limit": "1MiB"}, 3, "memory"),
    ]:
        with pytest.raises(package.Error) as raised:
            package.train(CONFIG, **keywords)
        assert raised.value.exit_code == code and words in str(raised.value)
    with pytest.raises(package.Error, match=r"^config: .*`nope`"):
        package.plan(CONFIG | {"nope": 1})


def test_closures_score_rollouts_on_two_ranks_and_a_callback_ends_the_run(package):
    sizes = []

    def constant(value, completions, **_):
        sizes.append(len(completions))
        return [value] * len(completions)

    functions = [
        functools.partial(constant, 1),
        functools.partial(constant, 2),
        lambda prompts, **_: [None] * len(prompts),
    ]
    options = {
        "train_dataset": prompts(8),
        "reward_funcs": functions,
        "trl": {"reward_weights": [1, 10, 1]},
        "nproc": 2,
    }
    run = package.train(GRPO, **options, callbacks=[lambda metrics: metrics["step"] == 2])
    assert run.last_step == 2 and sizes == [2, 2, 4, 4, 4, 4]
    assert [run.metrics[0][name] for name in ("reward", "reward/constant", "reward/constant_2")] == [21, 1, 2]
    assert package.evaluate(run)["eval_reward"] == 21


def test_a_reward_function_that_raises_gives_its_traceback_and_a_checkpoint(package, tmp_path):
    def fragile(prompts, trainer_state, **_):
        return [1 / (2 - trainer_state.global_step)] * len(prompts)

    with pytest.raises(package.Error, match=r"(?s)in fragile.*ZeroDivisionError.*out/checkpoint-2") as raised:
        package.train(GRPO, train_dataset=prompts(8), reward_funcs=fragile)
    assert raised.value.exit_code == 1 and Run(tmp_path / "out").checkpoints() == [2]


def test_an_exception_of_a_callback_comes_after_a_checkpoint(package, tmp_path):
    with pytest.raises(KeyError, match="no such metric"):
        package.train(CONFIG, train_dataset=ROWS, callbacks=[lambda metrics: metrics["no such metric"]])
    assert Run(tmp_path / "out").checkpoints() == [1]


@pytest.mark.parametrize(("sent", "nproc"), [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGKILL, 1)])
def test_a_signal_to_python_leaves_a_checkpoint(package, drover, tmp_path, sent, nproc):
    script = f"""
import drover
try:
    drover.train({CONFIG}, train_dataset={ROWS}, max_steps=10**6, nproc={nproc})
except KeyboardInterrupt as stop:
    print("spared:", stop)
"""
    drover.program = sys.executable
    process = drover.start("-c", script, start_new_session=True)
    wait_for(process, "Training 2/")
    os.killpg(process.pid, sent)
    output = process.communicate()[0]
    assert ("spared: Stopped by signal 2" in output and process.returncode == 0) == (sent == signal.SIGINT)
    while not Run(tmp_path / "out").checkpoints():
        time.sleep(0.05)
    assert yaml.safe_load((tmp_path / "out/drover.yaml").read_text())["max_steps"] == 10**6
