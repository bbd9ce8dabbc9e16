"""Datasets from a mock Hub."""

import gzip
import json
import shutil

import pytest
from mock_hub import MODEL, TOKEN, address, status, whole
from pyarrow import parquet
from test_data_files import arrow_bytes, json_lines

CARD = b"""---
configs:
- config_name: en
  data_files:
  - {split: train, path: "en/train-*"}
  - {split: validation, path: "en/validation-*"}
- config_name: de
  data_files: "de/*.parquet"
---
"""


def texts(*words):
    return [{"text": word} for word in words]


SHARD = gzip.compress(json_lines(texts("one", "two")))
FILES = {
    "README.md": CARD,
    "en/train-1.json.gz": gzip.compress(json_lines(texts("three"))),
    "en/train-0.json.gz": SHARD,
    "en/validation-0.json.gz": gzip.compress(json_lines(texts("four"))),
    "de/0.parquet": arrow_bytes(texts("eins", "zwei"), parquet.ParquetWriter),
}
ENGLISH = {"path": MODEL, "name": "en"}


@pytest.fixture
def online(hub, tmp_path):
    """The environment in which the mock is the Hub."""
    hub.push(FILES)
    return {"HF_ENDPOINT": hub.endpoint, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_TOKEN": TOKEN}


def downloads(hub):
    return [request.name for request in hub.requests if request.at_store]


def test_name_split_and_data_files_choose_what_is_downloaded(data, hub, online):
    assert data.texts(ENGLISH | {"split": "train[1:]"}, env=online) == ["two", "three"]
    assert downloads(hub) == ["en/train-0.json.gz", "en/train-1.json.gz"]
    assert [page.first for page in hub.pages] == [0, 2, 4]
    assert data.texts({"path": MODEL, "name": "de"}, env=online) == ["eins", "zwei"]
    assert data.texts({"path": MODEL, "data_files": "*/valid*"}, env=online) == ["four"]
    assert data.samples({"path": MODEL, "data_dir": "de"}, env=online)[0]["source"] == f"{MODEL}/de/0.parquet"
    assert len(hub.pages) == 3
    assert 'Set `name` to one of "en", "de"' in data.refusal({"path": MODEL}, env=online)
    assert 'Did you mean "en"' in data.refusal({"path": MODEL, "name": "eng"}, env=online)
    assert "gives no dataset of that name" in data.refusal({"path": "owner/other"}, env=online)
    assert "Set `revision` to" in data.refusal(ENGLISH | {"revision": "v9"}, env=online)
    tokens = {(request.at_store, request.token) for request in hub.requests}
    assert tokens == {(False, f"Bearer {TOKEN}"), (True, None)}


def test_revisions_and_the_cache(data, hub, online):
    first = hub.refs["main"]
    assert data.texts(ENGLISH, env=online) == ["one", "two", "three"]
    hub.push(FILES | {"en/train-1.json.gz": gzip.compress(json_lines(texts("five")))})
    assert data.texts(ENGLISH, env=online) == ["one", "two", "five"]
    assert data.texts(ENGLISH | {"revision": first}, env=online) == ["one", "two", "three"]
    assert "reused from the cache" in data.log
    offline = online | {"HF_HUB_OFFLINE": "1"}
    assert data.texts(ENGLISH, env=offline) == ["one", "two", "five"]
    data.run([{"path": MODEL, "name": "de"}], env=offline, code=1)
    assert "de/0.parquet of `owner/model` is not in the cache" in data.log
    found = hub.python(f"print(hf_hub_download({MODEL!r}, 'README.md', repo_type='dataset'))", offline)
    assert found.folder.read_bytes() == CARD


def hf_download(hub, online, options=""):
    hub.python(f"snapshot_download({MODEL!r}, repo_type='dataset', {options})", online)
    return online | {"HF_HUB_OFFLINE": "1"}


def test_what_the_hubs_client_downloaded_is_found_offline(data, hub, online):
    offline = hf_download(hub, online, "ignore_patterns='*/validation-*'")
    assert data.texts(ENGLISH, env=offline) == ["one", "two", "three"]
    assert "warning" not in data.log
    data.run([ENGLISH | {"split": "validation"}], env=offline, code=1)
    assert "en/validation-0.json.gz of `owner/model` is not in the cache" in data.log


def test_a_download_without_a_list_of_files_is_read_with_a_warning(data, hub, online):
    offline = hf_download(hub, online)
    shutil.rmtree(hub.home / "hub/datasets--owner--model/trees")  # Older clients keep none.
    assert data.texts(ENGLISH, env=offline) == ["one", "two", "three"]
    assert "warning: the cache has no list of the files of `owner/model`, so the 4 there are taken for all" in data.log
    hub.faults["listing"] = [whole(b"<html>")]
    assert data.texts(ENGLISH | {"revision": hub.refs["main"]}, env=online) == ["one", "two", "three"]
    data.run([ENGLISH], env=online)
    assert "reused from the cache" in data.log
    data.run([ENGLISH], env=offline)
    assert "warning" not in data.log


def test_a_card_alone_is_no_dataset(data, hub, online):
    hub.python(f"hf_hub_download({MODEL!r}, 'README.md', repo_type='dataset')", online)
    data.run([ENGLISH], env=online | {"HF_HUB_OFFLINE": "1"}, code=1)
    assert "the list of files of `owner/model` is not in the cache" in data.log


def one_file(word):
    return {"README.md": b"", "train.json.gz": gzip.compress(json_lines(texts(word)))}


def test_hashes_that_a_gate_masks_are_no_keys(data, hub, online):
    hub.is_gated = True
    for word in ("one", "two"):
        hub.push(one_file(word))
        assert "is a gated dataset" in data.refusal({"path": MODEL}, env=online | {"HF_TOKEN": "hf_noAccess"})
        assert not list(hub.home.glob(f"hub/*/.listings/{hub.refs['main']}.json"))
        assert data.texts({"path": MODEL}, env=online) == [word]
        assert "reused" not in data.log


@pytest.mark.parametrize("oid", ["*" * 64, "unknown"])
def test_a_stored_listing_without_real_hashes_confuses_no_two_datasets(data, hub, online, oid):
    for word in ("one", "two"):
        stored = hub.home / f"hub/datasets--owner--model/.listings/{hub.push(one_file(word))}.json"
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_text(json.dumps([{"type": "file", "path": "train.json.gz", "size": 1, "oid": oid}]))
        assert data.texts({"path": MODEL}, env=online) == [word]
        assert "*" not in stored.read_text()


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("my_dta", "my_data"),
        ("my_dta/chats", "my_data/chats.jsonl"),
        ("my_data/chats", "my_data/chats.jsonl"),
        ("my_dta/chats.jsonl", "my_data/chats.jsonl"),
    ],
)
def test_a_mistyped_local_path_is_suggested(data, hub, online, path, meant):
    (data.folder / "my_data").mkdir()
    data.file(texts("one"), "my_data/chats.jsonl")
    assert f'"{meant}"?' in data.refusal({"path": path}, env=online)
    assert data.texts({"path": meant}, env=online) == ["one"]


