"""`generate --input` and `eval_metrics`."""

import json
import os
import pty
import re
import select
import subprocess

import pytest
import torch
from alignment import WORDS, completions, pairs, write_policy, write_scorer
from conftest import ROOT
from layouts import flags
from parity import FRESH_LORA
from tiny_models import END_OF_TEXT_ID, END_OF_TURN_ID, load_model

NEW_TOKENS = 6
STOPS = [END_OF_TEXT_ID, END_OF_TURN_ID]
TEXTS = [pair["prompt"] + pair["chosen"] for pair in pairs(9)]
LAYOUTS = ["replicate2", "shard2", "tensor2 sequence1", "pipeline2", "context2"]


def turn(role, content):
    return {"role": role, "content": content}


@pytest.fixture
def greedy(job):
    """transformers' answer to a text or a conversation, as the fields of a line."""
    tokenizer = write_policy(job.model)

    def answer(prompt, folder=job.model):
        text = (
            prompt
            if isinstance(prompt, str)
            else tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
        )
        ids = torch.tensor([tokenizer(text)["input_ids"]])
        options = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "eos_token_id": STOPS, "pad_token_id": 0}
        new = (
            load_model(folder).generate(ids, attention_mask=torch.ones_like(ids), **options)[0, ids.shape[1] :].tolist()
        )
        stops = new[-1] in STOPS
        return {
            "generated": tokenizer.decode(new[: -1 if stops else None]),
            "finish_reason": "stop" if stops else "length",
        }

    answer.tokenizer = tokenizer
    return answer


def answers(job, records, *more, model=None):
    (entry,) = job.dataset(records)
    result = job.drover(
        "generate", model or job.model, "--input", entry["path"], "--max-new-tokens", NEW_TOKENS, "--bf16=false", *more
    )
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("layout", ["", *LAYOUTS])
def test_each_record_gets_the_answer_that_it_gets_alone(job, greedy, layout):
    records = [{"id": index, "prompt": text} for index, text in enumerate(TEXTS)]
    assert answers(job, records, *flags(layout)) == [record | greedy(record["prompt"]) for record in records]


def test_sampling_does_not_depend_on_the_other_records_or_the_ranks(job, greedy):
    sampling = ["--temperature", 1.5, "--top-k", 20, "--top-p", 0.95, "--min-p", 0.05, "--seed", 3]
    records = [{"prompt": text} for text in TEXTS] * 40  # Several rounds.
    together = answers(job, records, *sampling)
    assert together == together[:9] * 40 and answers(job, records[::-1], *sampling, "--nproc", 2) == together[::-1]
    alone = job.drover(
        "generate", job.model, "--prompt", TEXTS[4], "--max-new-tokens", NEW_TOKENS, "--bf16=false", *sampling
    )
    assert alone.stdout == together[4]["generated"] + "\n"
    assert together[:9] != answers(job, records[:9], *sampling[:-1], 4)
    assert answers(job, records[:9], "--temperature", 5, "--min-p", 1) == answers(job, records[:9])


def test_broken_bytes_are_the_same_text_in_a_file_and_as_they_come(job, drover):
    model, sampling = ROOT / "examples/tiny-model", ["--reinit-weights", "--temperature", 1]
    for line in answers(job, [{"prompt": text} for text in TEXTS[:3]], *sampling, model=model):
        words = ["--prompt", line["prompt"], "--max-new-tokens", NEW_TOKENS, "--bf16=false", *sampling]
        assert drover("generate", model, *words).stdout == line["generated"] + "\n"


def test_conversations_lose_their_answer_and_get_the_system_message(job, greedy):
    asked, own, given = turn("user", "red"), turn("system", "be blue"), turn("system", "be brief")
    records = [{"messages": [asked, turn("assistant", "a")]}, {"messages": [own, asked]}, {"prompt": "red"}]
    expected = [greedy([given, asked]), greedy([own, asked]), greedy([given, asked])]
    assert answers(job, records, "--system", "be brief") == [a | b for a, b in zip(records, expected, strict=True)]
    assert answers(job, [{"task": "red"}], "--chat", "--field-prompt", "task") == [{"task": "red"} | greedy([asked])]


