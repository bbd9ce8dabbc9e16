"""Fixtures for the tests that compare Drover's programs with the Python references."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def programs():
    """The folder with `drover` and the probes."""
    return Path(os.environ.get("DROVER_BIN", ROOT / "build/release/bin"))


def wait_for(process, words):
    """Reads its standard error up to a line with `words`."""
    assert any(words in line for line in process.stderr), f"it ended with {process.wait()} before {words!r}"


class Drover:
    """Runs `drover` in a folder, with a data cache of its own."""

    def __init__(self, programs, folder):
        self.programs = programs
        self.folder = folder
        self.started = []

    def start(self, *words, env=None, launcher=(), **options):
        hub_home = os.environ.get(
            "HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
        )
        caches = {"HF_HOME": str(hub_home), "XDG_CACHE_HOME": str(self.folder / "cache")}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = list(map(str, [*launcher, self.programs / "drover", *words]))
        environment = os.environ | caches | (env or {})
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **pipes, **options))
        return self.started[-1]

    def __call__(self, *words, code=0, stdin="", **options):
        """Waits for it, and checks the exit code unless that is None."""
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(stdin)
        assert code in (process.returncode, None), stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@pytest.fixture
def drover(programs, tmp_path):
    runner = Drover(programs, tmp_path)
    yield runner
    for process in runner.started:
        with process:
            process.kill()


@pytest.fixture
def job(drover, tmp_path):
    from parity import Job  # It imports PyTorch, which other tests can do without.

    return Job(drover, tmp_path)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    from preprocessing import write_folders

    return write_folders(tmp_path_factory.mktemp)


@pytest.fixture
def data(drover, tmp_path, folders):
    from preprocessing import Data

    return Data(drover, tmp_path, folders["bytes"])


@pytest.fixture
def hub(programs, tmp_path):
    from stand_in_hub import Hub

    hub = Hub(programs, tmp_path)
    yield hub
    for server in hub.servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def hub_model():
    """Gives back the id of a real model, or skips the test when the Hub does not serve it."""
    import httpx
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def fetch(name):
        try:
            hf_hub_download(name, "config.json")
        except (httpx.HTTPError, LocalEntryNotFoundError) as error:
            pytest.skip(f"the Hub is out of reach for {name}: {error}")
        return name

    return fetch
