"""GRPO with tools and environments against TRL, on the turns that Drover sampled."""

import importlib
import sys
from pathlib import Path

import pytest
import scripted_tools
import torch
import trl
from alignment import THREE_STEPS, Learner, assert_same_alignment, completions, training_of
from conftest import ROOT
from datasets import Dataset
from layouts import flags
from parity import Run, assert_identical_runs
from tiny_models import load_model, tiny_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

CALLS = [("add", '{"a": 1, "b": 2}'), ("add", '{"a": -1, "b": 2}'), ("wait", "{}"), ("absent", "{}")]
PIECES = [f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>' for name, arguments in CALLS]
SHORTCUTS = ["<|im_start|>user", "<|im_start|>assistant", "<tool_response>", "</tool_response>", "{'error': '"]
RECORDS = [{"prompt": [{"role": "user", "content": f"Go {start}"}], "start": start} for start in range(6)]
ROLLOUTS = {"num_generations": 4, "max_completion_length": 120, "beta": 0.1}
TOOLS = {"tools": ["scripted_tools.add", "scripted_tools.wait"], "reward_funcs": ["scripted_tools.length"]}
ENVIRONMENT = {"tools": ["scripted_tools.add"], "environment_factory": "scripted_tools.Counter"}
ENVIRONMENT |= {"reward_funcs": ["scripted_tools.counted", "scripted_tools.length"], "max_tool_calling_iterations": 1}


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("DROVER_PYTHON", sys.executable)


def write_caller(folder, family="llama", **changes):
    """A model that only ever writes whole calls, two letters and its stop token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    engine = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    engine.pre_tokenizer, engine.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = (Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=engine, eos_token="<|im_end|>", chat_template=template)
    tokenizer.add_tokens([*PIECES, *SHORTCUTS])
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 2048, "tie_word_embeddings": False}
    model = tiny_model(family, eos_token_id=tokenizer.eos_token_id, **sizes | changes)
    written = tokenizer.convert_tokens_to_ids([*PIECES, "x", "y", tokenizer.eos_token])
    with torch.no_grad():
        # One large feature, which only the head reads, stands in for a bias.
        for matrix in (tensor for tensor in model.parameters() if tensor.ndim == 2):
            matrix[:, 0] = 0
        model.get_input_embeddings().weight[:, 0] = 5
        model.lm_head.weight[:, 0] = -9
        model.lm_head.weight[written] *= 2
        model.lm_head.weight[written, 0] = torch.tensor([0.0] * 6 + [0.3])
    model.save_pretrained(folder)


def settings_of(job, options, **changes):
    options = ROLLOUTS | options | {"log_completions": True, "tool_folder": Path(__file__).parent}
    options["rewards"] = [{"function": path, "folder": options["tool_folder"]} for path in options.pop("reward_funcs")]
    batches = {"global_batch_size": 8, "micro_batch_size": 3, "sequence_len": 1200, "learning_rate": 0.02}
    return THREE_STEPS | batches | {"rl": "grpo", "trl": options, "datasets": job.dataset(RECORDS)} | changes


def turns_of(line):
    """Each of the model's turns, by where it starts in the completion."""
    turns, start = {}, 0
    for at, token in enumerate(line["completion_ids"]):
        if at in line["tool_token_indices"]:
            start = at + 1
        else:
            turns.setdefault(start, []).append(token)
    return turns


def trl_training(job, run, options, recipe):
    def wait() -> str:
        """Waits."""
        return "ok"

    def found(path):
        """TRL moves an `async` tool's result behind the others, out of the calls' order, so it gets a plain twin."""
        return wait if path.endswith(".wait") else getattr(scripted_tools, path.split(".")[1])

    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "per_device_train_batch_size": 8}
    plain["max_tool_calling_iterations"] = options.get("max_tool_calling_iterations")
    trainer = trl.GRPOTrainer(
        load_model(job.model),
        [found(path) for path in options["reward_funcs"]],
        trl.GRPOConfig(str(job.new_path("trl")), **plain, **ROLLOUTS),
        Dataset.from_list(RECORDS),
        processing_class=AutoTokenizer.from_pretrained(job.model),
        tools=[found(path) for path in options["tools"]],
        environment_factory=scripted_tools.Counter if "environment_factory" in options else None,
    )
    trainer.current_gradient_accumulation_steps = 1
    lines, starts = [], []

    def replay(inputs, *_, **__):
        """TRL's own tokens for the results must lead to one of Drover's turns."""
        starts[:] = starts or inputs
        remaining = zip(starts, lines, strict=True)
        replies = [
            next(
                turns_of(line).get(len(ids) - len(start), [])
                for start, line in remaining
                if (start + line["completion_ids"])[: len(ids)] == ids
            )
            for ids in inputs
        ]
        return replies, None, None

    trainer._generate_single_turn = replay
    learner, steps = Learner(trainer.model.train(), recipe), []
    for step in range(1, recipe["max_steps"] + 1):
        lines[:], starts[:] = completions(run, step), []
        batch = trainer._generate_and_score_completions([RECORDS[line["line"] - 1] for line in lines])
        for line, ids, kept, own in zip(
            lines, batch["completion_ids"], batch["completion_mask"].bool(), batch["tool_mask"], strict=True
        ):
            assert ids[kept].tolist() == line["completion_ids"]
            assert (own[kept] == 0).nonzero().flatten().tolist() == line["tool_token_indices"]
        update = learner.update(trainer.compute_loss(trainer.model, batch))
        names = {"reward": "reward", "entropy": "entropy", "completion_length": "completions/mean_length"}
        names |= {"tool_calls": "tools/call_frequency", "tool_failures": "tools/failure_frequency"}
        steps.append(update | {ours: trainer._metrics["train"][theirs][-1] for ours, theirs in names.items()})
    return learner.training(steps)


