"""Pretraining from streams of text and from token shards."""

import gzip
import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from layouts import flags
from parity import GRADIENT_STEP, TOLERANCE, assert_identical_runs
from pyarrow import parquet
from test_data_files import arrow_bytes, json_lines, table, zstd
from tiny_families import VOCABULARY
from tiny_models import END_OF_TEXT_ID, load_model, write_model, write_tokenizer

LENGTH = 16
STREAM = {"datasets": None, "sequence_len": LENGTH, "micro_batch_size": 2, "streaming_multipack_buffer_size": 5}
SHUFFLED = STREAM | {"curriculum_sampling": None, "learning_rate": 1e-2, "adam_epsilon": 1e-4}


@pytest.fixture
def tokenizer(job):
    write_model(job.model, "llama", attention_dropout=0.0)
    return write_tokenizer(job.model)


def documents(count, seed=0):
    generator = random.Random(seed)
    return [{"text": "".join(generator.choices("abcdefg ", k=generator.randint(3, 40)))} for _ in range(count)]


def ids_of(tokenizer, records):
    return [[*tokenizer.encode(record["text"]), END_OF_TEXT_ID] for record in records]


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def dump(job, **settings):
    job.run("preprocess", "--dump", "dump.jsonl", **STREAM | settings)
    return [json.loads(line)["input_ids"] for line in (job.folder / "dump.jsonl").read_text().splitlines()]


def write_shard(file, ids, wide=False):
    header = np.zeros(256, "<i4")
    header[:3] = (20240801, 7, len(ids)) if wide else (20240520, 1, len(ids))
    file.write_bytes(header.tobytes() + np.array(ids, "<u4" if wide else "<u2").tobytes())
    return {"path": file, "type": "tokens"}


def reference_loss(model, pieces):
    """Each piece attends to itself, and predicts all its tokens but the first."""
    pieces = [torch.tensor(piece) for piece in pieces if len(piece) > 1]
    logits = torch.cat([model(piece[None, :-1]).logits[0] for piece in pieces])
    return torch.nn.functional.cross_entropy(logits, torch.cat([piece[1:] for piece in pieces]))


