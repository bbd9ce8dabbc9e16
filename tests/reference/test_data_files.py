"""Every format, spelling and arrangement of data files, against clean JSON Lines and the `datasets` library."""

import csv
import gzip
import io
import json

import datasets
import pyarrow as pa
import pytest
from pyarrow import parquet

datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would call home.

TASKS = [
    {"instruction": "one, two; three", "input": "", "output": "1.50"},
    {"instruction": 'say "red"', "input": "é😀", "output": "red\n\nblue"},
    {"instruction": "NA", "input": "007", "output": "a\tb|c"},
]
TEXTS = [{"text": f"text {number}"} for number in range(250)]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def table(records=TASKS, rename=str, **dialect):
    text = io.StringIO()
    rows = [map(rename, records[0]), *(record.values() for record in records)]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def arrow_bytes(records, open_writer, **options):
    content, sink = pa.Table.from_pylist(records), pa.BufferOutputStream()
    with open_writer(sink, content.schema) as writer:
        writer.write_table(content, **options)
    return sink.getvalue().to_pybytes()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def write(data, name, content, **options):
    file = data.folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return {"path": name, **options}


SPELLINGS = {
    "plain.csv": table(),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL),
    "no-last-line-end.csv": table().rstrip("\n"),
    "bom-crlf.csv": "\ufeff" + table().replace("\n", "\r\n"),
    "cr.csv": table().replace("\n", "\r"),
    "semicolons.csv": table(delimiter=";"),
    "pipes.csv": table(delimiter="|"),
    "tabs.csv": table(delimiter="\t"),
    "commas.tsv": table(),
    "excel.csv": "sep=;\n" + table(delimiter=";"),
    "case.csv": table(rename=lambda name: name.title() + " "),
    "title.csv": "Tasks, second draft\n\n" + table(),
    "title-like-a-field.csv": "Input\n" + table(),
    "padded-title.csv": "Tasks;;\n;;\n" + table(delimiter=";"),
    "blank-lines.csv": "\n" + table(TASKS[:1]) + "\n  \n,,\n" + table(TASKS[1:]).split("\n", 1)[1] + "\n\n",
    "joined.csv": table(TASKS[:1]) + table(TASKS[1:]),
    "index.csv": table([{"": number} | task for number, task in enumerate(TASKS)]),
    "utf-16.tsv": table(delimiter="\t").encode("utf-16"),
    "utf-16-be.jsonl": ("\ufeff" + json_lines(TASKS).decode()).encode("utf-16-be"),
    "utf-32.json": json.dumps(TASKS, ensure_ascii=False).encode("utf-32"),
    "a.csv.gz": gzip.compress(table().encode("utf-16")),
    "members.jsonl.gz": gzip.compress(json_lines(TASKS[:1])) + gzip.compress(json_lines(TASKS[1:])),
    "frames.jsonl.zst": zstd(json_lines(TASKS[:1])) + zstd(json_lines(TASKS[1:])),
    "gzip-unnamed.jsonl": gzip.compress(json_lines(TASKS)),
    "a.parquet": arrow_bytes(TASKS, parquet.ParquetWriter, row_group_size=2),
    "parquet-unnamed": arrow_bytes(TASKS, parquet.ParquetWriter),
    "file.arrow": arrow_bytes(TASKS, pa.ipc.new_file, max_chunksize=2),
    "stream.arrow": arrow_bytes(TASKS, pa.ipc.new_stream, max_chunksize=2),
}


def test_every_spelling_gives_the_samples_of_the_clean_file(data):
    clean = data.tokens(data.file(TASKS))
    samples = data.samples(*(write(data, name, content) for name, content in SPELLINGS.items()))
    for name in SPELLINGS:
        assert [(s["input_ids"], s["labels"]) for s in samples if s["source"] == name] == clean, name
    lines = {name: [s["line"] for s in samples if s["source"] == name] for name in SPELLINGS}
    assert lines["plain.csv"] == lines["bom-crlf.csv"] == lines["cr.csv"] == [2, 3, 6]
    assert lines["title.csv"] == [4, 5, 8]
    assert lines["a.parquet"] == [1, 2, 3]
    assert "title.csv:3: this is the header" in data.log


