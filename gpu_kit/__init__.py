"""Checks and measures Drover on a host with GPUs and no network. docs/gpus.md describes its stages."""
