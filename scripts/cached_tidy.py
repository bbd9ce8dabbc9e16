"""Runs clang-tidy on every source of a build, except those that have passed before with the same inputs."""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from includes import ROOT, includes_of


@dataclass(frozen=True)
class Source:
    file: Path
    command: str
    search_folders: list[Path]


def read_sources(build: Path) -> list[Source]:
    sources = []
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        directory = Path(entry["directory"])
        words = shlex.split(entry["command"])
        folders = [directory / word.removeprefix("-I") for word in words if word.startswith("-I")]
        sources.append(Source((directory / entry["file"]).resolve(), " ".join(words), folders))
    return sources


class Tidy:
    def __init__(self, program: Path, build: Path, cache: Path, root: Path) -> None:
        self.root = root
        self.cache = cache
        self.command = [str(program), "-p", str(build), "--quiet"]
        # The environment's own compiler searches there unasked. The folder's name stands for the libraries in it.
        environment = os.environ.get("DROVER_ENV")
        self.extra_flags = [f"--extra-arg=-isystem{environment}/include"] if environment else []
        self.extra_flags.append("--extra-arg=-Wno-unknown-warning-option")  # The commands are GCC's.
        version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
        self.version = [line for line in version.splitlines() if "Host CPU" not in line]

    def inputs(self, source: Source) -> set[Path]:
        """The source, the project's headers that it reaches, and the .clang-tidy files that apply."""
        files = {source.file}
        unread = [source.file]
        while unread:
            for include in includes_of(unread.pop(), source.search_folders):
                if include.file and include.file.is_relative_to(self.root) and include.file not in files:
                    files.add(include.file)
                    unread.append(include.file)
        settings = (folder / ".clang-tidy" for folder in source.file.parents if folder.is_relative_to(self.root))
        return files | {file for file in settings if file.is_file()}

    def stamp(self, source: Source) -> Path:
        """The file that records a pass. Its name does not depend on where the project lies."""
        contents = [f"{file} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in sorted(self.inputs(source))]
        key = "\n".join([*self.version, *self.extra_flags, source.command, *contents])
        return self.cache / hashlib.sha256(key.replace(str(self.root), "ROOT").encode()).hexdigest()

    def check(self, source: Source) -> str | None:
        """The findings, or None for a pass."""
        stamp = self.stamp(source)
        result = subprocess.run([*self.command, *self.extra_flags, source.file], capture_output=True, text=True)
        if result.returncode != 0:
            return f"{result.stdout}{result.stderr}{source.file}: clang-tidy ended with {result.returncode}"
        if stamp == self.stamp(source):  # A file that was edited meanwhile has not been checked.
            stamp.touch()
        return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clang_tidy", type=Path)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("cache", type=Path, help="the folder that records passes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--root", type=Path, default=ROOT, help="the project's folder")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    tidy = Tidy(options.clang_tidy, options.build, options.cache, options.root.resolve())
    sources = read_sources(options.build)
    unchecked = [source for source in sources if not tidy.stamp(source).exists()]
    print(f"clang-tidy: {len(unchecked)} of {len(sources)} sources to check", flush=True)

    failures = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for finished in as_completed([pool.submit(tidy.check, source) for source in unchecked]):
            if findings := finished.result():
                failures += 1
                print(findings, file=sys.stderr, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