BAD_FILES = {
    "ragged.csv": (
        'text,id\n"a\nb",1\nc,d,2\n',
        "ragged.csv:4: the row has 3 cells separated by ',', but the header has 2",
    ),
    "stray.tsv": ('text\tid\na\t1\n"Hi," she said\t2\n', "stray.tsv:3: a cell opens with a double quote"),
    "open.csv": ('text\na\n"b\nc\nd\n', "open.csv:3: a cell opens with a double quote"),
    "twice.csv": ("text,text\na,b\n", 'twice.csv:1: the header has the column "text" twice'),
    "spaces.csv": ("id, text\n1, a\n", "spaces.csv:1: the header has a space after each separator"),
    "headless.csv": ("a,b\nc,d\ntext,e\nf,g\n", 'cannot be told from a record with "a", "b"'),
    "latin.csv": ("text\na\ncafé\n".encode("latin-1"), "latin.csv:3: the text is not valid UTF-8"),
    "empty.csv": ("text,id\n", "empty.csv: holds no records"),
    "cut.jsonl.gz": (gzip.compress(json_lines(TEXTS))[:-4], "cut.jsonl.gz: is not valid gzip (it is cut off)"),
    "cut.jsonl.zst": (zstd(json_lines(TEXTS))[:-4], "cut.jsonl.zst: is not valid zstd (it is cut off)"),
    "cut.parquet": (SPELLINGS["a.parquet"][:-20], "cut.parquet: cannot be read as Parquet"),
    "cut.arrow": (SPELLINGS["stream.arrow"][:-30], "cannot be read as Arrow"),
    "a.parquet.gz": (gzip.compress(SPELLINGS["a.parquet"]), "is a table inside a compressed file"),
    "a.xlsx": (b"PK\x03\x04", "Excel files are not supported"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(data, name):
    content, message = BAD_FILES[name]
    assert message in data.refusal(write(data, name, content))


def test_csv_rows_may_cross_blocks(data):
    records = [{"text": f'{number} "one",\ntwo ' * 300} for number in range(150)]
    entry = write(data, "long.csv", table(records).replace("\n", "\r\n"))
    assert data.tokens(entry, sequence_len=9000) == data.tokens(data.file(records), sequence_len=9000)


@pytest.mark.parametrize(("name", "start"), [("a.jsonl.gz", b'{"text": "'), ("a.csv.gz", b'text\n"')])
def test_an_endless_record_is_refused_at_the_limit(data, name, start):
    entry = write(data, name, gzip.compress(start) + gzip.compress(b"x" * 2**24, 1) * 200)
    assert "the record is larger than the limit of 64 MiB" in data.refusal(entry)


def test_a_table_fills_in_no_tool_argument(data):
    def chat(**arguments):
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        return {"messages": [{"role": "user", "content": "one"}, {"role": "assistant", "tool_calls": [call]}]}

    chats = [chat(a=1, c=[0.5, 2.0]), chat(b=True)]
    expected = data.tokens(data.file(chats))
    assert data.tokens(write(data, "a.parquet", arrow_bytes(chats, parquet.ParquetWriter))) == expected
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    datasets.Dataset.from_list(chats, features=features).to_parquet(data.folder / "json.parquet")
    assert data.tokens({"path": "json.parquet"}) == expected


def test_a_large_text_file_is_still_one_document(data):
    text = "one two three four five six.\n\n" * 150_000
    samples = data.samples(data.file(text, "book.txt"), sequence_len=100_000)
    tokenizer = data.tokenizer
    assert [token for s in samples for token in s["input_ids"]] == [*tokenizer.encode(text), tokenizer.eos_token_id]
    assert [s["line"] for s in samples] == sorted(s["line"] for s in samples)


def reference_texts(data, path, **options):
    dataset = datasets.load_dataset(str(data.folder / path), cache_dir=str(data.folder / "datasets"), **options)
    return list(dataset["text"])


def test_slices_equal_those_of_datasets(data):
    write(data, "set/train-0.parquet", arrow_bytes(TEXTS[:130], parquet.ParquetWriter, row_group_size=20))
    write(data, "set/train-1.parquet", arrow_bytes(TEXTS[130:], parquet.ParquetWriter, row_group_size=20))
    write(data, "set/test.parquet", arrow_bytes(TEXTS[:7], parquet.ParquetWriter))
    for split in (
        *("train", "train[:1%]", "train[:3%]", "train[95%:]", "train[-5%:]", "train[40:140]", "train[-3:]"),
        *("train[:999]", "train[125:-120]", "test+train[:2]", "train[:2%]+train[-2%:]"),
    ):
        assert data.texts({"path": "set", "split": split}) == reference_texts(data, "set", split=split), split
    entry = {"path": "set", "split": "train[:3]+train[-5:]", "skip": 4, "max_samples": 2}
    assert data.texts(entry) == ["text 246", "text 247"]
    assert "`split` leaves no record" in data.refusal({"path": "set", "split": "train[100%:]"})
    assert 'has no split "dev". Set `split` to one of "test", "train"' in data.refusal({"path": "set", "split": "dev"})


CARD = """---
license: mit
configs:
- config_name: small
  default: true
  data_files:
  - split: train
    path: [a/1.jsonl, "a/deep/**"]
  - split: extra
    path: b/*
- config_name: other
  data_dir: b
---
configs: words
"""
ARRANGEMENTS = {
    "words in names": (
        ["my_training.jsonl", "dev-1.jsonl", "dev-2.jsonl"],
        [{"split": "train"}, {"split": "validation"}],
    ),
    "words in folders": (
        ["train/test.jsonl", "train/x/b.jsonl", "eval/a.jsonl"],
        [{"split": "train"}, {"split": "test"}],
    ),
    "one split named": (["train.jsonl", "holdout.jsonl"], [{"split": "train"}]),
    "one folder named": (["train/a.jsonl", "unsupervised/b.jsonl"], [{}]),
    "pushed": (["data/train_sft-00000-of-00001.jsonl", "data/test-00000-of-00001.jsonl"], [{"split": "train_sft"}]),
    "files": (
        ["x/a.jsonl", "x/y/b.jsonl", "z/c.jsonl"],
        [{"data_dir": "z"}, {"data_files": "x/**/*.jsonl"}, {"data_files": ["z/*", "x/a.jsonl"]}, {}],
    ),
    "card": (
        ["README.md", "a/1.jsonl", "a/2.jsonl", "a/deep/x/3.jsonl", "b/4.jsonl", "b/sums.md5", "b/README.md"],
        [{}, {"name": "small", "split": "extra"}, {"name": "other"}],
    ),
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_folder_gives_the_files_that_datasets_takes(data, arrangement):
    names, requests = ARRANGEMENTS[arrangement]
    for name in names:
        write(data, f"set/{name}", CARD if name == "README.md" else json_lines([{"text": name}]))
    for request in requests:
        assert data.texts({"path": "set"} | request) == reference_texts(data, "set", **{"split": "train"} | request)


def test_what_a_folder_leaves_out_or_takes_on_trust_is_said(data):
    for name in ("training-dogs.txt", "sheep.txt", "notes.md", "LICENSE.txt"):
        write(data, f"books/{name}", name)
    assert data.texts({"path": "books", "max_samples": 9}, test_datasets=[{"path": "books"}]) == [
        "sheep.txt",
        "training-dogs.txt",
    ]
    for words in (
        '"notes.md" are not read',
        '"sheep.txt" are read together',
        'the split "train" of',
        "count files, not lines",
    ):
        assert words in data.log
    write(data, "books/sheep.txt.gz", gzip.compress(b"sheep.txt"))
    assert "may hold the same records" in data.refusal({"path": "books"})
    assert data.texts(write(data, "one.csv", "Text\n\ntext\nhello\n")) == ["hello"]


def test_save_to_disk_folders(data):
    train, test = datasets.Dataset.from_list(TEXTS[:9]), datasets.Dataset.from_list(TEXTS[9:12])
    train.save_to_disk(data.folder / "one", num_shards=2)
    (data.folder / "one/cache-1234.arrow").write_bytes(SPELLINGS["stream.arrow"])
    datasets.DatasetDict(train=train, test=test).save_to_disk(data.folder / "two")
    assert data.texts({"path": "one"}) == list(train["text"])
    assert data.texts({"path": "two"}, test_datasets=[{"path": "two"}]) == list(train["text"])
    assert "Evaluation data: 3 samples" in data.log
    assert data.texts({"path": "two", "split": "test[1:]"}) == list(test["text"])[1:]
    (data.folder / "one/data-00001-of-00002.arrow").unlink()
    assert 'lacks "data-00001-of-00002.arrow"' in data.refusal({"path": "one"})
