"""Hatchling's hooks. They make the wheel require one PyTorch release, and have the Makefile build its native files."""

import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class Requirements(MetadataHookInterface):  # type: ignore[misc]
    def update(self, metadata: dict[str, Any]) -> None:
        release = os.environ.get("DROVER_TORCH_VERSION") or self.config["default-torch"]
        metadata["dependencies"] = [f"torch=={release}", "certifi"]


class NativeFiles(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("Drover is a compiled program and cannot be installed with -e. Use `make build`.")
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise SystemExit("The wheel is for Linux on x86-64. On Arm, use `make install PREFIX=DIR`.")
        if shutil.which("make") is None:
            raise SystemExit("Building Drover needs `make`. Install it, for example with `micromamba install make`.")
        # pip isolates a build through PYTHONPATH, which would hide the packages of the Makefile's own Python.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        if subprocess.run(["make", "wheel-files"], cwd=self.root, env=environment).returncode != 0:
            raise SystemExit("`make wheel-files` failed. Its messages are above.")
        build_data["force_include"][str(Path(self.root, "build/wheel/native"))] = "drover/native"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-manylinux_2_28_x86_64"
