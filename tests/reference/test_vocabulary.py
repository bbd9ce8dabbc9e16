"""When the embedding grows, and the warnings of tokens that frozen matrices cannot learn."""

import pytest
import torch
from alignment import REWARDS
from parity import FRESH_LORA, assert_identical, from_adapter, greedy_flags, reference_evaluation
from tiny_models import (
    CHAT_TEMPLATE,
    END_OF_TEXT_ID,
    END_OF_TURN,
    END_OF_TURN_ID,
    TOKENIZER_SIZE,
    edit_json,
    edit_tensors,
    load_model,
    random_samples,
    read_tensors,
    write_model,
    write_tokenizer,
)
from transformers import AutoModelForSequenceClassification, AutoTokenizer

SPARE = "<image_soft_token>"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
SAVED = {"lora_modules_to_save": ["embed_tokens", "lm_head"]}


def write_tokenizer_with(folder, tokens):
    tokenizer = write_tokenizer(folder)
    tokenizer.add_tokens(tokens, special_tokens=True)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def spare(job):
    """A job whose tokenizer has one token more than its model has rows, as Gemma 3 1B's does."""
    write_tokenizer_with(write_model(job.model, "gemma3", vocab_size=TOKENIZER_SIZE), [SPARE])
    return job


def texts(job, text="the sky is blue"):
    return job.dataset([{"text": text}], type="completion")


def rows_of(folder):
    """Those of each embedding or head that the folder holds."""
    return {len(tensor) for name, tensor in read_tensors(folder).items() if name.endswith((EMBEDDING, HEAD))}


def test_an_unused_token_gets_no_row(spare):
    run = spare.train(**FRESH_LORA, datasets=texts(spare))
    assert rows_of(run.output) == set() and "grows" not in run.stderr and "warning" not in run.stderr
    load_model(spare.model, run.output)

    spare.run("merge-lora", **from_adapter(run.output), output_dir=spare.folder / "merge")
    for export in (spare.folder / "merge/merged", spare.train(datasets=texts(spare)).output):
        assert_identical(read_tensors(export), read_tensors(spare.model))
        assert load_model(export).config.vocab_size == TOKENIZER_SIZE
        assert AutoTokenizer.from_pretrained(export).convert_tokens_to_ids(SPARE) == TOKENIZER_SIZE


def test_the_loss_is_that_of_the_model_without_the_row(spare):
    samples = random_samples(rows=1, vocabulary=TOKENIZER_SIZE)
    result = spare.evaluate(datasets=spare.dataset(samples))
    assert result == result | reference_evaluation(load_model(spare.model), samples)


def test_another_copy_of_the_base_tokenizer_adds_no_row(spare):
    copy = write_tokenizer_with(spare.folder / "copy", [SPARE])
    assert rows_of(spare.train(tokenizer_config=copy, datasets=texts(spare)).output) == {TOKENIZER_SIZE}


NEEDS = {
    "text": lambda job: {"datasets": texts(job, f"a {SPARE}")},
    "ids": lambda job: {"datasets": job.dataset([{"input_ids": [1, TOKENIZER_SIZE, 3]}])},
    "evaluation": lambda job: {"test_datasets": texts(job, f"a {SPARE}")},
    "stream": lambda job: {"datasets": texts(job, f"a {SPARE}"), "streaming": True},
    "tokens": lambda job: {"tokens": [SPARE]},
    "role": lambda job: {"special_tokens": {"pad_token": SPARE}},
}


@pytest.mark.parametrize("need", NEEDS)
def test_a_token_that_is_needed_gets_its_row(spare, need):
    run = spare.train(**FRESH_LORA | {"datasets": texts(spare)} | NEEDS[need](spare))
    assert rows_of(run.output) == {TOKENIZER_SIZE + 1}
    assert run.stderr.count("the embedding grows") == 1

    # The adapter shows by itself that it grew.
    spare.run("merge-lora", **from_adapter(run.output), output_dir=spare.folder / "merge")
    assert load_model(spare.folder / "merge/merged").config.vocab_size == TOKENIZER_SIZE + 1


def test_tokens_of_a_larger_tokenizer_get_rows(spare):
    larger = write_tokenizer_with(spare.folder / "larger", [SPARE, "<tool>"])
    assert rows_of(spare.train(tokenizer_config=larger, datasets=texts(spare)).output) == {TOKENIZER_SIZE + 2}


def test_a_reward_model_has_a_row_for_its_padding(spare):
    edit_json(spare.model / "tokenizer_config.json", pad_token=SPARE)
    pairs = spare.dataset([{"prompt": "sky", "chosen": " blue", "rejected": " red"}])
    export = spare.train(reward_model=True, datasets=pairs).output
    assert AutoModelForSequenceClassification.from_pretrained(export).config.pad_token_id == TOKENIZER_SIZE


def test_the_reference_model_grows_with_the_policy(spare):
    options = {"rewards": REWARDS, "max_completion_length": 4, "num_generations": 2, "beta": 0.1}
    prompts = spare.dataset([{"prompt": f"see {SPARE}", "answer": "a"}])
    run = spare.train(rl="grpo", trl=options, datasets=prompts, micro_batch_size=2, curriculum_sampling=None)
    assert rows_of(run.output) == {TOKENIZER_SIZE + 1}
    assert run.column("kl") == [pytest.approx(0, abs=1e-6)]


