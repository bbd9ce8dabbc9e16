"""`train --sweep`, and the report that compares runs."""

import json
import re
import signal

import pytest
import yaml
from alignment import pairs, write_policy
from conftest import wait_for
from parity import Run, assert_identical_runs
from tiny_models import write_model

SWEEP = """\
learning_rate: [1e-3, 0.01]
_:
  - {weight_decay: 0.1, unfrozen_parameters: ["model.layers.0.*", "lm_head.*"]}
  - {weight_decay: 0, lr_scheduler: linear}
"""


@pytest.fixture
def sweep(job, tmp_path):
    write_model(job.model, "llama")

    def words(text, **settings):
        (tmp_path / "sweep.yaml").write_text(text)
        return ["train", job.config(**{"output_dir": "out", "max_steps": 2} | settings), "--sweep", "sweep.yaml"]

    return words


def table(page, name):
    rows = re.search(f'<table id="{name}">(.*?)</table>', page, re.S)[1].split("</tr>")[:-1]
    return [
        [re.sub("<small>.*|<[^>]*>|&#9632; ?", "", cell).strip() for cell in re.findall("<t[hd][ >].*?</t[hd]>", row)]
        for row in rows
    ]


def test_each_combination_is_the_run_that_it_would_be_alone(job, drover, sweep, tmp_path):
    outcome = json.loads(drover(*sweep(SWEEP), "--json").stdout)
    assert [run["output_dir"] for run in outcome["runs"]] == [f"out/sweep000{number}" for number in range(1, 5)]
    third = yaml.safe_load(SWEEP)["_"][0] | {"learning_rate": 0.01, "max_steps": 2}
    assert_identical_runs(Run(tmp_path / "out/sweep0003"), job.train(**third))
    page = (tmp_path / "out/sweep.html").read_text()
    differing = {row[0]: row[1:] for row in table(page, "settings")[1:]}
    assert differing.keys() == {
        "learning_rate",
        "weight_decay",
        "unfrozen_parameters",
        "lr_scheduler",
        "learning_rate_end",
    }
    assert differing["lr_scheduler"] == ["constant", "linear"] * 2
    losses = [f"{run['loss']:.4f}" for run in outcome["runs"]]
    assert [row[1] for row in table(page, "results")] == ["Loss", *losses] and f"<b>{min(losses)}</b>" in page


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed: [1]\nlearning_rate: [1e-3, fast]", "sweep.yaml:2: "),
        ("lerning_rate: [1]", "sweep.yaml:1: "),
        ("learning_rate: 1e-3", "is not a list"),
        ("seed: [1]\n_: [{seed: 2}]", "also under `_`"),
        ("output_dir: [a, b]", "by the sweep itself"),
        ("", "no keys"),
    ],
)
def test_a_bad_sweep_starts_no_run(drover, sweep, tmp_path, text, words):
    assert words in drover(*sweep(text), code=2).stderr and not (tmp_path / "out").exists()


def test_a_failed_run_does_not_stop_the_others(drover, sweep, tmp_path):
    result = drover(*sweep("base_model: [./missing, model]"), "--nproc", 2, code=2)
    assert "out/sweep0001: failed with the exit code 2" in result.stderr
    assert Run(tmp_path / "out/sweep0002").column("step") == [1, 2] and "2 ranks" in result.stderr


def test_an_interrupted_sweep_goes_on_where_it_stopped(drover, sweep, tmp_path):
    words = sweep("max_steps: [1, 300, 2]")
    process = drover.start(*words)
    wait_for(process, "Training 2/300")
    process.send_signal(signal.SIGINT)
    assert "The sweep is stopped" in process.communicate()[1] and process.returncode == 130
    assert Run(tmp_path / "out/sweep0002").checkpoints() and not (tmp_path / "out/sweep0003").exists()
    assert "--overwrite" in drover(*words, code=2).stderr
    log = drover(*words, "--auto-resume-from-checkpoints").stderr
    assert "sweep0001 already holds its result" in log and "Resuming from out/sweep0002" in log
    assert Run(tmp_path / "out/sweep0002").column("step") == list(range(1, 301))


def test_an_edited_sweep_does_not_resume_other_settings(drover, sweep, tmp_path):
    drover(*sweep("learning_rate: [1e-4, 1e-2]", save_steps=2))
    recorded = (tmp_path / "out/sweep0001/drover.yaml").read_text()
    resume = "--auto-resume-from-checkpoints"
    message = drover(*sweep("learning_rate: [1e-5, 1e-4]", save_steps=2), resume, code=2).stderr
    assert "sweep.yaml:1: out/sweep0001 was trained with another `learning_rate`" in message
    assert (tmp_path / "out/sweep0001/drover.yaml").read_text() == recorded
    log = drover(*sweep("learning_rate: [1e-4, 1e-2, 1]", save_steps=2), resume).stderr
    assert log.count("already holds its result") == 2 and Run(tmp_path / "out/sweep0003").column("step") == [1, 2]


def test_a_report_leads_with_each_objectives_own_figure(job, drover, tmp_path):
    write_policy(job.model)
    data = job.dataset(pairs(6))
    preferences = job.train(rl="dpo", datasets=data, test_datasets=data)
    rewards = [{"regex": "<b>|a", "name": "<i>"}]
    rollouts = job.train(
        rl="grpo", datasets=data, trl={"rewards": rewards, "num_generations": 2, "max_completion_length": 2}
    )
    drover("report", preferences.output, rollouts.output)
    page = (tmp_path / "report.html").read_text()
    assert table(page, "results")[0][:3] == ["Run", "Evaluation accuracy", "Reward"]
    assert "<i>" not in page and "<b>|" not in page
