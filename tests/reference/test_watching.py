"""TensorBoard, Weights & Biases, the report and the profile."""

import json
import sys
from html.parser import HTMLParser

import pytest
import test_alignment_layouts as alignment_layouts
from layouts import flags
from parity import SAMPLES, TEN_ADAMW_STEPS, assert_identical_runs
from tiny_models import write_model

HOSTILE = '</pre></td><script>alert("&")</script><img src=x onerror=alert(1)>'


@pytest.fixture
def settings(job):
    write_model(job.model, "llama")
    return TEN_ADAMW_STEPS | {"test_datasets": job.dataset(SAMPLES[:4]), "eval_steps": 5, "save_steps": 4}


def scalars(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run.output / "runs")).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def assert_has_the_metrics(found, run):
    for tag, field in {"train/loss": "loss", "train/learning_rate": "learning_rate", "eval/loss": "eval_loss"}.items():
        assert found[tag] == [(line["step"], pytest.approx(line[field], rel=1e-6)) for line in run.metrics(field)]


def test_tensorboard_reads_each_step_once_after_a_resume(job, settings):
    run = job.train(**settings, use_tensorboard=True)
    assert_has_the_metrics(scalars(run), run)
    settings |= {"resume_from_checkpoint": run.output / "checkpoint-4", "learning_rate": 1e-4, "use_tensorboard": True}
    for output in (None, run.output):
        resumed = job.train(**settings, output_dir=output)
        assert len(scalars(resumed)["train/loss"]) == 10
        assert_has_the_metrics(scalars(resumed), resumed)


def wandb_records(file):
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    store = DataStore()
    store.open_for_scan(str(file))
    return [Record.FromString(data) for data in iter(store.scan_data, None)]


def wandb_history(records):
    rows = [record.history.item for record in records if record.HasField("history")]
    return [{item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]


def test_wandb_records_a_run_and_its_resume_offline(job, settings, monkeypatch):
    monkeypatch.setenv("DROVER_PYTHON", sys.executable)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    settings |= {"wandb_project": "sheep", "wandb_name": "$(first) run", "wandb_mode": "offline"}
    run = job.train(**settings)
    (first,) = run.output.glob("wandb/offline-run-*/*.wandb")
    records = wandb_records(first)
    (about,) = (record.run for record in records if record.HasField("run"))
    assert (about.project, about.display_name) == ("sheep", "$(first) run")
    assert [row["train/loss"] for row in wandb_history(records) if "train/loss" in row] == run.column("loss")

    job.train(**settings, output_dir=run.output, resume_from_checkpoint=run.output / "checkpoint-8")
    (second,) = set(run.output.glob("wandb/offline-run-*/*.wandb")) - {first}
    assert second.name == first.name
    assert [row["train/global_step"] for row in wandb_history(wandb_records(second))] == [9, 10, 10]


@pytest.mark.parametrize("fails", [False, True])
def test_wandb_learns_whether_the_run_failed(job, settings, monkeypatch, fails):
    monkeypatch.setenv("DROVER_PYTHON", sys.executable)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    settings |= {"wandb_project": "sheep", "wandb_mode": "offline", "loss_watchdog_threshold": 1e-9 if fails else None}
    (file,) = job.train(**settings, code=int(fails)).output.glob("wandb/offline-run-*/*.wandb")
    assert [record.exit.exit_code for record in wandb_records(file) if record.HasField("exit")] == [int(fails)]


@pytest.mark.parametrize("python", ["/no/such/python", "false"])
def test_a_failure_of_wandb_does_not_stop_training(job, settings, monkeypatch, python):
    monkeypatch.setenv("DROVER_PYTHON", python)
    run = job.train(**settings, wandb_project="sheep", wandb_mode="offline")
    assert "Weights & Biases" in run.stderr and len(run.column("loss")) == 10


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data + "\n"


def test_a_run_leaves_its_report(job, settings):
    run = job.train(**settings)
    page = Page(run.output / "report.html")
    for words in (
        "Loss",
        "Evaluation loss",
        "Learning rate",
        "Gradient norm",
        "Tokens per second",
        "the plan",
        "Samples kept",
    ):
        assert words in page.text
    assert f"{run.column('loss')[-1]:.4f}" in page.text and "stroke-dasharray" in page.attributes


def test_runs_stand_side_by_side_and_text_stays_text(job, drover):
    rollouts = job.train(**alignment_layouts.settings_for(job, "grpo"), output_dir=job.folder / "<b>one")
    with (rollouts.output / "completions.jsonl").open("a") as file:
        print(json.dumps({"step": 4, "prompt": HOSTILE, "completion": HOSTILE, "reward": None}), file=file)
    (job.folder / "bare").mkdir()
    lines = [json.dumps({"step": step, "loss": 1 / step, "grad_norm": None}) for step in range(1, 5000)]
    (job.folder / "bare/metrics.jsonl").write_text("\n".join(lines) + '\n{"step": 5000, "lo')
    drover("report", "<b>one", "bare")
    page = Page(job.folder / "report.html")
    assert page.text.count(HOSTILE) == 2 and "<b>one" in page.text and "Reward" in page.text and "4,999" in page.text
    assert not {"script", "img", "link", "a"} & set(page.tags) and not {"src", "href", "onerror"} & page.attributes
    assert (job.folder / "report.html").stat().st_size < 60_000


def test_a_report_names_what_it_cannot_read(drover, tmp_path):
    assert "holds no metrics.jsonl" in drover("report", ".", code=2).stderr
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n[]\n{"step": 2}\n')
    assert "metrics.jsonl:2" in drover("report", ".", code=2).stderr


def test_a_profile_accounts_for_its_step_on_each_rank(job, settings):
    settings |= {"offload_optimizer": True, "gradient_checkpointing": True, "threads": 1}
    run = job.train(*flags("shard2"), **settings, profile_step=3)
    assert_identical_runs(run, job.train(*flags("shard2"), **settings))
    for rank in range(2):
        events = json.loads((run.output / f"profile/step-3-rank-{rank}.json").read_text())["traceEvents"]
        spans = [event for event in events if event["ph"] == "X"]
        assert {event["pid"] for event in spans} == {rank}
        names = [event["name"] for event in spans]
        assert {"forward", "recompute", "backward", "update", "other ranks", "offloaded tensors", "data"} <= set(names)
        assert names.count("attention_forward") == 4 and names.count("attention_backward") == 2
        assert all(event["args"]["peak_tensor_bytes"] > 0 for event in spans if event["cat"] == "phase")
        table = (run.output / f"profile/step-3-rank-{rank}.txt").read_text().split("Phase")[0]
        assert sum(float(word[:-1]) for word in table.split() if word.endswith("%")) == pytest.approx(100, abs=1)
    assert "past the run's 10 steps" in job.refusal(**settings, profile_step=11)