def test_a_run_writes_prompts_as_its_dataset_did(job, greedy):
    form = {"field_instruction": "ask", "field_output": "say", "format": "to {instruction} is"}
    run = job.train(datasets=job.dataset([{"ask": "red", "say": " blue"}] * 6, type=form))
    assert answers(job, [{"ask": "seven"}], model=run.output) == [{"ask": "seven"} | greedy("to seven is")]
    chat = [turn("user", "red")]
    assert answers(job, [{"messages": chat}], model=run.output) == [{"messages": chat} | greedy(chat)]


@pytest.mark.parametrize("bad", ["{oops", '{"other": 1}', '{"prompt": ""}'])
def test_a_bad_record_is_named_and_the_answers_before_it_stay(job, drover, greedy, tmp_path, bad):
    (tmp_path / "in.jsonl").write_text(f'{{"prompt": "red"}}\n\n{bad}\n{{"prompt": "to"}}\n')
    words = ["generate", job.model, "--input", "in.jsonl", "--max-new-tokens", NEW_TOKENS, "--bf16=false", "--output"]
    assert "error: in.jsonl:3:" in drover(*words, "new/out.jsonl", code=2).stderr
    assert json.loads((tmp_path / "new/out.jsonl").read_text()) == {"prompt": "red"} | greedy("red")
    assert "--overwrite" in drover(*words, "new/out.jsonl", code=2).stderr
    assert "is the input" in drover(*words, "in.jsonl", "--overwrite", code=2).stderr


def test_a_piped_chat_is_one_conversation_and_says_so(job, drover, greedy):
    result = drover(
        "generate", job.model, "--chat", "--max-new-tokens", NEW_TOKENS, "--bf16=false", stdin="red\nblue\n"
    )
    first = greedy([turn("user", "red")])["generated"]
    second = greedy([turn("user", "red"), turn("assistant", first), turn("user", "blue")])["generated"]
    assert result.stdout == f"{first}\n{second}\n" and "--input" in result.stderr


def test_a_terminal_has_editing_keys_a_history_and_reset(job, drover, greedy):
    ours, theirs = pty.openpty()
    words = [drover.program, "generate", job.model, "--chat", f"--max-new-tokens={NEW_TOKENS}", "--bf16=false"]
    with subprocess.Popen(
        words, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, text=True, env=os.environ | {"TERM": "xterm"}
    ) as process:
        for keys in ("rd\x1b[De\r", "/reset\r", "\x1b[A\x1b[A\r", "\x04"):
            shown = b""
            while not shown.endswith(b"> "):
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 4096)
            os.write(ours, keys.encode())
        assert process.communicate()[0] == 2 * (greedy([turn("user", "red")])["generated"] + "\n")
    assert process.returncode == 0


def half_right(greedy, prompts):
    """Every other answer is the model's own."""
    return [greedy(prompt)["generated"] if index % 2 == 0 else "seven" for index, prompt in enumerate(prompts)]


METRICS = [{"name": "exact", "exact_match": True}, {"regex": "^[a-m]"}]
SCORED = {"eval_metrics": METRICS, "eval_max_new_tokens": NEW_TOKENS, "sequence_len": 64}


@pytest.mark.parametrize("layout", ["", *LAYOUTS])
def test_scores_are_those_of_greedy_answers(job, greedy, layout):
    chats = [[turn("user", text)] for text in TEXTS[:6]]
    expected = half_right(greedy, chats)
    data = job.dataset([{"messages": [*chat, turn("assistant", it)]} for chat, it in zip(chats, expected, strict=True)])
    run = job.train(
        *flags(layout), **SCORED, datasets=data, test_datasets=data, sample_packing=True, micro_batch_size=1
    )
    written = [greedy(chat)["generated"] for chat in chats]
    assert [(it["line"], it["completion"], it["expected"]) for it in completions(run)] == list(
        zip(range(1, 7), written, expected, strict=True)
    )
    assert run.column("eval_score/exact") == [0.5]
    assert run.column("eval_score/regex") == [pytest.approx(sum(bool(re.match("[a-m]", it)) for it in written) / 6)]
    page = (run.output / "report.html").read_text()
    assert page.index("Score: exact") < page.index("Evaluation loss") and "<th>Expected</th>" in page


