"""Downloads from a mock Hub on the loopback address, and the cache that is shared with `huggingface_hub`."""

import json
import socket
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from mock_hub import FILES, MODEL, TOKEN, WEIGHTS, address, contents, cut_after, etag, finish, status, whole

ALL_PARTS = ("config", "tokenizer", "weights")


@pytest.fixture
def no_hub():
    """The variable for an endpoint that refuses connections."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}"}


def test_cold_start_downloads_and_warm_start_asks_once(hub):
    assert contents(hub.fetch(*ALL_PARTS).folder) == FILES
    assert hub.blobs() == sorted(etag(*file) for file in FILES.items())
    hub.requests.clear()
    assert hub.fetch(*ALL_PARTS).messages == ""
    assert [request.method for request in hub.requests] == ["HEAD"]
    hub.fetch(*ALL_PARTS, revision=hub.commit)
    assert len(hub.requests) == 1


def test_a_file_that_a_mirror_lacks_is_asked_for_again(hub):
    hub.is_mirror = True
    assert contents(hub.fetch(*ALL_PARTS).folder) == FILES
    hub.is_mirror = False
    hub.commits[hub.commit] = FILES | {"chat_template.jinja": b"{{ messages }}"}
    assert contents(hub.fetch(*ALL_PARTS).folder) == hub.commits[hub.commit]


def test_python_reads_our_cache_offline(hub):
    folder = hub.fetch(*ALL_PARTS).folder
    lines = hub.python(
        f"for name in {list(FILES)}: print(hf_hub_download('{MODEL}', name))\n"
        f"print(try_to_load_from_cache('{MODEL}', 'chat_template.jinja') is _CACHED_NO_EXIST)\n"
        "cache = scan_cache_dir(); print(cache.warnings, cache.size_on_disk)",
        {"HF_HUB_OFFLINE": "1"},
    ).lines
    assert lines == [*(str(folder / name) for name in FILES), "True", f"[] {sum(map(len, FILES.values()))}"]


def test_we_read_pythons_cache_offline(hub):
    hub.python(f"for name in {list(FILES)}: hf_hub_download('{MODEL}', name)")
    hub.requests.clear()
    assert contents(hub.fetch(*ALL_PARTS, env={"HF_HUB_OFFLINE": "1"}).folder) == FILES
    assert hub.requests == []
    hub.fetch(*ALL_PARTS)
    assert {request.method for request in hub.requests} == {"HEAD"}


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, from_file):
    if from_file:
        (hub.home / "token").write_text(TOKEN + "\r\n")
    hub.fetch("weights", env={} if from_file else {"HF_TOKEN": TOKEN})
    assert {(request.at_store, request.token) for request in hub.requests} == {(False, f"Bearer {TOKEN}"), (True, None)}
    assert not any(TOKEN.encode() in content for content in contents(hub.home / "hub").values())


def test_all_parts_come_from_the_first_commit(hub):
    def answer_then_move_main(handler, _):
        handler.do_HEAD()
        hub.push(FILES | {"model.safetensors": b"newer"})

    hub.faults["HEAD"] = [answer_then_move_main]
    first = hub.fetch(*ALL_PARTS)
    assert set(first.lines) == {str(first.folder)}
    assert contents(first.folder) == FILES
    hub.requests.clear()
    assert (hub.fetch(*ALL_PARTS).folder / "model.safetensors").read_bytes() == b"newer"
    assert {request.name for request in hub.requests if request.method == "GET"} == {"model.safetensors"}


def test_renamed_repositories_refs_and_cache_variable(hub):
    adapter = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"a", "tokenizer.json": b"[]"}
    hub.push(adapter, "refs/pr/1")
    for offline in ("0", "1"):
        env = {"HF_HUB_CACHE": "~/other", "HF_HUB_OFFLINE": offline}
        folder = hub.fetch("adapter", name="old/name", revision="refs/pr/1", env=env).folder
        assert folder.is_relative_to(hub.home / "other/models--old--name")
        assert contents(folder) == adapter


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([cut_after(1000), cut_after(5000)], [0, 1000, 6000]),
        ([cut_after(1000), whole(WEIGHTS)], [0, 1000]),
        ([status(503)], [0, 0]),
        ([whole(WEIGHTS[::-1])], [0, 0]),
        ([whole(WEIGHTS + b"more")], [0, 0]),
        ([cut_after(0, then=lambda: time.sleep(30))], [0, 0]),
    ],
    ids=["cut", "range ignored", "server error", "wrong bytes", "too long", "stalled"],
)
def test_downloads_recover(hub, faults, starts):
    hub.faults["store"] = list(faults)
    folder = hub.fetch("weights", env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"}).folder
    assert (folder / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.store_starts() == starts


def test_a_later_process_resumes_a_killed_download(hub):
    hub.faults["store"] = [cut_after(1000, then=lambda: time.sleep(30))]
    process = hub.start([hub.probe, MODEL, "main", "weights"])
    while not any(path.stat().st_size == 1000 for path in hub.home.glob("hub/*/blobs/*.incomplete")):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    finish(process, -9)
    assert (hub.fetch("weights").folder / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.store_starts() == [0, 1000]


def test_two_processes_download_once(hub):
    serving, second_is_waiting = threading.Event(), threading.Event()
    hub.faults["store"] = [cut_after(1000, then=lambda: (serving.set(), second_is_waiting.wait(30)))]
    first = hub.start([hub.probe, MODEL, "main", "weights"])
    assert serving.wait(30)
    second = hub.start([hub.probe, MODEL, "main", "weights"])
    assert "Waiting for another process" in second.stderr.readline()
    second_is_waiting.set()
    for process in (first, second):
        assert (finish(process).folder / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.store_starts() == [0, 1000]
    assert hub.blobs() == [etag("model.safetensors", WEIGHTS)]


def test_bytes_with_a_wrong_checksum_are_never_kept(hub):
    hub.faults = {"store": [whole(WEIGHTS[::-1])] * 2}
    assert "does not match its checksum" in hub.fetch("weights", code=1).messages
    hub.faults = {"GET": [whole(FILES["config.json"].upper())] * 2}
    assert "does not match its checksum" in hub.fetch("config", code=1).messages
    assert hub.blobs() == []


def test_retry_after_is_obeyed(hub):
    hub.faults["HEAD"] = [status(429, Retry_After=1)]
    start = time.monotonic()
    assert "trying again in 1s" in hub.fetch("config").messages
    assert time.monotonic() - start >= 1
    hub.faults["HEAD"] = [status(429, Retry_After=3600)]
    assert "Try again in 1h00m" in hub.fetch("weights", code=1).messages


def test_a_rate_limit_is_waited_out_as_by_the_hubs_client(hub):
    limit = status(429, RateLimit='"resolvers";r=0;t=1', RateLimit_Policy='"fixed window";"resolvers";q=3000;w=300')
    hub.faults["HEAD"] = [limit] * 2  # It does not wait after its first request.
    assert "Waiting 2.0s" in hub.python(f"hf_hub_download('{MODEL}', 'tokenizer.json')").messages
    hub.faults["HEAD"] = [limit]
    assert "The Hub's rate limit is reached (HTTP status 429); trying again in 2s" in hub.fetch("config").messages
    hub.faults["GET"] = [status(429, RateLimit='"api";r=7;t=3600, "resolvers"; r=0; t=0')]
    assert "trying again in 1s" in hub.fetch("weights").messages


def test_a_rate_limit_that_is_not_spent_or_too_long_is_not_waited_for(hub):
    hub.faults["HEAD"] = [status(429, RateLimit='"api";r=0;t=3599')]
    messages = hub.fetch("config", code=1).messages
    assert "has had too many requests" in messages and "Try again in 1h00m" in messages
    hub.faults["HEAD"] = [status(429, RateLimit='"api";r=5;t=3599'), status(503, RateLimit='"api";r=0;t=3599')]
    assert hub.fetch("config").messages == ""


def test_under_a_rate_limit_only_what_the_cache_lacks_is_waited_for(hub):
    hub.fetch("config")
    hub.faults["HEAD"] = [status(429, RateLimit='"resolvers";r=0;t=299')]
    assert "stays at the cache's commit" in hub.fetch("config").messages
    hub.faults["HEAD"] = [status(429, RateLimit='"resolvers";r=0;t=0')] * 2
    result = hub.fetch("config", "weights")
    assert "trying again in 1s" in result.messages and (result.folder / "model.safetensors").read_bytes() == WEIGHTS


def log_in(hub, seconds_left):
    """Leaves the files of a login through the browser, beside another token that has long expired."""
    hub.python(
        "from huggingface_hub.utils._auth import _save_token\n"
        "_save_token('hf_other', 'a', expires_at=1)\n"
        f"_save_token('{TOKEN}', 'oauth-owner', refresh_token='unused', expires_at={int(time.time()) + seconds_left})"
    )
    (hub.home / "token").write_text(TOKEN)


def test_an_expired_token_is_named_and_not_taken_for_a_missing_model(hub):
    log_in(hub, seconds_left=3600)
    assert "gives no model of that name" in hub.fetch("config", name="owner/private", code=2).messages
    log_in(hub, seconds_left=-60)
    expired = f"the access token in {hub.home}/token has expired"
    assert f"{expired}. Run `hf auth login` again" in hub.fetch("config", name="owner/private", code=2).messages
    hub.faults["HEAD"] = [status(401, X_Error_Code="GatedRepo")]
    assert expired in hub.fetch("config", code=2).messages
    assert hub.fetch("config").messages == ""
    hub.faults["HEAD"] = [status(401)]
    assert f"({expired}), so owner/model comes from the cache" in hub.fetch("config").messages


@pytest.mark.parametrize(
    ("said", "words"),
    [
        ('User Access Token "laptop" is expired', "has expired"),
        ("Invalid credentials in Authorization header", "is not valid"),
    ],
)
def test_the_hubs_word_on_a_token_is_passed_on(hub, said, words):
    hub.faults["HEAD"] = [status(401, X_Error_Message=said)]
    messages = hub.fetch("config", code=2, env={"HF_TOKEN": TOKEN}).messages
    assert f"the access token in HF_TOKEN {words}" in messages and "Set HF_TOKEN to a new one" in messages


def test_a_token_that_is_renewed_between_two_files_is_used(hub):
    (hub.home / "token").write_text("hf_old")
    hub.faults["GET"] = [lambda handler, _: ((hub.home / "token").write_text(TOKEN), handler.do_GET())]
    hub.fetch("config", "tokenizer")
    assert (hub.requests[0].token, hub.requests[-1].token) == ("Bearer hf_old", f"Bearer {TOKEN}")


@pytest.mark.parametrize(
    "name", ["outputs/frist", "ouputs/first", "Outputs/First", "./outputs/frist/", "outputs/first/mergd", "output"]
)
def test_a_mistyped_folder_is_suggested(hub, no_hub, name):
    (hub.home / "outputs/first/merged").mkdir(parents=True)
    (hub.home / "outputs/frisk").touch()
    meant = {"./outputs/frist/": "./outputs/first", "outputs/first/mergd": "outputs/first/merged", "output": "outputs"}
    suggestion = f'"{meant.get(name, "outputs/first")}"?'
    assert suggestion in hub.fetch("config", name=name, code=2).messages
    for env in ({"HF_HUB_OFFLINE": "1"}, no_hub):
        assert suggestion in hub.start([hub.probe, name, "main", "config"], env).communicate()[1]


def test_a_near_folder_hides_no_model_and_a_far_one_is_not_suggested(hub):
    (hub.home / "owner/models").mkdir(parents=True)
    assert contents(hub.fetch("config").folder) == {"config.json": FILES["config.json"]}
    assert "Did you mean" not in hub.fetch("config", name="owner/other", code=2).messages


def test_the_cache_stands_in_for_a_hub_out_of_reach(hub, no_hub):
    assert "is not in the cache, and the Hub" in hub.fetch("config", code=1, env=no_hub).messages
    assert "Unset HF_HUB_OFFLINE" in hub.fetch("config", code=1, env={"HF_HUB_OFFLINE": "yes"}).messages
    folder = hub.fetch("config", "tokenizer").folder
    hub.faults["HEAD"] = [status(503)]
    for env in ({}, no_hub):
        result = hub.fetch("config", "tokenizer", env=env)
        assert result.folder == folder
        assert result.messages.count("\n") == 1
        assert "comes from the cache" in result.messages
    messages = hub.fetch("weights", code=1, env=no_hub).messages
    assert "model.safetensors or" in messages
    assert "trying again" not in messages


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        (lambda *_: time.sleep(30), 1),
        (lambda handler, _: setattr(handler, "close_connection", True), 3),
        (status(503), 3),
    ],
    ids=["silent", "hangs up", "failing"],
)
def test_a_hub_that_never_answers_is_given_up_quickly(hub, fault, requests):
    hub.faults["HEAD"] = [fault] * 10
    assert "out of reach" in hub.fetch("config", code=1, env={"HF_HUB_ETAG_TIMEOUT": "1"}).messages
    assert len(hub.requests) == requests


def test_refusals_name_their_cause(hub):
    assert "gives no model of that name" in hub.fetch("config", name="owner/other", code=2).messages
    assert "run.yaml:1: `owner/model` has no revision `v9`" in hub.fetch("config", revision="v9", code=2).messages
    hub.faults["HEAD"] = [status(403, X_Error_Code="GatedRepo")] * 2
    assert "set HF_TOKEN" in hub.fetch("config", code=2).messages
    assert "is a gated model" in hub.fetch("config", code=2, env={"HF_TOKEN": TOKEN}).messages
    assert "Copy the token again" in hub.fetch("config", code=2, env={"HF_TOKEN": TOKEN + "\nA: b"}).messages
    assert "HF_ENDPOINT: " in hub.fetch("config", code=2, env={"HF_ENDPOINT": "hub"}).messages
    assert "cannot be a revision" in hub.fetch("config", revision="../up", code=2).messages
    hub.is_mirror = True
    assert "gives no model of that name" in hub.fetch("config", name="owner/other", code=2).messages
    assert not (hub.home / "hub").exists()


def test_folders_and_paths_need_no_hub(hub):
    (hub.home / MODEL).mkdir(parents=True)
    (hub.home / "file").touch()
    assert hub.fetch("weights").lines == [MODEL]
    for name in ("./absent", "../absent", "~/absent", "a/b/c", "absent/", hub.home / "absent"):
        assert "looks like a path" in hub.fetch("config", name=name, code=2).messages
    assert "is a file" in hub.fetch("config", name="file", code=2).messages
    assert "Give the Hub id alone" in hub.fetch("config", name=f"{hub.endpoint}/{MODEL}", code=2).messages
    assert hub.requests == []


@pytest.mark.parametrize("is_mirror", [False, True])
def test_old_formats_get_the_command_that_converts_them(hub, is_mirror):
    hub.is_mirror = is_mirror
    hub.push({"config.json": b"{}", "pytorch_model.bin": b"a", "tokenizer.model": b"b"})
    for part, old in (("weights", "pytorch_model.bin"), ("tokenizer", "tokenizer.model")):
        messages = hub.fetch(part, code=2).messages
        assert f"only {old}" in messages
        assert f"from_pretrained('{MODEL}', revision='main').save_pretrained('converted')" in messages
    assert "has no adapter_model.safetensors" in hub.fetch("adapter", code=2).messages
    assert {request.method for request in hub.requests} == {"HEAD"}


def test_shards_are_fetched_and_their_names_checked(hub):
    def push(*shards):
        index = json.dumps({"weight_map": {str(number): shard for number, shard in enumerate(shards)}}).encode()
        files = {"model.safetensors.index.json": index, "a.safetensors": b"a", "in/b c.safetensors": b"b"}
        return hub.commits[hub.push(files)]

    files = push("a.safetensors", "in/b c.safetensors", "a.safetensors")
    assert contents(hub.fetch("weights").folder) == files
    push("gone.safetensors")
    assert "lacks gone.safetensors" in hub.fetch("weights", code=2).messages
    for shard in ("../../up.safetensors", f"{hub.home}/a.safetensors", "a\0.safetensors", "a.bin", "", 3):
        push(shard)
        assert "not a safetensors file inside the repository" in hub.fetch("weights", code=2).messages


def test_names_in_headers_are_checked(hub):
    hub.faults["HEAD"] = [status(200, X_Repo_Commit="../../up", ETag="a")]
    assert "names no commit" in hub.fetch("weights", code=1).messages
    hub.faults["HEAD"] = [status(200, X_Repo_Commit=hub.commit, ETag="../../up")] * 2
    assert "no usable etag" in hub.fetch("weights", code=1).messages
    hub.faults["HEAD"] = [status(302, Location=(hub.home / "token").as_uri())]
    assert "invalid or not secure" in hub.fetch("weights", code=1).messages


def test_certificate_variables_are_honoured(hub):
    key, certificate = hub.home / "key.pem", hub.home / "certificate.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=hub",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    openssl = Path(sys.prefix) / "bin/openssl"
    subprocess.run([openssl, *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub.endpoint = address(hub.serve(tls)).replace("http", "https")
    assert "SSL_CERT_FILE" in hub.fetch("config", code=1).messages
    for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        assert hub.fetch("config", env={variable: certificate}).messages == ""
    assert "not secure" in hub.fetch("weights", code=1, env={"SSL_CERT_FILE": certificate}).messages
