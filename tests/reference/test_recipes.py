"""The recipes in examples/: the full-size ones are planned, and the small speedrun is run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_models import write_model

ROOT = Path(__file__).parent.parent.parent
# The sizes of each model, and its parameters.
MODELS = {
    "continue-falcon2-11b": (
        {"model_type": "falcon", "new_decoder_architecture": True, "num_ln_in_parallel_attn": 1, "num_kv_heads": 8}
        | {"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 60, "tie_word_embeddings": False},
        11.1e9,
    ),
    "continue-qwen2-7b": (
        {"model_type": "qwen2", "vocab_size": 152064, "hidden_size": 3584, "intermediate_size": 18944}
        | {"num_attention_heads": 28, "num_key_value_heads": 4, "num_hidden_layers": 28},
        7.6e9,
    ),
}


def plan(drover, recipe, *flags):
    result = drover("plan", ROOT / f"examples/{recipe}.yaml", "--json", "--device", "cuda", "--nproc", 8, *flags)
    return json.loads(result.stdout)


@pytest.mark.parametrize("recipe", MODELS)
def test_continued_pretraining_fits_sixteen_devices(drover, tmp_path, recipe):
    sizes, parameters = MODELS[recipe]
    (tmp_path / "config.json").write_text(json.dumps(sizes))
    planned = plan(drover, recipe, "--nnodes", 2, "--base-model", tmp_path)
    assert planned["parameters"] == pytest.approx(parameters, rel=0.005)
    assert planned["fits"] and parameters < planned["peak_memory_bytes"] <= 32 * 2**30


def test_mixtral_8x22b_fits_256_devices(drover, tmp_path):
    sizes = {"hidden_size": 6144, "intermediate_size": 16384, "num_attention_heads": 48, "num_hidden_layers": 56}
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"model_type": "mixtral"}))
    planned = plan(drover, "mixtral-8x22b", "--nnodes", 32, "--base-model", tmp_path)
    assert planned["parameters"] == pytest.approx(140.6e9, rel=0.001)
    assert (planned["fits"], planned["steps"], planned["layout"]["offload_optimizer"]) == (True, 250, False)
    assert 18 * planned["parameters"] / 256 < planned["peak_memory_bytes"] <= 80 * 2**30


def test_ppo_on_a_7b_llama_fits_eight_devices_and_a_small_host(drover, tmp_path):
    for name, kind in (("policy", "CausalLM"), ("outputs/reward-llama-7b", "SequenceClassification")):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "config.json").write_text(
            json.dumps({"model_type": "llama", "architectures": [f"LlamaFor{kind}"]})
        )
    planned = plan(drover, "ppo-llama-7b", "--host-memory-limit", "100GiB", "--base-model", "policy")
    sizes = [model["parameters"] for model in (planned, *planned["other_models"])]
    assert sizes == pytest.approx([6.74e9, 6.74e9, 6.61e9, 6.61e9], rel=0.001)
    assert planned["fits"] and 40 * sizes[3] / 8 < planned["peak_memory_bytes"] <= 40 * 2**30
    assert planned["host_memory_bytes"] < 100 * 2**30


def test_the_alignment_examples_run_one_after_another(drover, tmp_path, folders):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    model = write_model(shutil.copytree(folders["bytes"], tmp_path / "model"), "llama", vocab_size=512)
    for recipe in ("align-1-sft", "align-2-reward", "align-3-ppo", "dpo", "grpo"):
        path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        drover("train", f"examples/{recipe}.yaml", "--base-model", model, "--max-steps", 2, env=path)
        assert (tmp_path / f"outputs/{recipe}/adapter_model.safetensors").exists()


def test_the_example_reward_prefers_a_short_whole_sentence():
    replies = ["Yes.", "Yes, and there is a good deal more to say about that.", "Yes, and"]
    lines = "".join(json.dumps({"prompt": "Well?", "completion": reply}) + "\n" for reply in replies)
    answers = subprocess.check_output([sys.executable, ROOT / "examples/reward_command.py"], input=lines, text=True)
    short, long, unfinished = map(float, answers.split())
    assert short > long > unfinished


def test_the_speedrun_fits_eight_devices(drover):
    planned = plan(drover, "speedrun", "--memory-limit", "80GiB", "--base-model", ROOT / "examples/nanogpt")
    assert (planned["fits"], planned["steps"], planned["parameters"]) == (True, 6676, 50257 * 768 + 12 * 12 * 768**2)


def test_the_small_speedrun_learns_and_generates(drover, tmp_path):
    for folder in ("examples", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "README.md", tmp_path)
    drover("train", "examples/speedrun-small.yaml", "--max-steps", 15, "--lr-scheduler-kwargs.num-decay-steps", 5)
    lines = map(json.loads, (tmp_path / "outputs/speedrun-small/metrics.jsonl").read_text().splitlines())
    before, after = (line["eval_loss"] for line in lines if "eval_loss" in line)
    assert after < before - 1
    assert len(drover("generate", "outputs/speedrun-small", "--prompt", "The", "--max-new-tokens", 9).stdout) == 10
