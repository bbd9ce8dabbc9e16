"""The memory of data that is very small or very large."""

import gzip
import json
import random
import sys

import pytest
import test_tokenizer
from pyarrow import parquet
from test_data_files import arrow_bytes, json_lines
from test_streams import STREAM, documents, write_shard
from test_tokenizer import probe  # noqa: F401
from tiny_models import write_model, write_tokenizer
from tokenizers import Tokenizer

MIB = 1 << 20
WINDOWS = STREAM | {"streaming_multipack_buffer_size": None, "max_steps": 2, "threads": 1}
PACKINGS = {
    "jsonl": json_lines,
    "jsonl.gz": lambda records: gzip.compress(json_lines(records)),
    "parquet": lambda records: arrow_bytes(records, parquet.ParquetWriter),
}
# A child of pytest would inherit its peak.
MEASURE = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"


@pytest.fixture
def model(job):
    write_model(job.model, "llama", attention_dropout=0.0)
    write_tokenizer(job.model)


@pytest.mark.parametrize("extension", [*PACKINGS, "bin"])
def test_many_tiny_streamed_files_are_planned_by_what_they_hold(job, model, extension):
    def entry(number):
        file = job.folder / f"{number}.{extension}"
        if extension == "bin":
            return write_shard(file, [3] * 100)
        file.write_bytes(PACKINGS[extension](documents(5, number)))
        return {"path": file}

    entries = [entry(number) for number in range(200)]
    one, many = (job.plan(**WINDOWS, pretraining_dataset=some)["peak_memory_bytes"] for some in (entries[:1], entries))
    assert one < many < one + 2 * MIB
    if extension == "jsonl":
        assert job.train(**WINDOWS, pretraining_dataset=entries).column("peak_memory_bytes")[-1] <= many


def test_a_small_file_that_unpacks_to_much_is_planned_as_that(job, model):
    def planned(extension, count):
        file = job.new_path(f"data.{extension}")
        file.write_bytes(PACKINGS[extension]([{"text": "abc " * 250}] * count))
        return job.plan(**WINDOWS, pretraining_dataset=[{"path": file}])["peak_memory_bytes"]

    assert planned("jsonl.gz", 2000) == planned("jsonl", 2000) > planned("jsonl", 1) + 10 * MIB


def test_one_huge_record_takes_at_most_twice_the_memory_of_a_text_file(job, model):
    text = " ".join(record["text"] for record in documents(1000)) * 1450
    (job.folder / "book.txt").write_text(text)
    (job.folder / "book.jsonl").write_bytes(json_lines([{"text": text}]))

    def peak(name):
        config = job.config(datasets=[{"path": name, "type": "completion"}], sequence_len=512, threads=1)
        return int(job.drover("preprocess", config, launcher=[sys.executable, "-c", MEASURE]).stdout.split()[-1])

    assert peak("book.jsonl") <= 2 * peak("book.txt")


def long_text():
    """Above 4 MiB, with runs of digits and spaces where the first window ends, and where it ends once it has grown."""
    mixed = "".join(test_tokenizer.random_texts(1000, ["<left>", "<right>"])).encode()
    text = b""
    for mebibytes, run in ((1, b"120"), (2, b" ")):
        text = (text + mixed * 40)[: mebibytes * MIB - 30_001] + run * (60_000 // len(run))
    return (text + mixed * 60)[: 4 * MIB + 1000].decode(errors="ignore")


@pytest.mark.parametrize("family", ["llama3", "llama2"])
def test_windows_give_the_tokens_of_the_whole_text(probe, tmp_path, family):  # noqa: F811
    file = json.dumps(getattr(test_tokenizer, family)())
    (tmp_path / "tokenizer.json").write_text(file)
    text = long_text()
    assert len(text.encode()) > 4 * MIB
    (answer,) = probe(tmp_path, [{"encode": text, "offsets": False}])
    assert answer["ids"] == Tokenizer.from_str(file).encode_batch_fast([text])[0].ids


def test_a_huge_document_has_one_start_and_one_end(data, folders):
    data.model = folders["metaspace"]
    text = " ".join(random.Random(0).choices(["instruction", "describes", "assistant", "é😀"], k=520_000))
    assert len(text.encode()) > 4 * MIB
    rows = data.tokens(data.file([{"text": text}]))
    assert [id_ for ids, _ in rows for id_ in ids] == [*data.tokenizer.encode(text), data.tokenizer.eos_token_id]
