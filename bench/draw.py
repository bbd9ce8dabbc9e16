"""Draws seeded weights for the config.json in a folder, on a GPU if one is visible, and saves them there in bf16."""

import argparse
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM


def draw_model(folder: str, device: str, dtype: torch.dtype) -> Any:
    """The same device gives the same weights each time, and bf16 holds them exactly."""
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.bfloat16)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    return model


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    folder = parser.parse_args(arguments).folder
    draw_model(folder, "cuda" if torch.cuda.is_available() else "cpu", torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    main()
