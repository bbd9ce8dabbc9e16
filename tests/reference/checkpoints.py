"""Reads and damages checkpoints by docs/checkpoints.md alone."""

import hashlib
import json


def digest(content):
    return hashlib.sha256(content).hexdigest()


def assert_whole(folder):
    text = (folder / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["sha256"] == digest(text.split(b"\n", 1)[1])
    files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    del files["manifest.json"]
    assert manifest["files"] == {name: {"bytes": len(data), "sha256": digest(data)} for name, data in files.items()}


def reseal(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text()) | changes
    del manifest["sha256"]
    rest = json.dumps(manifest, indent=1).split("\n", 1)[1]
    (folder / "manifest.json").write_text(f'{{"sha256": "{digest(rest.encode())}",\n{rest}')


def flip_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) * 2 // 3] ^= 1
    file.write_bytes(content)


def contents_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