@pytest.mark.parametrize("kind", ["prompts and answers", "pairs", "rollouts"])
def test_each_kind_of_data_has_its_answers(job, greedy, kind):
    rows = [{"prompt": text, "right": it} for text, it in zip(TEXTS[:4], half_right(greedy, TEXTS[:4]), strict=True)]
    settings = {
        "prompts and answers": {"datasets": job.dataset(rows, field_completion="right")},
        "pairs": {
            "rl": "dpo",
            "datasets": job.dataset([it | {"rejected": " to"} for it in rows], field_chosen="right"),
        },
        "rollouts": {
            "rl": "grpo",
            "datasets": job.dataset(rows),
            "eval_metrics": [{"name": "exact", "exact_match": "right"}],
        }
        | {"trl": {"rewards": [{"regex": "a"}], "num_generations": 2, "max_completion_length": 2}},
    }[kind]
    assert job.evaluate(**SCORED | settings)["eval_score/exact"] == 0.5


def test_only_held_out_records_are_answered_even_if_all_share_a_line(job, greedy, tmp_path):
    rows = [{"prompt": f"{one} {other}", "completion": " is"} for one in WORDS for other in WORDS[:2]]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    settings = {"datasets": [{"path": "rows.json"}], "val_set_size": 4, "eval_generate_samples": 3}
    asked = {line["prompt"] for line in completions(job.train(**SCORED | settings))}
    job.run("preprocess", "--dump", "trained.jsonl", **SCORED | settings)
    lines = (tmp_path / "trained.jsonl").read_text().splitlines()
    trained = {greedy.tokenizer.decode(json.loads(line)["input_ids"]).partition(" is")[0] for line in lines}
    assert len(asked) == 3 and len(trained) == 8 and not asked & trained


def test_a_reward_model_scores_answers_as_it_scores_rollouts(job, greedy):
    write_scorer(job.folder / "scorer", job.model, greedy.tokenizer)
    metric = [{"model": "scorer"}]
    rollouts = {
        "rl": "grpo",
        "trl": {"rewards": metric, "top_k": 1, "num_generations": 2, "max_completion_length": NEW_TOKENS},
    }
    data = job.dataset([{"prompt": text, "completion": " a"} for text in TEXTS])
    score = job.evaluate(**SCORED | {"eval_metrics": metric}, datasets=data)["eval_score/model"]
    assert score == pytest.approx(job.evaluate(**rollouts, datasets=data)["eval_reward"], rel=1e-5)


@pytest.mark.parametrize(("is_greater", "best"), [(True, 2), (False, 3)])
def test_the_best_model_goes_by_a_score(job, greedy, tmp_path, is_greater, best):
    (tmp_path / "marks.py").write_text(
        "def by_step(prompts, trainer_state, **_):\n"
        "    return [[0, 5, 9, 1, 4, 4][trainer_state.global_step]] * len(prompts)\n"
    )
    data = job.dataset([{"prompt": text, "completion": " a"} for text in TEXTS])
    settings = (
        SCORED | FRESH_LORA | {"eval_metrics": [{"function": "marks.by_step"}], "datasets": data, "test_datasets": data}
    )
    settings |= {"metric_for_best_model": "eval_score/by_step", "greater_is_better": is_greater, "eval_steps": 1}
    run = job.train(**settings, max_steps=9, learning_rate=0.01, load_best_model_at_end=True, early_stopping_patience=2)
    assert run.column("eval_score/by_step") == [5, 9, 1, 4, 4][: best + 2]
    kept = run.output / f"checkpoint-{best}/adapter_model.safetensors"
    assert (run.output / kept.name).read_bytes() == kept.read_bytes()


@pytest.mark.parametrize(
    ("rows", "settings", "words"),
    [
        ([{"text": "red"}], {}, "needs prompts to answer"),
        ([{"prompt": "red", "completion": " a"}], {"eval_metrics": [{"exact_match": "nope"}]}, "has no field `nope`"),
        ([{"prompt": "red", "completion": " a"}], {"eval_metrics": [{"last_number": True}]}, "with no number"),
        ([{"prompt": "red", "completion": " a"}], {"metric_for_best_model": "exakt"}, "`eval_score/exact`"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_before_loading(job, greedy, rows, settings, words):
    message = job.refusal(**SCORED | settings, datasets=job.dataset(rows), test_datasets=job.dataset(rows))
    assert words in message and "Model:" not in message
