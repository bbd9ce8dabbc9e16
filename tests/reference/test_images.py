"""Images in users' data: how records give them, what is refused, the caches, and objectives beside SFT."""

import base64
import copy
import io
import json
import re
import signal
from pathlib import Path

import datasets
import pandas
import pytest
import torch
import trl
from alignment import training_of
from conftest import wait_for
from layouts import flags
from parity import FRESH_LORA, GRADIENT_STEP, TOLERANCE, assert_equal, assert_identical_runs, reference_training
from tiny_models import NOT_TRAINED, load_model, read_json, read_tensors, write_adapter, write_model, write_tokenizer
from tiny_vision import (
    IMAGE,
    as_sample,
    chats,
    dumped,
    encode,
    greedy_answer,
    image_part,
    load_processor,
    log_probabilities,
    one_at_a_time,
    picture,
    turn,
    write_vision_model,
)

REPLY = {"role": "assistant", "content": "a dog"}


@pytest.fixture
def processor(job):
    return write_vision_model(job.model, "qwen3_vl")


def data_of(job, records, **settings):
    return {"datasets": job.dataset(records, type="chat_template"), "sequence_len": 200} | settings


def asking(*content, **fields):
    return {"messages": [turn("user", *content), REPLY]} | fields


def test_every_way_to_give_an_image(job, processor):
    part = image_part(job.folder, 41, 17)
    name, text = Path(part["path"]).name, base64.b64encode(Path(part["path"]).read_bytes()).decode()
    url = f"data:image/png;base64,{text}"
    records = [
        asking(part, "what"),
        asking({"type": "image", "image": name}, "what"),
        asking({"type": "image", "base64": text}, "what"),
        asking({"type": "image_url", "image_url": {"url": url}}, "what"),
        asking({"type": "input_image", "image_url": url}, "what"),
        asking({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": text}}, "what"),
        asking({"type": "image"}, "what", images=[name]),
        asking("what", image=name),
        {"messages": [{"role": "user", "content": "<image>what"}, REPLY], "images": [name]},
    ]
    expected = as_sample(processor, [turn("user", part, "what"), turn("assistant", "a dog")])
    assert [line["input_ids"] for line in dumped(job, **data_of(job, records))] == [expected["input_ids"]] * len(
        records
    )

    # As `datasets` saves them, with null fields in the parts.
    row = {
        "messages": [turn("user", {"type": "image"}, "what"), turn("assistant", "a dog")],
        "images": [picture(41, 17)],
    }
    datasets.Dataset.from_list([row]).to_parquet(job.folder / "rows.parquet")
    loss = pytest.approx(one_at_a_time(load_model(job.model), [expected]).item(), rel=TOLERANCE)
    for source in ([{"path": "rows.parquet", "type": "chat_template"}], data_of(job, records)["datasets"]):
        assert job.evaluate(datasets=source, sequence_len=200)["eval_loss"] == loss


@pytest.mark.parametrize(
    ("family", "name"),
    [("qwen3_vl", "qwen3_vl"), ("qwen3_5", "qwen3_5_think"), ("gemma4", "gemma4"), ("idefics3", "idefics3")],
)
def test_a_published_template_places_the_images(job, family, name):
    """With the tiny tokenizer's tokens in place of its own."""
    template = (Path(trl.__file__).parent / f"chat_templates/{name}.jinja").read_text()
    template = re.sub(
        r"<\|image(_pad)?\|>", "<image>", re.sub(r"<\|im_end\|>|<turn\|>|<end_of_utterance>", "<|end|>", template)
    )
    processor, records = write_vision_model(job.model, family), chats(job.folder)
    (job.model / "chat_template.jinja").write_text(template)
    for ours, record in zip(dumped(job, **data_of(job, records, sequence_len=400)), records, strict=True):
        assert (
            ours["input_ids"] == encode(processor, record["messages"], chat_template=template)["input_ids"][0].tolist()
        )
        trained = processor.tokenizer.decode([label for label in ours["labels"] if label != NOT_TRAINED])
        assert trained.endswith(record["messages"][-1]["content"][0]["text"] + "<|end|>") and "<image>" not in trained


def test_a_spreadsheet_with_a_column_of_images(job, processor):
    part = image_part(job.folder, 41, 17)
    (job.folder / "rows.csv").write_text(f"Image,Prompt,Completion\n{part['path']},what,a dog\n")
    (line,) = dumped(job, datasets=[{"path": "rows.csv"}], sequence_len=200)
    assert (
        line["input_ids"] == as_sample(processor, [turn("user", part, "what"), turn("assistant", "a dog")])["input_ids"]
    )


def test_images_in_another_field_and_after_a_record_without_any(job, processor):
    path = image_part(job.folder, 41, 17)["path"]
    rows = [{"prompt": "<image>what" if it else "no", "completion": "a dog", "picture": it} for it in ([], [path])]
    pandas.DataFrame(rows).to_csv(job.folder / "rows.csv", index=False)
    for source in (job.dataset(rows)[0], {"path": "rows.csv"}):
        lines = dumped(job, datasets=[source | {"field_images": "picture"}], sequence_len=200)
        assert [len(line.get("images", [])) for line in lines] == [0, 1]

    warnings = job.run("preprocess", **data_of(job, rows)).stderr
    assert "`field_images` names" in warnings and "the text has `<image>`, and the record has no image" in warnings
    answering = ["generate", job.model, "--max-new-tokens", 1]
    assert (
        "data.jsonl:2: the record seems to be about an image"
        in job.drover(*answering, "--input", job.dataset(rows)[0]["path"]).stderr
    )
    assert "--image gives one" in job.drover(*answering, "--chat", "--prompt", "<image>what").stderr


def test_a_run_answers_with_its_own_image_size(job, processor):
    """The processor alone would refuse this shape."""
    part = image_part(job.folder, 900, 2)
    run = job.train(**data_of(job, [asking(part)], image_size=24) | FRESH_LORA)
    assert "warning" not in run.stderr
    job.drover("generate", run.output, "--image", part["path"], "--prompt", "what", "--max-new-tokens", 1)


def test_debug_shows_where_each_image_is(job, processor):
    record = asking("see", image_part(job.folder, 41, 17), "this")
    ids = as_sample(processor, [record["messages"][0], turn("assistant", "a dog")])["input_ids"]
    shown = job.run("preprocess", "--debug", **data_of(job, [record])).stdout
    assert f"41 x 17 pixels: {ids.count(IMAGE)} tokens, from token {ids.index(IMAGE)}>><stop>this" in shown


def bad_files(folder):
    whole = {}
    for kind in ("png", "jpeg", "webp", "gif"):
        picture(64, 64).save(file := io.BytesIO(), kind)
        whole[kind] = file.getvalue()
    files = {f"cut.{kind}": content[: len(content) // 2] for kind, content in whole.items()}
    for name, content in (files | {"empty.png": b"", "page.jpg": b"<html>"}).items():
        (folder / name).write_bytes(content)
    picture(100, 50).save(folder / "large.png")
    picture(9, 9).save(folder / "small.png")
    picture(603, 3).save(folder / "thin.png")


def by_path(name):
    return asking({"type": "image", "path": name})


BAD_RECORDS = {
    "missing": (by_path("gone.png"), '"gone.png" is not found'),
    **{name: (by_path(name), f'the image "{name}"') for name in ("cut.png", "cut.jpeg", "cut.webp", "empty.png")},
    "page": (by_path("page.jpg"), "JPEG, PNG or WebP"),
    "gif": (by_path("cut.gif"), "JPEG, PNG or WebP"),
    "large": (by_path("large.png"), "`max_image_pixels`"),
    "thin": (by_path("thin.png"), "over 200 times the other"),
    "url": (asking({"type": "image", "url": "https://example.invalid/a.png?token=secret"}), "by a URL"),
    "base64": (asking({"type": "image", "base64": "no!"}), "not valid base64"),
    "video": (asking({"type": "video", "path": "a.mp4"}), "is video"),
    "audio": (asking({"type": "input_audio", "input_audio": {}}), "is audio"),
    "videos": (asking("what", videos=["a.mp4"]), "has `videos`"),
    "too_few": (asking({"type": "image"}), "a place for image 1"),
    "none": (asking("<image>", image=None), "a place for image 1"),
    "too_many": (asking("<image>", images=["small.png"] * 2), "lists 2 images"),
    "backslash": (by_path("folder\\small.png"), "with / between"),
}


def test_a_bad_image_is_named_with_its_line_before_weights_load(job, processor):
    bad_files(job.folder)
    (job.model / "model.safetensors").unlink()
    for name, (record, words) in BAD_RECORDS.items():
        message = job.refusal(**data_of(job, [asking("fine"), record], max_image_pixels=4999))
        assert "data.jsonl:2" in message and words in message and "secret" not in message, name


def test_the_limit_of_pixels_needs_only_the_header(job, processor):
    picture(8, 8).save(file := io.BytesIO(), "jpeg")
    header = b"\xff\xc0\x00\x11\x08"
    (job.folder / "bomb.jpg").write_bytes(file.getvalue().replace(header + b"\0\x08\0\x08", header + b"\xea\x60" * 2))
    assert "60000 x 60000" in job.refusal(**data_of(job, [by_path("bomb.jpg")]))


def test_what_cannot_take_images_says_so(job, processor):
    data = data_of(job, [asking(image_part(job.folder, 20, 20))])
    assert "streams" in job.refusal(**data, streaming=True)
    assert "`teacher_model`" in job.refusal(**data, teacher_model=job.model)
    assert "Did you mean `max_pixels`" in job.refusal(**data, processor_kwargs={"max_pixel": 5})
    assert "does not fit the vision tower" in job.refusal(**data, processor_kwargs={"patch_size": 5})
    (job.model / "processor_config.json").unlink()
    assert "preprocessor_config.json" in job.refusal(**data)
    write_tokenizer(text_model := write_model(job.new_path("text"), "llama"))
    assert "reads only text with this model" in job.refusal(**data, base_model=text_model)


def test_an_image_is_never_cut(job, processor):
    first, second = (image_part(job.folder, 30, 30, seed) for seed in (0, 1))
    messages = [turn("user", first), turn("assistant", "a"), turn("user", second), turn("assistant", "b")]
    ids = as_sample(processor, messages)["input_ids"]
    start = len(ids) - ids[::-1].index(IMAGE) - ids.count(IMAGE) // 2
    data = data_of(job, [{"messages": messages}, asking("short")], sequence_len=start + 3)
    assert [line["input_ids"] for line in dumped(job, **data, excess_length_strategy="truncate")][0] == ids[:start]
    assert len(dumped(job, **data, excess_length_strategy="drop")) == 1
    assert "`max_pixels` (Qwen)" in job.run("preprocess", **data).stderr


def test_the_cache_follows_the_images_content(job, processor):
    part = image_part(job.folder, 30, 30)
    data = data_of(job, [asking(part)])
    before = job.evaluate(**data)["eval_loss"]
    assert "from the cache" in job.run("preprocess", **data).stderr
    picture(30, 12).save(part["path"])
    expected = one_at_a_time(
        load_model(job.model), [as_sample(processor, [turn("user", part), turn("assistant", "a dog")])]
    )
    assert job.evaluate(**data)["eval_loss"] == pytest.approx(expected.item(), rel=TOLERANCE) != before


def test_a_resume_notices_another_image_or_processor(job, processor):
    part = image_part(job.folder, 30, 30)
    data = data_of(job, [asking(part)], max_steps=2, save_steps=1)
    resuming = data | {"resume_from_checkpoint": job.train(**data).output / "checkpoint-1"}
    assert "the image processor changed" in job.refusal(**resuming, processor_kwargs={"resample": 2})
    picture(30, 30, seed=1).save(part["path"])
    assert "the training data from" in job.refusal(**resuming)


@pytest.mark.parametrize("is_frozen", [True, False], ids=["frozen", "trained"])
def test_a_frozen_tower_sees_each_image_once(job, processor, is_frozen):
    """So only a trained one misses a file that goes after the first epoch, and that run is saved."""
    part = image_part(job.folder, 30, 30)
    data = data_of(job, [asking(part)], max_steps=10**6, freeze_mm_modules=is_frozen, output_dir="out")
    process = job.drover.start("train", job.config(**data))
    wait_for(process, "Training 2/")
    process.send_signal(signal.SIGSTOP)
    Path(part["path"]).unlink()
    done = len((job.folder / "out/metrics.jsonl").read_text().splitlines())
    process.send_signal(signal.SIGCONT)
    if is_frozen:
        wait_for(process, f"Training {done + 5}/")
        process.terminate()
    message = process.communicate()[1]
    assert ("data.jsonl:1: the image" in message) != is_frozen
    assert list(job.folder.glob("out/checkpoint-*")) and not list(job.folder.glob("cache/**/image-features-*"))


def test_cached_features_change_no_bit(job, processor):
    data = data_of(job, chats(job.folder), freeze_mm_modules=True, max_steps=3, learning_rate=0.01, bf16=True)
    (job.folder / "no-folder").touch()
    assert_identical_runs(job.train(**data), job.train(**data, dataset_prepared_path="no-folder/cache"))


def test_only_what_is_asked_for_is_adapted(job, processor):
    data = data_of(job, chats(job.folder), learning_rate=0.01) | FRESH_LORA
    text_only = job.train(**data, freeze_mm_modules=True).output
    assert not any("visual" in name for name in read_tensors(text_only))
    load_model(job.model, text_only)
    assert read_tensors(job.train(**data, lora_model_dir=text_only).output).keys() == read_tensors(text_only).keys()

    chosen = {"lora_target_linear": None, "lora_target_modules": ["qkv"], "lora_modules_to_save": ["merger"]}
    adapter = job.train(**data | chosen).output
    assert all("visual" in name for name in read_tensors(adapter))
    load_model(job.model, adapter)
    assert "`freeze_mm_modules` differs" in job.refusal(**data | chosen, lora_model_dir=adapter, freeze_mm_modules=True)


def test_an_adapter_on_the_tower_also_serves_text(job, processor):
    adapter = write_adapter(job.new_path("adapter"), job.model)
    messages = [turn("user", "what"), turn("assistant", "a dog")]
    expected = one_at_a_time(load_model(job.model, adapter), [as_sample(processor, messages)]).item()
    settings = data_of(job, [{"messages": messages}], adapter="lora", lora_model_dir=adapter)
    assert job.evaluate(**settings)["eval_loss"] == pytest.approx(expected, rel=TOLERANCE)
    assert "the training data has no image" in job.train(**settings).stderr


def test_an_export_keeps_processor_kwargs(job):
    write_vision_model(job.model, "idefics3")
    records = chats(job.folder)
    data = data_of(job, records, processor_kwargs={"max_image_size": {"longest_edge": 18}}, sequence_len=400)
    output = job.train(**data).output
    samples = [as_sample(load_processor(output), record["messages"]) for record in records]
    assert read_json(output / "processor_config.json")["image_seq_len"] == 9
    expected = pytest.approx(one_at_a_time(load_model(output), samples).item(), rel=TOLERANCE)
    assert job.evaluate(**data | {"base_model": output, "processor_kwargs": None})["eval_loss"] == expected


def test_eval_metrics_score_answers_about_images(job, processor):
    model, records = load_model(job.model), [asking(image_part(job.folder, 30, 30, seed)) for seed in range(4)]
    answers = [greedy_answer(model, processor, record["messages"][:1], 6) for record in records]
    assert len(set(answers)) > 1
    data = data_of(job, records, eval_metrics=[{"name": "exact", "exact_match": True}], eval_max_new_tokens=6)
    lines = (job.train(**data, test_datasets=data["datasets"]).output / "completions.jsonl").read_text().splitlines()
    assert [json.loads(line)["completion"] for line in lines] == answers


def preference_pairs(job, processor):
    """The records, and each one's chosen and rejected sample."""
    replies = [turn("assistant", "a dog")], [turn("assistant", "the cat here")]
    prompts = [record["messages"][:-1] for record in chats(job.folder)[:4]]
    samples = []
    for prompt in prompts:
        length = encode(processor, prompt, add_generation_prompt=True)["input_ids"].shape[1]
        for reply in replies:
            samples.append(as_sample(processor, prompt + reply))
            samples[-1]["labels"][:length] = [NOT_TRAINED] * length
    return [{"prompt": prompt, "chosen": replies[0], "rejected": replies[1]} for prompt in prompts], samples


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma4_large"])
def test_dpo(job, family):
    records, samples = preference_pairs(job, write_vision_model(job.model, family))
    model = load_model(job.model)
    reference = copy.deepcopy(model).requires_grad_(False)

    def loss(policy, _):
        gains = torch.stack(
            [(log_probabilities(policy, it) - log_probabilities(reference, it)).sum() for it in samples]
        )
        return -torch.nn.functional.logsigmoid(0.1 * (gains[::2] - gains[1::2])).mean()

    expected = reference_training(model, samples[:6], own_loss=loss, **GRADIENT_STEP)
    settings = GRADIENT_STEP | {"rl": "dpo", "datasets": job.dataset(records), "sequence_len": 400}
    for layout in ([], flags("shard2 pipeline2")):
        run = job.train(*layout, **settings, global_batch_size=4, micro_batch_size=2)
        assert_equal(training_of(run, job.model).changes, expected.changes)


def test_sides_that_differ_only_in_their_image_score_differently(job, processor):
    parts = [image_part(job.folder, 30, 30, seed) for seed in (0, 1)]
    sides = [[turn("user", "draw"), turn("assistant", part, "it")] for part in parts]
    record = {"prompt": sides[0][:1], "chosen": sides[0][1:], "rejected": sides[1][1:]}
    settings = {"rl": "simpo", "datasets": job.dataset([record]), "sequence_len": 200}
    (line,) = dumped(job, **settings)
    scores = [
        log_probabilities(load_model(job.model), {"inputs": encode(processor, side), "labels": line[name]["labels"]})
        .mean()
        .item()
        for name, side in zip(("chosen", "rejected"), sides, strict=True)
    ]
    (step,) = job.train(**settings, rl_beta=1).metrics("loss")
    assert step["margin"] == pytest.approx(scores[0] - scores[1], abs=1e-5) != 0


@pytest.mark.parametrize("objective", ["orpo", "kto", "simpo"])
def test_other_preference_objectives_see_the_images(job, processor, objective):
    def losses(seed):
        prompts = [[turn("user", image_part(job.folder, 30, 30, seed + index))] for index in range(2)]
        records = [{"prompt": it, "chosen": [REPLY], "rejected": [turn("assistant", "no")]} for it in prompts]
        run = job.train(rl=objective, datasets=job.dataset(records), sequence_len=200, max_steps=2, learning_rate=0.01)
        return run.column("loss"), run.column("trained_tokens")[0]

    (first, targets), (second, _) = losses(0), losses(2)
    assert first[1] != second[1]
    written = len("a dog") + len("no") + 2
    assert targets == 2 * (written + (len("user\n") + len("assistant\n") + 2 if objective == "orpo" else 0))


def test_a_plan_counts_the_tower_and_its_images(job, processor):
    def memory(record, **settings):
        return job.plan(**data_of(job, [record], sequence_len=3000) | settings)["breakdown"]

    large = {"processor_kwargs": {"max_pixels": 10**5}}
    seeing = asking(image_part(job.folder, 300, 300))
    text, frozen, trained = (
        memory(asking("a")),
        memory(seeing, **large, freeze_mm_modules=True),
        memory(seeing, **large),
    )
    assert text["weights"] < frozen["weights"] == trained["weights"]
    assert text["optimizer"] == frozen["optimizer"] < trained["optimizer"]
    assert frozen["activations"] < trained["activations"]
    unseen = job.plan("--gpu", "h100", datasets=None, processor_type="AutoProcessor", sequence_len=3000)
    assert unseen["parameters"] == sum(tensor.numel() for tensor in read_tensors(job.model).values())