def assert_first_step(job, pieces, **settings):
    model = load_model(job.model)
    loss = reference_loss(model, pieces)
    loss.backward()
    norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
    (step,) = job.train(**STREAM | GRADIENT_STEP | settings).metrics("loss")
    assert (step["loss"], step["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=TOLERANCE)
    assert step["trained_tokens"] == sum(len(piece) - 1 for piece in pieces)
    return step


def test_a_document_is_cut_into_the_same_rows_streamed_or_not(job, tokenizer):
    entry = job.dataset([{"text": "a" * 19}])
    streamed = dump(job, pretraining_dataset=entry, sequence_len=8)
    assert list(map(len, streamed)) == [8, 8, 4]
    assert (
        streamed
        == dump(job, datasets=entry, sequence_len=8)
        == dump(job, datasets=entry, streaming=True, sequence_len=8)
    )


@pytest.mark.parametrize("apart", [True, False])
def test_joined_documents_fill_rows(job, tokenizer, apart):
    records = documents(12)
    settings = {"pretraining_dataset": job.dataset(records), "pretraining_sample_concatenation": True}
    settings |= {"pretrain_multipack_attn": apart, "micro_batch_size": 9}
    tokens = [(number, token) for number, ids in enumerate(ids_of(tokenizer, records)) for token in ids]
    pieces = [
        [token for number, token in row if not apart or number == document]
        for row in chunks(tokens, LENGTH)[:9]
        for document in (sorted({number for number, _ in row}) if apart else [None])
    ]
    assert dump(job, **settings)[: len(pieces)] == pieces
    assert assert_first_step(job, pieces, **settings)["tokens"] == 9 * LENGTH


@pytest.mark.parametrize("wide", [False, True])
def test_a_row_of_a_shard_has_as_many_targets_as_inputs(job, wide):
    write_model(job.model, "llama")
    ids = random.Random(0).choices(range(VOCABULARY), k=4 * LENGTH + 5)
    entry = write_shard(job.folder / "a.bin", ids, wide)
    rows = [ids[start : start + LENGTH + 1] for start in range(0, 4 * LENGTH, LENGTH)]
    assert assert_first_step(job, rows[:2], pretraining_dataset=[entry])["tokens"] == 2 * LENGTH
    loss = reference_loss(load_model(job.model), rows[:3]).item()
    result = job.evaluate(**STREAM, test_datasets=[entry], max_eval_tokens=3 * LENGTH)
    assert result == {"eval_loss": pytest.approx(loss, rel=TOLERANCE), "eval_tokens": 3 * LENGTH}


def test_bad_shards_are_named(job):
    write_model(job.model, "llama")
    file = job.folder / "a.bin"
    entry = write_shard(file, [1] * 20 + [VOCABULARY] + [1] * 20)
    assert f"token 21 has the id {VOCABULARY}" in job.refusal(**STREAM, pretraining_dataset=[entry])
    assert "is a token shard" in job.refusal(datasets=[{"path": file}])
    assert "the 101 tokens of one sequence" in job.refusal(
        **STREAM | {"sequence_len": 100, "overrides_of_model_config": {"max_position_embeddings": 100}},
        pretraining_dataset=[entry],
    )
    file.write_bytes(file.read_bytes()[:-2])
    assert "its header counts 41 tokens" in job.refusal(**STREAM, pretraining_dataset=[entry])


@pytest.mark.parametrize(
    ("vocabulary", "header", "dtype"), [(VOCABULARY, (20240520, 1), "<u2"), (70_000, (20240801, 7), "<u4")]
)
def test_preprocess_writes_shards(job, tokenizer, vocabulary, header, dtype):
    records = documents(12)
    settings = STREAM | {"pretraining_dataset": job.dataset(records), "test_datasets": job.dataset(records[:1])}
    settings["overrides_of_model_config"] = {"vocab_size": vocabulary}
    job.run("preprocess", "--shards", "shards", "--shard-tokens", 40, **settings)
    assert "holds shards already" in job.run("preprocess", "--shards", "shards", code=2, **settings).stderr
    job.run("preprocess", "--shards", "shards", "--shard-tokens", 100, "--overwrite", **settings)
    for split, wanted in {"train": records, "val": records[:1]}.items():
        expected = [token for ids in ids_of(tokenizer, wanted) for token in (END_OF_TEXT_ID, *ids[:-1])]
        files = sorted((job.folder / "shards").glob(f"{split}_*"))
        for file, ids in zip(files, chunks(expected, 100), strict=True):
            assert np.fromfile(file, "<i4", 256).tolist() == [*header, len(ids), *[0] * 253]
            assert np.fromfile(file, dtype, offset=1024).tolist() == ids
    assert "shards keep no masks" in job.run("preprocess", "--shards", "masked", code=2).stderr


def counted_samples(job, lengths, **options):
    return job.dataset([{"input_ids": [3] * length} for length in lengths], **options)


def test_each_pass_has_each_sample_once_in_a_seeded_order(job):
    write_model(job.model, "llama")
    for number in range(3):
        (job.folder / f"part-{number}.jsonl").write_bytes(
            json_lines({"input_ids": [3] * n} for n in range(2 + number, 17, 3))
        )
    settings = SHUFFLED | {"pretraining_dataset": "part-*.jsonl", "micro_batch_size": 1, "max_steps": 30}
    run = job.train(**settings)
    first, second = chunks(run.column("tokens"), 15)
    assert sorted(first) == sorted(second) == list(range(2, 17))
    assert first != second
    assert "has been read to its end, and now repeats" in run.stderr
    assert job.train(**settings, seed=1).column("tokens")[:15] != first
    in_order = [length for number in range(3) for length in range(2 + number, 17, 3)]
    assert job.train(**settings, shuffle_merged_datasets=False).column("tokens") == 2 * in_order


def test_weights_are_shares_of_a_stream_and_repeats_of_an_epoch(job):
    write_model(job.model, "llama")
    entries = counted_samples(job, [4] * 2, weight=3) + counted_samples(job, [7] * 10, weight=0.5)
    settings = SHUFFLED | {"micro_batch_size": 1}
    streamed = job.train(**settings, pretraining_dataset=entries, max_steps=21).column("tokens")
    assert [Counter(stretch) for stretch in chunks(streamed, 7)] == [{4: 6, 7: 1}] * 3
    assert Counter(job.train(**settings | {"datasets": entries}, max_steps=None).column("tokens")) == {4: 6, 7: 5}


WRITERS = {
    "jsonl.gz": lambda records: gzip.compress(json_lines(records)),
    "jsonl.zst": lambda records: zstd(json_lines(records)),
    "json": lambda records: json.dumps(records, indent=1).encode(),
    "csv": lambda records: table(records, lineterminator="\r\n").encode("utf-16"),
    "parquet": lambda records: arrow_bytes(records, parquet.ParquetWriter, row_group_size=3),
}


def mixed_sources(job):
    for number, (extension, encode) in enumerate(WRITERS.items()):
        (job.folder / f"text-{number}.{extension}").write_bytes(encode(documents(8, number)))
    for number in range(2):
        write_shard(job.folder / f"shard-{number}.bin", random.Random(number).choices(range(VOCABULARY), k=90))
    return [{"path": "text-*", "weight": 4}, {"path": "shard-*.bin", "type": "tokens"}]


@pytest.mark.parametrize("rows", ["pretraining_sample_concatenation", "sample_packing"])
def test_a_resume_at_any_step_ends_with_the_same_bits(job, tokenizer, rows):
    write_model(job.model, "llama", attention_dropout=0.2)
    settings = SHUFFLED | {
        "pretraining_dataset": mixed_sources(job),
        rows: True,
        "micro_batch_size": 7,
        "max_steps": 14,
    }
    unbroken = job.train(**settings, save_steps=1)
    assert "now repeats" in unbroken.stderr
    for step in range(1, 14):
        assert_identical_runs(
            job.train(**settings, resume_from_checkpoint=unbroken.output / f"checkpoint-{step}"), unbroken
        )


def test_a_stream_resumes_on_any_layout(job, tokenizer):
    write_model(job.model, "llama", attention_dropout=0.2)
    settings = SHUFFLED | {"pretraining_dataset": mixed_sources(job), "global_batch_size": 5, "max_steps": 6}
    settings |= {"pretraining_sample_concatenation": True, "use_pose": True, "loss_weighting": "turn"}
    alone = job.train(**settings)
    sharded = job.train(*flags("shard2"), **settings, save_steps=3)
    resumed = job.train(
        *flags("context2 pipeline2"), **settings, resume_from_checkpoint=sharded.output / "checkpoint-3"
    )
    for run in (sharded, resumed):
        assert run.column("trained_tokens") == alone.column("trained_tokens")
        assert run.column("loss") == pytest.approx(alone.column("loss"), rel=1e-5)


def test_a_resume_reads_no_finished_file_and_refuses_a_changed_one(job, tokenizer):
    filler = random.Random(0).randbytes(200_000).hex()
    files = [job.folder / f"part-{number}.jsonl.gz" for number in range(3)]
    for file in files:
        file.write_bytes(gzip.compress(json_lines([{"text": "abc", "filler": filler}] + [{"text": "de"}] * 3)))
    settings = STREAM | {"pretraining_dataset": "part-*", "max_steps": 6, "streaming_multipack_buffer_size": 1}
    unbroken = job.train(**settings, save_steps=5)
    settings["resume_from_checkpoint"] = unbroken.output / "checkpoint-5"
    for file in files[:2]:  # Only the two ends of a file identify it.
        content = file.read_bytes()
        file.write_bytes(content[:70_000] + bytes(len(content) - 140_000) + content[-70_000:])
    assert_identical_runs(job.train(**settings), unbroken)
    assert "the order of the sequences changed" in job.refusal(**settings, sample_packing=True)
    files[2].write_bytes(gzip.compress(json_lines([{"text": "other"}])))
    assert "the training data from part-2.jsonl.gz changed" in job.refusal(**settings)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_bad_record_late_in_a_stream_loses_nothing(job, tokenizer, ranks):
    records = [{"text": "abc"[: 1 + number % 3] * 3} for number in range(20)]
    (entry,) = job.dataset(records)
    settings = SHUFFLED | {
        "pretraining_dataset": [entry],
        "max_steps": 9,
        "global_batch_size": 2,
        "micro_batch_size": 1,
    }
    unbroken = job.train("--nproc", ranks, **settings)
    entry["path"].write_bytes(json_lines([*records[:12], {"txet": "a"}, *records[13:]]))
    failed = job.train("--nproc", ranks, **settings, code=2)
    assert "data.jsonl:13: the record has no field `text`" in failed.stderr
    assert failed.checkpoints() == [5]
    entry["path"].write_bytes(json_lines(records))
    settings |= {"output_dir": failed.output, "auto_resume_from_checkpoints": True}
    assert_identical_runs(job.train("--nproc", ranks, "--mended-data-files", entry["path"], **settings), unbroken)


def test_evaluate_takes_the_start_of_a_stream(job):
    write_model(job.model, "llama")
    settings = STREAM | {"pretraining_dataset": counted_samples(job, [5, 7, 9])}
    assert job.evaluate(**settings)["eval_tokens"] == 4 + 6 + 8
    assert job.evaluate(**settings, max_eval_tokens=12)["eval_tokens"] == 4 + 6


def test_the_plan_counts_what_a_streams_files_take_to_read(job, tokenizer):
    (job.folder / "book.txt").write_text("abc defg " * 450_000)
    settings = STREAM | {"pretraining_dataset": "book.txt", "threads": 1}
    peak = job.train(**settings).column("peak_memory_bytes")[0]
    assert peak > 1.2 * job.plan(**settings)["peak_memory_bytes"]
    job.train(**settings, memory_limit=f"{int(0.9 * peak) >> 20}MiB", code=3)


def test_a_stream_with_nothing_to_train_on_is_refused(job, tokenizer):
    entries = job.dataset([{"input_ids": [3] * 99}] * 7)
    assert "no sample of `pretraining_dataset` is left" in job.refusal(**STREAM, pretraining_dataset=entries)
    assert "needs `max_steps`" in job.refusal(**STREAM, pretraining_dataset=entries, max_steps=None)


def test_the_stored_stream_checkpoint_goes_on_as_it_did(drover, tmp_path, request):
    shutil.copytree(request.config.rootpath / "tests/checkpoints/version-1", tmp_path, dirs_exist_ok=True)
    drover("train", "stream.yaml", "--resume-from-checkpoint", "stream-checkpoint-2")
    lines = map(json.loads, (tmp_path / "out/metrics.jsonl").read_text().splitlines())
    expected = json.loads((tmp_path / "stream-losses.json").read_text())
    assert [line["loss"] for line in lines] == pytest.approx(expected, rel=1e-5)
