"""A mock for the Hub, on the loopback address. Its one repository is both a model and a dataset."""

import hashlib
import json
import os
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote

MODEL = "owner/model"
TOKEN = "hf_notARealToken"
WEIGHTS = random.Random(0).randbytes(300_000)
FILES = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
    "model.safetensors": WEIGHTS,
}
LARGE = (".safetensors", ".parquet", ".gz")


def etag(name, content):
    if name.endswith(LARGE):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, headers=None, body=b"", length=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body) if length is None else length, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        if length is not None:
            self.close_connection = True

    def do_GET(self):
        hub = self.server.hub
        if self.path.startswith("/api/"):
            return self.list_files() if "/tree/" in self.path else self.describe()
        repository, _, file = self.path.removeprefix("/datasets")[1:].partition("/resolve/")
        revision, name = map(unquote, file.split("/", 1))
        at_store = self.server is hub.store
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.requests.append(
            SimpleNamespace(
                method=self.command, name=name, at_store=at_store, start=start, token=self.headers["Authorization"]
            )
        )
        faults = hub.faults.get("store" if at_store else self.command)
        if faults:
            return faults.pop(0)(self, start)
        commit = hub.refs.get(revision, revision)
        if repository == "old/name":
            return self.answer(307, {"Location": self.path.replace("old/name", MODEL)})
        if repository != MODEL:
            return self.refuse(401, {"X-Error-Code": "RepoNotFound"})
        if commit not in hub.commits:
            return self.refuse(404, {"X-Error-Code": "RevisionNotFound"})
        if name not in hub.commits[commit]:
            return self.refuse(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if hub.is_gated and name != "README.md" and not self.has_token():
            return self.refuse(401, {"X-Error-Code": "GatedRepo"})
        content = hub.commits[commit][name]
        headers = {"X-Repo-Commit": commit, "ETag": f'"{etag(name, content)}"'}
        if name.endswith(LARGE) and not at_store and not hub.is_mirror:
            location = f"{address(hub.store)}/{MODEL}/resolve/{commit}/{quote(name)}"
            linked = {"X-Linked-Etag": headers.pop("ETag"), "X-Linked-Size": len(content), "Location": location}
            return self.answer(302, headers | linked)
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self.answer(206 if start else 200, headers, content[start:])

    do_HEAD = do_GET

    def list_files(self):
        hub = self.server.hub
        path, _, query = self.path.partition("?")
        first = int(parse_qs(query).get("cursor", [0])[0])
        hub.pages.append(SimpleNamespace(first=first, at_store=self.server is hub.store))
        if faults := hub.faults.get("listing"):
            return faults.pop(0)(self, first)
        revision = unquote(path.split("/tree/")[1])
        if not path.startswith(f"/api/datasets/{MODEL}/") or hub.refs.get(revision, revision) not in hub.commits:
            return self.refuse(404, {})
        entries = [{"type": "directory", "path": "data", "oid": "0" * 40}] + [
            {"type": "file", "path": name, "size": len(content), "oid": etag(name, content)}
            | self.large_file(name, content)
            for name, content in hub.commits[hub.refs.get(revision, revision)].items()
        ]
        link = f'<{hub.endpoint}{path}?recursive=true&cursor={first + 2}>; rel="next"'
        self.answer(
            200, {"Link": link} if first + 2 < len(entries) else {}, json.dumps(entries[first : first + 2]).encode()
        )

    def has_token(self):
        return self.server is self.server.hub.store or self.headers["Authorization"] == f"Bearer {TOKEN}"

    def large_file(self, name, content):
        oid = "*" * 64 if self.server.hub.is_gated and not self.has_token() else etag(name, content)
        return {"lfs": {"oid": oid, "size": len(content), "pointerSize": 130}} if name.endswith(LARGE) else {}

    def describe(self):
        self.answer(200, body=json.dumps({"id": MODEL, "sha": self.server.hub.refs["main"]}).encode())

    def refuse(self, status, headers):
        self.answer(*((404,) if self.server.hub.is_mirror else (status, headers)))


def address(server):
    return f"http://127.0.0.1:{server.server_port}"


class Hub:
    """The Hub and its store of large files. `faults` holds answers that replace the next request of a kind."""

    def __init__(self, programs, home):
        self.probe, self.home = programs / "hub_probe", home
        self.commits, self.refs, self.faults, self.requests, self.servers = {}, {}, {}, [], []
        self.is_mirror, self.is_gated, self.pages = False, False, []
        self.endpoint, self.store = address(self.serve()), self.serve()
        self.commit = self.push(FILES)

    def serve(self, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return server

    def push(self, files, ref="main"):
        commit = self.refs[ref] = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        return commit

    def start(self, command, env=None):
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        variables = {"HOME": self.home, "HF_HOME": self.home, "HF_ENDPOINT": self.endpoint, **inherited, **(env or {})}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.home, env=variables, text=True, **pipes)

    def fetch(self, *parts, name=MODEL, revision="main", code=0, env=None):
        return finish(self.start([self.probe, name, revision, *parts], env), code)

    def python(self, code, env=None):
        return finish(self.start([sys.executable, "-c", f"from huggingface_hub import *\n{code}"], env))

    def blobs(self):
        return sorted(path.name for path in (self.home / "hub/models--owner--model/blobs").iterdir())

    def store_starts(self):
        return [request.start for request in self.requests if request.at_store]


def finish(process, code=0):
    output, messages = process.communicate(timeout=60)
    assert process.returncode == code, messages
    assert TOKEN not in output + messages
    return SimpleNamespace(lines=output.splitlines(), folder=Path(output.partition("\n")[0]), messages=messages)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def status(number, **headers):
    return lambda handler, _: handler.answer(number, {name.replace("_", "-"): headers[name] for name in headers})


def whole(body):
    return lambda handler, _: handler.answer(200, body=body)


def cut_after(count, then=lambda: None):
    def fault(handler, start):
        headers = {"Content-Range": f"bytes {start}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}"}
        handler.answer(206, headers, WEIGHTS[start : start + count], length=len(WEIGHTS) - start)
        then()

    return fault
