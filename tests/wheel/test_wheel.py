"""dist/ as a user gets it. The wheel goes into a new virtual environment, which borrows this one's packages."""

import json
import os
import re
import shutil
import site
import sys
from pathlib import Path

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest
from conftest import ROOT, Drover, run
from parity import TEN_ADAMW_STEPS, Job, Run, assert_identical_runs, assert_trains_as_reference
from tiny_models import write_model, write_tokenizer

WHEEL = next((ROOT / "dist").glob("drover-*.whl"))
KIT = ROOT / "dist/gpu-kit"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (next(folder.glob("lib/*/site-packages")) / "host.pth").write_text("\n".join(site.getsitepackages()))
    run(folder / "bin/python", "-m", "pip", "install", "--no-index", WHEEL)
    return folder


@pytest.fixture
def job(venv, tmp_path):
    job = Job(Drover(venv / "bin", tmp_path), tmp_path)
    write_tokenizer(write_model(job.model, "llama"))
    return job


def test_the_sizes_and_the_kits_plain_files():
    files = list(KIT.rglob("*"))
    assert WHEEL.stat().st_size < 100e6 and sum(file.stat().st_size for file in files) <= 50 * 2**20
    assert not any(file.is_symlink() for file in files)


def test_it_equals_transformers(job):
    assert_trains_as_reference(job, **TEN_ADAMW_STEPS)


def test_no_library_comes_from_the_build(job, venv, tmp_path):
    (tmp_path / "data.csv").write_text("text\nthe quick fox\nthe lazy dog\n")
    tracing = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loader")}
    job.drover("train", job.config(datasets=[{"path": "data.csv"}]), "--nproc", 2, env=tracing)
    traces = [file.read_text() for file in tmp_path.glob("loader.*")]
    ranks = [trace.split("/bin/python")[-1] for trace in traces if re.search("init: .*libmpi", trace)]
    loaded = {Path(path).resolve() for trace in ranks for path in re.findall(r"calling init: (/.*)", trace)}
    homes = (venv, Path(site.getsitepackages()[0]), Path("/usr/lib"), Path("/usr/lib64"), Path("/lib"), Path("/lib64"))
    assert not [path for path in loaded if not any(map(path.is_relative_to, homes))]
    assert sum(path.name.startswith(("libgomp", "libomp")) for path in loaded) == 1


def test_parquet_csv_and_json_lines_give_the_same(job, tmp_path):
    (lines,) = job.dataset([{"text": "the quick fox"}, {"text": "the lazy dog"}])
    table = pyarrow.json.read_json(lines["path"])
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    pyarrow.csv.write_csv(table, tmp_path / "data.csv")
    expected = job.train(**TEN_ADAMW_STEPS, datasets=[lines])
    for name in ("data.parquet", "data.csv"):
        assert_identical_runs(job.train(**TEN_ADAMW_STEPS, datasets=[{"path": name}]), expected)


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_other_launchers_give_what_nproc_gives(job, venv, launcher):
    settings = TEN_ADAMW_STEPS | {"global_batch_size": 6, "threads": 1}
    words = {
        "torchrun": [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--nproc-per-node=2",
            "--no-python",
        ],
        "mpirun": [venv / "bin/drover-mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2],
    }
    result = job.drover("train", job.config(**settings, output_dir="out"), launcher=words[launcher])
    assert "2 ranks on 1 host" in result.stderr
    assert_identical_runs(Run(job.folder / "out"), job.train("--nproc", 2, **settings))


def test_the_hub_is_reached_with_certifis_roots(job, hub_model, monkeypatch):
    """Where the tests run behind a proxy, that one's root takes their place."""
    name = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    for variable in ("SSL_CERT_DIR", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        if (value := os.environ.get(variable)) and Path(value).is_file():
            monkeypatch.setenv("DROVER_CA_FILE", value)
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HF_HOME", str(job.folder / "hub"))
    assert job.plan(base_model=name)["parameters"] == 134_515_008


@pytest.fixture
def farm(venv, tmp_path, hub_model, monkeypatch):
    """A copy of the example, with the wheel and llama.cpp on the path."""
    hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(venv / "bin"), os.environ["PATH"], f"{os.environ['DROVER_ENV']}/bin"])
    )
    return shutil.copytree(ROOT / "examples/farm", tmp_path / "examples/farm")


@pytest.mark.timeout(1800)
def test_the_guide_works_as_written(farm, tmp_path):
    commands = re.findall(r"```sh\n(.*?)```", (farm / "README.md").read_text(), re.S)
    output = run("bash", "-euc", "".join(commands), cwd=tmp_path)
    before, after = Run(tmp_path / "outputs/farm").column("eval_score/exact")
    assert before < 0.1 and after > 0.8 and f"eval_score/exact: {after}" in output
    reply = json.loads(output.splitlines()[-1])["choices"][0]["message"]["content"]
    assert reply == 'move(animal="ewes", count=12, to="barn")'


@pytest.mark.timeout(1800)
def test_the_notebook_runs_from_top_to_bottom(farm, venv):
    run(venv / "bin/python", "-c", "from nbclient.cli import main; main()", "--inplace", "notebook.ipynb", cwd=farm)
    cells = json.loads((farm / "notebook.ipynb").read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    printed = "".join(line for output in outputs for line in output.get("text", []))
    before, after = re.search(r"(\d+)% before, (\d+)% after", printed).groups()
    assert int(before) < 10 and int(after) > 80 and "The server gives the same answers: True" in printed
    bars = ["".join(output["data"]["text/html"]) for output in outputs if output["output_type"] == "display_data"]
    assert (
        len(bars) == 2 and all('<progress value="48" max="48">' in bar for bar in bars) and "Training 1/" not in printed
    )


def test_it_runs_on_a_pytorch_without_cuda(job, tmp_path):
    """The installed one without its libraries for CUDA stands for such a build."""
    torch = Path(site.getsitepackages()[0]) / "torch"
    (tmp_path / "cpu/torch/lib").mkdir(parents=True)
    (tmp_path / "cpu/torch/__init__.py").touch()
    (tmp_path / "cpu/torch/version.py").write_text((torch / "version.py").read_text() + "\ncuda = None\n")
    for name in ("libtorch_cpu.so", "libc10.so", "libgomp.so.1"):
        (tmp_path / "cpu/torch/lib" / name).symlink_to(torch / "lib" / name)
    first = {"PYTHONPATH": str(tmp_path / "cpu")}
    report = json.loads(job.drover("doctor", "--json", env=first).stdout)
    assert report["passed"] and report["built_for"] == "cpu"
    assert "pip install" in job.drover("train", job.config(device="cuda"), env=first, code=2).stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize("stage", ["doctor", "parity", "speed"])
def test_the_kit_runs_from_any_folder(tmp_path, stage):
    kit = shutil.copytree(KIT, tmp_path / "kit")
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    run(kit / "run.sh", stage, "out", "--device", "cpu", cwd=tmp_path, env={"PATH": path, "TMPDIR": str(tmp_path)})
    assert json.loads((tmp_path / f"out/{stage}.json").read_text())["passed"]
