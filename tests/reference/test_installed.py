"""An installed copy: the program, its completion, and the library through the example."""

import json
import os
import re

import pytest
from conftest import ROOT, Drover, run
from parity import TEN_ADAMW_STEPS, Job, Run
from tiny_models import write_model, write_tokenizer


@pytest.fixture(scope="module")
def tools(programs):
    """CMake and the compiler, from the build's own cache."""
    cache = (programs.parent / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(CMAKE_COMMAND|CMAKE_CXX_COMPILER|CMAKE_MAKE_PROGRAM):\w+=(.*)$", cache, re.MULTILINE))


@pytest.fixture(scope="module")
def prefix(programs, tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(tools["CMAKE_COMMAND"], "--install", programs.parent, "--prefix", folder)
    return folder


def test_the_program_finds_its_parts(prefix, tmp_path):
    job = Job(Drover(prefix / "bin", tmp_path), tmp_path)
    job.drover.program = prefix / "bin/drover"
    write_tokenizer(write_model(job.model, "llama"))
    (tmp_path / "data.csv").write_text("text\nthe quick fox\nthe lazy dog\n")
    assert job.train("--nproc", 2, datasets=[{"path": "data.csv"}]).column("step") == [1]
    assert str(ROOT) not in run("ldd", prefix / "bin/drover", prefix / "lib/libdrover.so").replace(str(prefix), "")


def test_bash_completes_verbs_flags_and_keys(prefix):
    def complete(*words):
        script = 'source "$0"; COMP_WORDS=(drover "$@"); COMP_CWORD=$#; _drover; echo "${COMPREPLY[@]}"'
        return run("bash", "-c", script, prefix / "share/bash-completion/completions/drover", *words).split()

    assert complete("p") == ["plan", "preprocess"]
    assert complete("train", "run.yaml", "--learning-rate") == ["--learning-rate", "--learning-rate-end"]
    assert complete("export", "--pu") == ["--push", "--public"] and complete("train", "ru") == []


def test_the_example_builds_against_the_library_and_stops_a_run(prefix, tools, programs, job):
    build = job.folder / "build"
    settings = [f"-D{name}={tools[name]}" for name in ("CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM")]
    run(
        tools["CMAKE_COMMAND"],
        "-S",
        ROOT / "examples/api",
        "-B",
        build,
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        *settings,
    )
    run(tools["CMAKE_COMMAND"], "--build", build)

    write_tokenizer(write_model(job.model, "llama"))
    texts = job.dataset([{"text": "the quick fox"}] * 4)
    settings = TEN_ADAMW_STEPS | {
        "datasets": texts,
        "test_datasets": texts,
        "global_batch_size": 4,
        "micro_batch_size": 2,
        "eval_steps": 100,
    }
    losses = job.train(**settings).column("loss")
    assert losses[4] < min(losses[:4])
    command = [build / "stop_early", job.config(**settings, output_dir="out"), (losses[3] + losses[4]) / 2, "the"]
    environment = os.environ | {"XDG_CACHE_HOME": str(job.folder / "cache")}
    for launcher in ([], [programs / "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]):
        lines = run(*launcher, *command, cwd=job.folder, env=environment).splitlines()
        assert [line.split(":")[0] for line in lines[:11]] == [
            *["planned 10 steps", "begin at 1"],
            *(f"step {step}" for step in range(1, 6)),
            *["saved checkpoint-5", "evaluation", "end at 5", "trained"],
        ]
        assert Run(job.folder / "out").column("loss") == pytest.approx(losses[:5], rel=1e-4)
        evaluated = json.loads(job.run("evaluate", "--json", **settings, base_model="out").stdout)["eval_loss"]
        assert float(lines[10].split()[1]) == pytest.approx(evaluated, rel=1e-4)
