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


@pytest.fixture
def drover(programs, tmp_path):
    """Runs `drover` in the test's own folder, with its own data cache, and checks the exit code."""

    def run(*words, code=0, env=None, stdin=""):
        hub_home = os.environ.get(
            "HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
        )
        environment = {**os.environ, "HF_HOME": str(hub_home), "XDG_CACHE_HOME": str(tmp_path / "cache"), **(env or {})}
        command = [programs / "drover", *map(str, words)]
        result = subprocess.run(command, cwd=tmp_path, env=environment, input=stdin, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result

    return run


@pytest.fixture
def job(drover, tmp_path):
    from parity import Job  # It imports PyTorch, which other tests can do without.

    return Job(drover, tmp_path)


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