@pytest.mark.parametrize("options", [TOOLS, ENVIRONMENT], ids=["tools", "environment"])
def test_ids_masks_and_updates_equal_trls_on_every_layout(job, options):
    write_caller(job.model)
    settings = settings_of(job, options, max_steps=2)
    run = job.train(**settings)
    lengths = {len(turns_of(line)) for line in completions(run)}
    assert {1, 2} <= lengths and (max(lengths) > 2) == (options is TOOLS) and max(run.column("tool_failures")) > 0
    assert (max(run.column("tool_results_dropped")) > 0) == ("does not fit" in run.stderr)
    expected = trl_training(job, run, options, settings)
    layout = "pipeline2 tensor2" if options is TOOLS else "shard2"
    for each in (run, job.train(*flags(layout), "--trl.rollout-batch-size=3", **settings)):
        assert [line["messages"] for line in completions(each)] == [line["messages"] for line in completions(run)]
        assert_same_alignment(training_of(each, job.model), expected)


def test_a_layer_with_a_state_reads_the_results_too(job):
    """The entropies come from the cache, and TRL's from a whole pass."""
    write_caller(job.model, "lfm2")
    settings = settings_of(job, TOOLS, max_steps=1)
    run = job.train(**settings)
    assert any(line["tool_token_indices"] for line in completions(run))
    assert_same_alignment(training_of(run, job.model), trl_training(job, run, TOOLS, settings))


def test_a_tool_that_hangs_or_crashes_stops_the_run_with_a_checkpoint(job):
    write_caller(job.model)
    settings = settings_of(job, TOOLS | {"tool_timeout": 3}, auto_resume_from_checkpoints=True, max_steps=2)
    whole, output = job.train(**settings), job.train(**settings | {"max_steps": 1}).output
    for fault, words in {"hang": "raise `trl.tool_timeout`", "crash": "status 7"}.items():
        (job.folder / "fault").write_text(fault)
        failed = job.train(code=1, **settings, output_dir=output)
        assert '"add"' in failed.stderr and words in failed.stderr and failed.checkpoints() == [1]
    (job.folder / "fault").unlink()
    assert_identical_runs(job.train(**settings, output_dir=output), whole)


def test_what_tools_cannot_do_is_refused_before_the_weights_load(job):
    write_caller(job.model)
    settings = settings_of(job, TOOLS)
    for changes, words in [
        ({"trl": settings["trl"] | {"tools": ["scripted_tools.length"]}}, "docstring"),
        ({"trl": settings["trl"] | {"environment_factory": "scripted_tools.Counter"}}, "has the name `wait`"),
        ({"sequence_len": 300}, "Raise `sequence_len`"),
        ({"chat_template": "chatml"}, "does not write tool calls"),
    ]:
        message = job.refusal(**settings | changes)
        assert words in message and "Model:" not in message


def test_the_package_takes_plain_functions_on_several_ranks(job, monkeypatch):
    monkeypatch.setenv("DROVER_PROGRAM", str(job.drover.program))
    monkeypatch.setenv("XDG_CACHE_HOME", str(job.folder / "cache"))
    monkeypatch.syspath_prepend(ROOT / "python")
    write_caller(job.model)
    seen = []

    def add(a: int, b: int) -> int:
        """Adds.

        Args:
            a: One.
            b: Two.
        """
        seen.append(a)
        return a + b

    settings = settings_of(job, {"reward_funcs": []}, max_steps=1, test_datasets=job.dataset(RECORDS[:2]))
    run = importlib.import_module("drover").train(
        job.config(**settings, output_dir=job.folder / "out", eval_metrics=[{"regex": "x"}]),
        tools=[add],
        environment_factory=scripted_tools.Counter,
        nproc=2,
    )
    results = [it for line in completions(Run(run.output_dir)) for it in line["messages"] if it.get("name") == "add"]
    assert len(seen) >= len(results) > 0 and {it["content"] for it in results} <= {"3", "1"}
    assert run.metrics[0]["reward/Counter"] == run.metrics[0]["reward"] and "eval_score/regex" in run.metrics[-1]
