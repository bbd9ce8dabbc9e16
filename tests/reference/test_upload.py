"""Uploads, to a server on the loopback address that also takes those of the Hub's own client."""

import base64
import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import ModelCard
from mock_hub import TOKEN, address, contents
from parity import FRESH_LORA, TEN_ADAMW_STEPS
from tiny_models import load_model, write_model


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.hub.respond(self, body)
        text = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(text))
        self.send_header("ETag", hashlib.md5(body).hexdigest())
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_PUT = do_POST


def account(role, name="owner", orgs=None, scopes=None):
    """What the Hub tells of a token. `orgs` has the user's role in each, and `scopes` the permissions for each user."""
    scoped = [{"entity": {"type": "user", "name": user}, "permissions": each} for user, each in (scopes or {}).items()]
    return {
        "name": name,
        "orgs": [{"name": org, "roleInOrg": each} for org, each in (orgs or {}).items()],
        "auth": {"accessToken": {"role": role} | ({"fineGrained": {"scoped": scoped}} if scopes else {})},
    }


class WritableHub:
    """One repository, and a store at another origin for its large files. `faults` has statuses for a word of a path."""

    def __init__(self):
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.endpoint, self.store = map(address, self.servers)
        self.private, self.commits, self.parts, self.objects, self.faults, self.part_bytes = None, [], {}, {}, {}, None
        self.token, self.account, self.after_check = TOKEN, account("write"), lambda: None

    def respond(self, request, body):
        path, at_store = request.path, request.server is self.servers[1]
        for word, statuses in self.faults.items():
            if word in path and statuses:
                return statuses.pop(0), {}
        if at_store:
            assert request.headers["Authorization"] is None
            self.parts[hashlib.md5(body).hexdigest()] = self.objects[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if "/complete" not in path and request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {}
        if path.endswith("/commit/main"):
            return self.commit(list(map(json.loads, body.splitlines())))
        return self.call(path, json.loads(body or "{}"))

    def call(self, path, given):
        if path == "/api/whoami-v2":
            self.after_check()
            return 200, self.account
        if path == "/api/repos/create":
            assert (given["organization"], given["name"]) == ("owner", "model")
            self.private = given.get("private", False)
            return 200, {"url": f"{self.endpoint}/owner/model"}
        if self.private is None:
            return 404, {}
        if path == "/api/models/owner/model/auth-check/write":
            return 403 if self.account["auth"]["accessToken"]["role"] == "read" else 200, {}
        if path == "/api/models/owner/model":
            names = self.commits[-1] if self.commits else []
            return 200, {"private": self.private, "siblings": [{"rfilename": name} for name in names]}
        if path == "/api/models/owner/model/preupload/main":
            modes = {
                file["path"]: "lfs" if file["path"].endswith(".safetensors") else "regular" for file in given["files"]
            }
            return 200, {"files": [{"path": name, "uploadMode": modes[name], "shouldIgnore": False} for name in modes]}
        if path == "/owner/model.git/info/lfs/objects/batch":
            return 200, {"objects": [each | self.actions(each) for each in given["objects"]]}
        if path == "/complete":
            whole = b"".join(self.parts[part["etag"]] for part in given["parts"])
            self.objects[hashlib.sha256(whole).hexdigest()] = whole
        return (200, {}) if given.get("oid") in self.objects else (404, {})

    def actions(self, pointer):
        if pointer["oid"] in self.objects:
            return {}
        upload = {"href": f"{self.store}/whole"}
        if self.part_bytes:
            parts = {str(number + 1): f"{self.store}/part" for number in range(-(-pointer["size"] // self.part_bytes))}
            upload = {"href": f"{self.endpoint}/complete", "header": parts | {"chunk_size": str(self.part_bytes)}}
        return {"actions": {"upload": upload, "verify": {"href": f"{self.endpoint}/verify"}}}

    def commit(self, lines):
        assert lines[0]["key"] == "header"
        files = dict(self.commits[-1]) if self.commits else {}
        for key, value in (line.values() for line in lines[1:]):
            if key == "deletedFile":
                del files[value["path"]]
            else:
                files[value["path"]] = (
                    self.objects[value["oid"]] if key == "lfsFile" else base64.b64decode(value["content"])
                )
        self.commits.append(files)
        return 200, {"commitUrl": f"{self.endpoint}/owner/model/commit/{'a' * 40}", "commitOid": "a" * 40}


@pytest.fixture
def server(job, monkeypatch):
    write_model(job.model, "llama")
    hub = WritableHub()
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield hub
    for each in hub.servers:
        each.shutdown()
        each.server_close()


@pytest.mark.parametrize("part_bytes", [None, 20_000])
def test_the_export_goes_up_privately_in_one_commit_as_with_the_hubs_client(job, server, part_bytes, monkeypatch):
    from huggingface_hub import CommitOperationAdd, HfApi, constants

    server.part_bytes = part_bytes
    server.faults = {"/whole": [503], "/part": [503]}
    run = job.train(**TEN_ADAMW_STEPS, hub_model_id="owner/model", save_steps=5)
    (files,) = server.commits
    assert server.private and set(files) == {"README.md", "config.json", "generation_config.json", "model.safetensors"}
    assert files.items() <= contents(run.output).items()
    assert not any(TOKEN.encode() in content for content in [run.stderr.encode(), *contents(run.output).values()])
    card = ModelCard(files["README.md"].decode())
    assert (
        card.data.library_name == "transformers"
        and str(job.folder) not in card.content
        and "| `step` | 10 |" in card.text
    )

    server.objects.clear()
    server.commits.clear()
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    additions = [CommitOperationAdd(name, run.output / name) for name in files if name != "README.md"]
    HfApi(server.endpoint, token=TOKEN).create_commit("owner/model", additions, commit_message="the same")
    assert server.commits[0] | {"README.md": files["README.md"]} == files


def test_a_pushed_checkpoint_replaces_the_earlier_weights_and_keeps_other_files(job, drover, server):
    run = job.train(**TEN_ADAMW_STEPS | FRESH_LORA, save_steps=5)
    server.private, server.commits = False, [{"model.safetensors": b"old", "notes.txt": b"mine"}]
    result = drover("export", run.output / "checkpoint-5", "exported", "--push", "model")
    assert "stays public" in result.stderr
    assert set(server.commits[1]) == {*contents(job.folder / "exported"), "notes.txt"}
    assert "adapter_model.safetensors" in server.commits[1]
    assert b"library_name: peft" in server.commits[1]["README.md"]
    assert f"whose base model is {job.model}" in drover("export", run.output, "--push", "model").stderr


@pytest.mark.parametrize("step", ["/repos/create", "/whole", "/commit"])
def test_a_failed_upload_leaves_the_result_whole(job, server, step):
    server.faults = {step: [403]}
    run = job.train(hub_model_id="owner/model", code=1)
    assert "The upload failed" in run.stderr and "is complete" in run.stderr and not server.commits
    assert load_model(run.output) is not None
    assert f"Uploading the model {run.output}" in job.drover("export", run.output, "--push", "owner/model").stderr
    assert server.private and server.commits[0]["model.safetensors"] == contents(run.output)["model.safetensors"]


def test_what_would_fail_is_refused_before_training(job, server, monkeypatch):
    assert "`owner/name`" in job.refusal(hub_model_id="../model")
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setenv("HF_TOKEN_PATH", str(job.folder / "no-token"))
    assert "needs an access token" in job.refusal(hub_model_id="owner/model")


@pytest.mark.parametrize(
    ("token", "exists", "reason"),
    [
        (account("read"), False, "it may only read"),
        (account("read"), True, "the Hub denies it"),
        (account("write", "guest"), False, 'it belongs to "guest", who is not a member of `owner`'),
        (account("write", "guest", {"owner": "read"}), False, '"guest" may only read in `owner`'),
        (account("fineGrained", scopes={"owner": ["repo.content.read"], "b": ["repo.write"]}), False, "it has no perm"),
    ],
)
def test_a_token_that_may_not_write_is_refused_before_training(job, server, token, exists, reason):
    server.account, server.private = token, True if exists else None
    refusal = job.refusal(hub_model_id="owner/model")
    assert f"the access token in HF_TOKEN cannot write to `owner/model`: {reason}" in refusal
    assert "Training" not in refusal and TOKEN not in refusal


@pytest.mark.parametrize(
    "token",
    [account("write", "guest", {"Owner": "contributor"}), account("fineGrained", scopes={"owner": ["repo.write"]})],
)
def test_a_token_that_may_make_the_repository_passes(job, server, token):
    server.account = token
    assert "access token" not in job.train(hub_model_id="owner/model").stderr and len(server.commits) == 1


def test_a_revoked_token_stops_a_run_and_a_hub_that_is_down_does_not(job, server):
    server.token = "hf_another"
    assert "the access token in HF_TOKEN is not valid" in job.refusal(hub_model_id="owner/model")
    server.token, server.faults = TOKEN, {"auth-check": [503]}
    assert "so the upload may fail" in job.train(hub_model_id="owner/model").stderr and len(server.commits) == 1


def test_the_token_is_read_again_for_the_upload(job, server, monkeypatch):
    file = job.folder / "token"
    file.write_text(TOKEN)
    (job.folder / "stored_tokens").write_text(f"[a]\nhf_token = {TOKEN}\nexpires_at = {int(time.time()) + 7200}\n")
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setenv("HF_TOKEN_PATH", str(file))

    def renew():
        server.token = "hf_renewed"
        file.write_text(server.token)

    server.after_check = renew
    assert "`hf auth whoami` renews it" in job.train(hub_model_id="owner/model").stderr
    assert len(server.commits) == 1
