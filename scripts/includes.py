"""Reads the #include lines of C++ files, for the lint scripts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIRECTIVE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


@dataclass(frozen=True)
class Include:
    line: int
    name: str
    file: Path | None  # None for a header from outside the searched folders.


def includes_of(source: Path, search_folders: Iterable[Path]) -> list[Include]:
    """Every include, whatever #if it stands under, looked up beside `source` and then in `search_folders`."""
    folders = [source.parent, *search_folders]
    includes = []
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
        if match := DIRECTIVE.match(line):
            candidates = (folder / match[1] for folder in folders)
            file = next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)
            includes.append(Include(number, match[1], file))
    return includes
