"""The lint scripts, on small projects made for each test."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent.parent / "scripts"
CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")

ORDERED_PROJECT = {
    "src/folders.txt": "base\ntext/jinja\ntext\nbackend/kernels/cpu\nbackend/kernels/gpu\ncomm\n",
    "src/base/log.h": "#include <string>\n",
    "src/text/jinja/parser.h": '#include "base/log.h"\n',
    "src/text/chat.h": '#include "text/jinja/parser.h"\n',
    "src/backend/kernels/types.h": '#include "base/log.h"\n',
    "src/backend/kernels/cpu/norm.cpp": '#include "backend/kernels/types.h"\n',
    "src/comm/comm.cpp": '#include <ATen/core/Tensor.h>\n#include "backend/kernels/types.h"\n',
}
TIDY_PROJECT = {
    ".clang-tidy": "Checks: '-*,modernize-use-nullptr'\nWarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n",
    "src/base/inner.h": "#pragma once\nint* inner();\n",
    "src/base/outer.h": '#pragma once\n#include "inner.h"\n',
    "src/text/user.cpp": '#include "base/outer.h"\n',
    "src/text/alone.cpp": "int alone();\n",
}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def run_script(name, root, *words):
    return subprocess.run([sys.executable, SCRIPTS / name, "--root", root, *words], capture_output=True, text=True)


def run_tidy(root, flags=""):
    """All projects in one folder have one cache."""
    commands = [
        {"directory": str(root / "build"), "file": str(file), "command": f"c++ -I{root}/src {flags} -c {file}"}
        for file in root.rglob("*.cpp")
    ]
    write_files(root, {"build/compile_commands.json": json.dumps(commands)})
    return run_script("cached_tidy.py", root, CLANG_TIDY, root / "build", root.parent / "cache")


def test_includes_of_earlier_folders_pass(tmp_path):
    write_files(tmp_path, ORDERED_PROJECT)
    result = run_script("check_folder_order.py", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("file", "text", "problem"),
    [
        ("src/base/a.cpp", '\n#include "text/chat.h"', ":2: text/chat.h is not in base"),
        ("src/base/a.cpp", "#  include <text/chat.h>", ":1: text/chat.h is not in base"),
        ("src/text/jinja/a.cpp", '#include "../chat.h"', ":1: ../chat.h is not in text/jinja"),
        ("src/text/a.h", '#include "backend/kernels/types.h"', ":1: backend/kernels/types.h is not in text"),
        ("src/text/extra/a.cpp", "", ": its folder is not listed"),
        ("src/backend/kernels/a.cpp", "", ": its folder is not listed"),
        ("src/backend/kernels/a.h", "#include <c10/util/Half.h>", ":1: c10/util/Half.h is LibTorch"),
        ("src/comm/a.cpp", "#include <ATen/ATen.h>", ":1: ATen/ATen.h is an umbrella"),
        ("src/text/jinja/a.cpp", "namespace drover {", ":1: drover is not within its folder's drover::text"),
        ("tests/unit/a.cpp", "#include <torch/torch.h>", ":1: torch/torch.h is an umbrella"),
    ],
)
def test_a_broken_rule_is_named_with_its_place(tmp_path, file, text, problem):
    write_files(tmp_path, ORDERED_PROJECT | {file: text})
    result = run_script("check_folder_order.py", tmp_path)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith(file + problem)


@pytest.mark.parametrize(
    ("edits", "flags", "checked"),
    [
        ({}, "", 0),
        ({"src/text/alone.cpp": "int other();\n"}, "", 1),
        ({"src/base/inner.h": "int* other();\n"}, "", 1),
        ({".clang-tidy": "Checks: '-*,modernize-use-override'\n"}, "", 2),
        ({}, "-DNDEBUG", 2),
    ],
)
def test_a_second_clone_checks_only_what_differs(tmp_path, edits, flags, checked):
    write_files(tmp_path / "first", TIDY_PROJECT)
    write_files(tmp_path / "second", TIDY_PROJECT | edits)
    assert "2 of 2 sources" in run_tidy(tmp_path / "first").stdout
    result = run_tidy(tmp_path / "second", flags)
    assert result.returncode == 0
    assert f"{checked} of 2 sources" in result.stdout


def test_a_finding_is_never_cached(tmp_path):
    write_files(tmp_path / "project", TIDY_PROJECT | {"src/base/inner.h": "inline int* inner() { return 0; }\n"})
    for checked in (2, 1):
        result = run_tidy(tmp_path / "project")
        assert result.returncode == 1
        assert f"{checked} of 2 sources" in result.stdout
        assert "inner.h:1:30: error: use nullptr" in result.stderr
