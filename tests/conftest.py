"""Fixtures for the tests that compare Drover's programs with the Python references."""

import contextlib
import os
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

# NumPy loads the environment's libstdc++, which PyTorch needs, before PyArrow can load the system's.
import numpy  # noqa: F401
import psutil
import pytest

ROOT = Path(__file__).parent.parent
MODE = SimpleNamespace(on_gpu=False, mock=False, plain_kernels=False, full_size=False, drover=None)
collect_ignore = ["gpu", "wheel"]  # The GPU kit and `make test-wheel` name them.


def pytest_addoption(parser):
    parser.addoption("--on-gpu", action="store_true", help="let Drover see the GPUs, and compare by tolerance")
    parser.addoption("--mock-gpu", dest="mock", action="store_true", help="run every training on the mock for a GPU")
    parser.addoption("--plain-kernels", action="store_true", help="make `fused_kernels: false` the default")
    parser.addoption("--full-size", action="store_true", help="give tests/gpu models of realistic sizes")
    parser.addoption("--drover", type=Path, help="the program to test, in place of the build's")


def pytest_configure(config):
    for name in vars(MODE):
        setattr(MODE, name, config.getoption(name))
    if not MODE.on_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def no_process_outlives_its_test(monkeypatch):
    """A variable marks the test's processes, since orphans and daemons are no longer its descendants."""
    mark = uuid.uuid4().hex
    monkeypatch.setenv("DROVER_TEST_MARK", mark)
    yield
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("DROVER_TEST_MARK") == mark:
                process.kill()


@pytest.fixture(scope="session")
def programs():
    """The folder with `drover` and the probes."""
    return Path(os.environ.get("DROVER_BIN", ROOT / "build/release/bin"))


def run(*command, **options):
    """The output of a command that must succeed."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wait_for(process, words):
    """Reads its standard error up to a line with `words`, and gives that line."""
    line = next((line for line in process.stderr if words in line), None)
    assert line, f"it ended with {process.wait()} before {words!r}"
    return line


class Drover:
    """Runs `drover` in a folder, with a data cache of its own."""

    def __init__(self, programs, folder):
        self.programs = programs
        self.folder = folder
        self.started = []
        self.program = MODE.drover or programs / ("drover_on_mock" if MODE.mock else "drover")

    def start(self, *words, env=None, launcher=(), **options):
        hub_home = os.environ.get(
            "HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
        )
        caches = {"HF_HOME": str(hub_home), "XDG_CACHE_HOME": str(self.folder / "cache")}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = list(map(str, [*launcher, self.program, *words]))
        environment = os.environ | caches | (env or {})
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **pipes, **options))
        return self.started[-1]

    def __call__(self, *words, code=0, stdin="", **options):
        """Waits for it, and checks the exit code unless that is None."""
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(stdin)
        if MODE.on_gpu and "each rank needs a GPU of its own" in stderr:
            pytest.skip("there are too few GPUs")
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
def mock(drover, monkeypatch):
    """Has the test run on tests/mock_gpu. Calling it sets that one's variables."""
    drover.program = drover.programs / "drover_on_mock"

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"MOCK_{name.upper()}", str(value))

    return set_variables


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
def nulls_reach_the_template(monkeypatch):
    """transformers drops a message's null fields before it renders. This leaves them in."""
    monkeypatch.setattr("transformers.tokenization_utils_base._normalize_chat_messages", list)


@pytest.fixture
def hub(programs, tmp_path):
    from mock_hub import Hub

    hub = Hub(programs, tmp_path)
    yield hub
    for server in hub.servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def hub_model():
    """Gives back the id of a real model, or skips the test when the Hub does not serve it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    def fetch(name):
        try:
            hf_hub_download(name, "config.json")
        except (HfHubHTTPError, LocalEntryNotFoundError) as error:
            pytest.skip(f"the Hub is out of reach for {name}: {error}")
        return name

    return fetch