@pytest.mark.parametrize("tuning", [{}, FRESH_LORA], ids=["full", "lora"])
def test_a_checkpoint_that_grew_resumes_so(spare, tuning):
    """Earlier releases always grew. Here evaluation data, which may change, is the cause."""
    settings = tuning | {"datasets": texts(spare), "learning_rate": 1e-2, "max_steps": 4, "save_steps": 2}
    whole = spare.train(**settings, test_datasets=texts(spare, f"a {SPARE}"))
    resumed = spare.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-2")
    assert_identical(read_tensors(resumed.output), read_tensors(whole.output))


def test_a_prompt_with_a_token_that_has_no_row_is_refused_with_a_remedy(spare):
    flags = greedy_flags(f"a {SPARE}", 2)
    message = spare.run("generate", *flags, code=2).stderr
    assert SPARE in message and "`tokens`" in message
    assert spare.run("generate", *flags, tokens=[SPARE]).stdout.endswith("\n")


def chats(job, answer="blue"):
    messages = [{"role": "user", "content": "sky"}, {"role": "assistant", "content": answer}]
    return job.dataset([{"messages": messages}], type="chat_template")


def leave_untrained(folder, token, like="twin"):
    """Gives `token` the row of the head that pretraining leaves to those that it never sees, or that resizing gives."""
    tensors = read_tensors(folder)
    name = HEAD if HEAD in tensors else EMBEDDING
    rows = tensors[name].clone()
    start = rows[-1] if like == "twin" else rows[torch.arange(len(rows)) != token].mean(0)
    rows[token] = start * (1 + 0.02 * torch.randn(len(start), generator=torch.Generator().manual_seed(0)))
    edit_tensors(folder, {name: rows})


@pytest.mark.parametrize(("family", "like"), [("llama", "twin"), ("llama_biased", "twin"), ("llama_biased", "mean")])
def test_a_stop_token_that_was_never_trained_is_named_before_the_first_step(job, family, like):
    write_tokenizer(write_model(job.model, family, vocab_size=32))
    assert "warning" not in job.train(**FRESH_LORA, datasets=chats(job)).stderr

    leave_untrained(job.model, END_OF_TURN_ID, like)
    log = job.train(**FRESH_LORA, datasets=chats(job)).stderr
    warning = f'the model will not stop: "{END_OF_TURN}". Add `embed_tokens` and `lm_head` to `lora_modules_to_save`'
    assert log.count("warning") == 1 and log.index(warning) < log.index("Training 1/1")


def test_the_remedy_lets_the_model_stop(job, drover):
    write_tokenizer(write_model(job.model, "llama_biased", vocab_size=32))
    leave_untrained(job.model, END_OF_TURN_ID)
    run = job.train(**FRESH_LORA | SAVED, datasets=chats(job), learning_rate=1e-2, max_steps=40)
    assert "warning" not in run.stderr
    assert drover("generate", run.output, *greedy_flags("sky", 20, chat=True)).stdout == "blue\n"


def test_other_markers_that_the_model_is_to_write_are_named_too(job):
    write_tokenizer_with(write_model(job.model, "llama", vocab_size=33), ["<think>"])
    leave_untrained(job.model, TOKENIZER_SIZE)
    frozen = {"unfrozen_parameters": ["model.layers"]}
    assert "warning" not in job.train(**frozen, datasets=chats(job)).stderr
    log = job.train(**frozen, datasets=chats(job, "<think>blue")).stderr
    assert 'cannot be learnt: "<think>". Add `model.embed_tokens` and `lm_head` to `unfrozen_parameters`' in log


@pytest.mark.parametrize("verb", ["preprocess", "train"])
def test_a_stop_token_that_the_base_shows_no_sign_of_is_named(job, verb):
    write_tokenizer(write_model(job.model, "llama", vocab_size=32))

    def warns(**settings):
        chat = {"datasets": chats(job), "chat_template_jinja": CHAT_TEMPLATE, "output_dir": job.new_path("out")}
        log = job.run(verb, **chat | settings).stderr
        assert (END_OF_TURN in log and "lora_modules_to_save" in log) == ("warning" in log)
        return "warning" in log

    assert not warns(**FRESH_LORA)
    (job.model / "chat_template.jinja").unlink()
    assert warns(**FRESH_LORA)
    assert warns(**FRESH_LORA, special_tokens={"eos_token": END_OF_TURN})
    assert not warns(**FRESH_LORA | SAVED) and not warns()
    edit_json(job.model / "generation_config.json", eos_token_id=[END_OF_TEXT_ID, END_OF_TURN_ID])
    assert not warns(**FRESH_LORA)


def test_preprocess_names_new_tokens_that_are_frozen(job):
    write_tokenizer(write_model(job.model, "llama", vocab_size=32))
    settings = FRESH_LORA | {"tokens": ["<tool>"], "datasets": texts(job, "a <tool>")}
    assert 'cannot be learnt: "<tool>"' in job.run("preprocess", **settings).stderr
    assert "warning" not in job.run("preprocess", **settings | SAVED).stderr
