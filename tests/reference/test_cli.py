"""The command line, the examples and the generated reference page."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from tiny_models import TOKENIZER_SIZE, load_model, write_model, write_tokenizer

ROOT = Path(__file__).parent.parent.parent


def test_the_reference_page_is_that_of_the_key_table(drover):
    assert drover("config", "--reference").stdout == (ROOT / "docs/config.md").read_text(), "run `make docs`"


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_is_a_valid_config_with_nothing_to_note(drover, example):
    result = drover("config", example, "--json")
    assert json.loads(result.stdout)["output_dir"] == f"outputs/{example.stem}"
    assert result.stderr == ""


def test_a_path_may_start_at_the_home_folder(drover, tmp_path):
    (tmp_path / "run.yaml").write_text("base_model: ~/model\noutput_dir: out/~/a\ndatasets: [{path: ~/data}]\n")
    config = json.loads(drover("config", "run.yaml", "--json", env={"HOME": "/nowhere"}).stdout)
    paths = config["base_model"], config["output_dir"], config["datasets"][0]["path"]
    assert paths == ("/nowhere/model", "out/~/a", "/nowhere/data")


def test_the_program_needs_no_environment(programs, tmp_path):
    result = subprocess.run([programs / "drover", "--version"], cwd=tmp_path, env={}, capture_output=True, text=True)
    assert result.stdout.startswith("drover 0.")


def test_the_program_looks_for_no_library_in_the_current_folder(programs):
    tracing = {"LD_DEBUG": "libs"}
    trace = subprocess.run([programs / "drover", "--version"], env=tracing, capture_output=True, text=True).stderr
    paths = re.findall(r"search path=(.*?)\t+\(R\w*PATH from file .*/drover\)", trace)
    assert paths and all(folder.startswith("/") for path in paths for folder in path.split(":"))


def test_onednn_uses_none_of_the_copy_inside_libtorch(programs):
    """Such a mix gives the right numbers at a third of the speed."""
    tracing = {"LD_DEBUG": "bindings", "LD_BIND_NOW": "1"}
    trace = subprocess.run([programs / "drover", "--version"], env=tracing, capture_output=True, text=True).stderr
    providers = re.findall(r"binding file \S*/libdnnl\S* .* to \S*/(\w+)\S* .* symbol `\w*dnnl", trace)
    assert set(providers) <= {"libdnnl", "drover"} and providers


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Usage: drover"),
        (["trian", "run.yaml"], "Did you mean `train`?"),
        (["train"], "CONFIG is missing"),
        (["train", "absent.yaml"], "absent.yaml"),
        (["train", "--seed", "1", "run.yaml"], "CONFIG must come before"),
        (["train", "run.yaml", "--warmup-stpes", "5"], "warmup"),
        (["train", "run.yaml"], "there is no data"),
        (["merge-lora", "run.yaml"], "holds no adapter"),
        (["generate", "run.yaml", "--temperature", "-1"], "--temperature"),
        (["generate", "run.yaml", "--max-new-tokens", "many"], "--max-new-tokens"),
    ],
)
def test_a_bad_command_exits_2(drover, tmp_path, words, message):
    (tmp_path / "run.yaml").write_text("base_model: ./model\nlearning_rate: 1e-4\n")
    result = drover(*words, code=2)
    assert message in result.stderr and result.stdout == ""


def test_bad_data_is_found_before_weights_are_opened(job):
    (write_model(job.model, "llama") / "model.safetensors").write_text("not weights")
    rows = [{"input_ids": [1, 2]}, {"input_ids": [1, "two"]}]
    assert "data.jsonl:2: " in job.refusal(datasets=job.dataset(rows))
    assert not list(job.folder.glob("*-out"))


def test_the_base_model_is_never_the_output(job):
    write_model(job.model, "llama")
    assert "base model's own" in job.train("--overwrite", code=2, output_dir=job.model).stderr


def test_without_a_prompt_each_line_is_one(drover, tmp_path):
    write_tokenizer(write_model(tmp_path / "model", "llama_biased", vocab_size=TOKENIZER_SIZE))
    command = ["generate", "model", "--max-new-tokens", 6]
    separately = [drover(*command, "--prompt", prompt).stdout for prompt in ("one fox", "two dogs")]
    assert separately[0] != separately[1]
    assert drover(*command, stdin="one fox\r\n\ntwo dogs").stdout == "".join(separately)


def test_the_demo_pretrains_when_the_hub_is_out_of_reach(programs, tmp_path):
    for folder in ("examples", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    empty_caches = {name: str(tmp_path / "cache") for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME")}
    environment = os.environ | empty_caches | {"HF_HUB_OFFLINE": "1"}
    command = ["examples/demo.sh", programs / "drover", "--max-steps", "25"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "The Hub is out of reach" in result.stdout and "After training" in result.stdout
    lines = map(json.loads, (tmp_path / "outputs/pretrain-tiny/metrics.jsonl").read_text().splitlines())
    before, after = (line["eval_loss"] for line in lines if "eval_loss" in line)
    assert after < before - 1


def test_each_verbs_help_has_examples_with_flags_that_exist(drover):
    keys = drover("config", "--reference").stdout.replace("_", "-")
    for verb in re.findall(r"^  ([a-z-]+) ", drover("--help").stdout, re.MULTILINE):
        flags, examples = drover(verb, "--help").stdout.split("Examples:\n")
        assert examples.startswith(f"  drover {verb} ")
        for flag in re.findall(r" --([a-z-]+)", examples.split("\n\n")[0]):
            assert f"--{flag}" in flags or f"`{flag}`" in keys


def test_the_readmes_config_is_valid_and_the_manuals_links_lead_somewhere(drover, tmp_path):
    (tmp_path / "run.yaml").write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    assert drover("config", "run.yaml").stderr == ""
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"


def test_the_embedding_can_grow_to_a_multiple_of_32(job):
    write_tokenizer(write_model(job.model, "llama", vocab_size=TOKENIZER_SIZE))
    settings = {"datasets": job.dataset([{"text": "a fox"}]), "resize_token_embeddings_to_32x": True}
    assert load_model(job.train(**settings).output).get_input_embeddings().weight.shape[0] == 32
    adapter = job.train(**settings, adapter="lora").output
    assert "from 30 to 32 rows" in job.drover("generate", adapter, "--prompt", "a", "--max-new-tokens", 1).stderr
