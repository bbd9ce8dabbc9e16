"""The recipes in examples/: the full-size ones are planned, and the small speedrun is run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from tiny_models import write_model
from tiny_vision import write_vision_model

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


def plan(drover, recipe, *flags, ranks=8):
    result = drover("plan", ROOT / f"examples/{recipe}.yaml", "--json", "--device", "cuda", "--nproc", ranks, *flags)
    return json.loads(result.stdout)


@pytest.mark.parametrize("recipe", MODELS)
def test_continued_pretraining_fits_sixteen_devices(drover, tmp_path, recipe):
    sizes, parameters = MODELS[recipe]
    (tmp_path / "config.json").write_text(json.dumps(sizes))
    planned = plan(drover, recipe, "--nnodes", 2, "--base-model", tmp_path)
    assert planned["parameters"] == pytest.approx(parameters, rel=0.005)
    assert planned["fits"] and parameters < planned["peak_memory_bytes"] <= 32 * 2**30


GEMMA4_31B = {"hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 60, "num_attention_heads": 32}
GEMMA4_31B |= {"num_key_value_heads": 16, "num_global_key_value_heads": 4, "attention_k_eq_v": True}
GEMMA4_31B |= {"sliding_window": 1024, "hidden_size_per_layer_input": 0}
GEMMA4_31B["rope_parameters"] = {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}
GPT_OSS_20B = {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32}
GPT_OSS_20B |= {"rope_scaling": {"rope_type": "yarn", "factor": 32}, "quantization_config": {"quant_method": "mxfp4"}}


@pytest.mark.parametrize(
    ("recipe", "config", "parameters", "gibibytes"),
    [
        ("lora-gpt-oss-20b", GPT_OSS_20B, 20.9e9, 16),
        ("qlora-gemma4-31b", {"model_type": "gemma4", "text_config": GEMMA4_31B}, 30.7e9, 24),
        ("lora-qwen3.5-9b", {"model_type": "qwen3_5", "text_config": {}}, 8.95e9, 24),
    ],
)
def test_an_adapter_fits_one_gpu_without_offloading(drover, tmp_path, folders, recipe, config, parameters, gibibytes):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    model = shutil.copytree(folders["bytes"], tmp_path / "model")
    (model / "config.json").write_text(json.dumps(config))
    # The recipe's few chats would make only short documents.
    length = yaml.safe_load((ROOT / f"examples/{recipe}.yaml").read_text())["sequence_len"]
    (tmp_path / "examples/sheepdog.jsonl").write_text(
        4 * (json.dumps({"input_ids": [5] * length, "labels": [5] * length}) + "\n")
    )
    planned = plan(drover, recipe, "--base-model", model, ranks=1)
    assert planned["parameters"] == pytest.approx(parameters, rel=0.01)
    assert planned["fits"] and not any(planned["offloaded"].values())
    assert parameters / 2 < planned["peak_memory_bytes"] <= gibibytes * 2**30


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


def test_the_examples_of_distillation_and_tools_run(drover, tmp_path, folders):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    model = write_model(shutil.copytree(folders["bytes"], tmp_path / "model"), "llama", vocab_size=512)
    tiny = ["--base-model", model, "--max-steps", 4, "--sequence-len", 400]
    drover("train", "examples/distill.yaml", *tiny, "--teacher-model", model, "--tokenizer-config", model)
    assert (tmp_path / "outputs/distill/completions.jsonl").read_text()
    subprocess.run([sys.executable, "examples/calculator/calculator.py"], cwd=tmp_path, check=True)
    drover("train", "examples/calculator/sft.yaml", *tiny)
    python = {"DROVER_PYTHON": sys.executable}
    assert "accuracy" in drover("train", "examples/calculator/grpo.yaml", *tiny, env=python).stderr


def test_the_example_with_images_runs(drover, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    write_vision_model(tmp_path / "model", "idefics3")
    subprocess.run([sys.executable, "examples/shapes/make_pictures.py"], cwd=tmp_path, check=True)
    log = drover("train", "examples/shapes/lora.yaml", "--base-model", "model", "--max-steps", 2).stderr
    assert "96 images" in log and "on 48 answers" in log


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