def test_a_mirror_that_names_commits_only_for_its_files(data, hub, online):
    hub.is_mirror = True
    hub.push({"train.jsonl": json_lines(texts("one")), "test.jsonl": json_lines(texts("two")), "notes.txt": b"x"})
    assert data.texts({"path": MODEL}, env=online) == ["one"]


def cut(body, count):
    return lambda handler, _: handler.answer(200, body=body[:count], length=len(body))


def test_listings_and_downloads_recover(data, hub, online):
    hub.faults["listing"] = [status(429, Retry_After=1), cut(b"[" + b" " * 50 + b"]", 20)]
    # The second answer ignores the Range, and the third has the wrong hash.
    hub.faults["store"] = [cut(SHARD, 9), cut(SHARD, 12), whole(SHARD[::-1]), status(429)]
    assert data.texts(ENGLISH, env=online) == ["one", "two", "three"]
    assert hub.store_starts()[:5] == [0, 9, 12, 0, 0]
    assert "trying again in 1s" in data.log


def listing(*names, link=None):
    body = json.dumps([{"type": "file", "path": name, "size": 1} for name in names]).encode()
    return lambda handler, _: handler.answer(200, {"Link": f'<{link}>; rel="next"'} if link else {}, body)


def test_a_listing_is_checked(data, hub, online):
    again = f"{hub.endpoint}/api/datasets/{MODEL}/tree/main"
    for faults, message in [
        ([listing("../../outside.jsonl")], "names a file outside the repository"),
        ([listing("a.jsonl", link=f"{address(hub.store)}/api/next")], "goes on at another server"),
        ([listing("a.jsonl", link=again), listing("b.jsonl", link=again)], "does not end"),
        ([whole(b"<html>")], "malformed"),
    ]:
        hub.faults["listing"] = faults
        data.run([ENGLISH], env=online, code=1)
        assert message in data.log
    assert not any(page.at_store for page in hub.pages)


def test_a_scripted_dataset_is_read_from_its_conversion_unless_that_is_partial(data, hub, online):
    hub.push({"model.py": b"raise SystemExit", "raw.txt": b"unused"})
    content = FILES["de/0.parquet"]
    hub.push({"de/train/0000.parquet": content, "en/partial-train/0000.parquet": content}, "refs/convert/parquet")
    assert data.texts({"path": MODEL, "name": "de"}, env=online) == ["eins", "zwei"]
    assert "converted only the start" in data.refusal(ENGLISH, env=online)


def test_a_stream_downloads_a_file_when_it_gets_there_and_saves_if_it_cannot(data, job, hub, online):
    settings = {"base_model": data.model, "reinit_weights": True, "datasets": None, "pretraining_dataset": [ENGLISH]}
    settings |= {"micro_batch_size": 1, "streaming_multipack_buffer_size": 1, "max_steps": 2}
    job.drover("train", job.config(**settings, output_dir="short"), env=online)
    assert downloads(hub) == ["en/train-0.json.gz"]
    config = job.config(**settings | {"max_steps": 3}, output_dir="long", auto_resume_from_checkpoints=True)
    failed = job.drover("train", config, env=online | {"HF_HUB_OFFLINE": "1"}, code=1)
    assert "The run is saved in long/checkpoint-2" in failed.stderr
    assert "Resuming from long/checkpoint-2" in job.drover("train", config, env=online).stderr
