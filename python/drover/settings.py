"""Turns a config and keywords into the program's arguments."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from drover.errors import Error
from drover.functions import RewardFunction
from drover.records import cached_file

StrPath = str | os.PathLike[str]
Config = StrPath | Mapping[str, Any]

DATASET_KEYS = ("datasets", "test_datasets", "pretraining_dataset", "ptx_datasets")


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def path_argument(path: StrPath) -> str:
    text = os.path.expanduser(path)
    return f"./{text}" if text.startswith("-") else text


class Arguments(ExitStack):
    """`functions` collects the Python functions among the settings, by the names that stand for them."""

    def __init__(self, functions: Mapping[str, RewardFunction]) -> None:
        super().__init__()
        self.functions = dict(functions)
        self.shown_as: dict[str, str] = {}  # What messages call the files that stand for Python values.

    def name_function(self, function: RewardFunction) -> str:
        inner = getattr(function, "func", function)  # That of a functools.partial.
        usual = name = f"{inner.__module__}.{getattr(inner, '__name__', type(inner).__name__)}"
        copies = 1
        while self.functions.setdefault(name, function) is not function:
            copies += 1
            name = f"{usual}_{copies}"
        return name

    def dataset_entry(self, entry: Any, name: str) -> Any:
        """The `path` of an entry may be the data itself."""
        if not isinstance(entry, Mapping) or isinstance(entry.get("path", ""), str | os.PathLike):
            return entry
        path = str(cached_file(entry["path"], name))
        self.shown_as[f"{path}:"] = f"{name}, record "
        return {**entry, "path": path}

    def plain(self, value: Any, key: str) -> Any:
        if isinstance(value, Mapping):
            return {name: self.plain(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self.dataset_entry(it, key) if key in DATASET_KEYS else it for it in value]
            is_entry = key in ("eval_metrics", "rewards")
            return [self.plain({"function": it} if is_entry and callable(it) else it, key) for it in items]
        if callable(value):
            return self.name_function(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        remedy = "the class itself" if key == "environment_factory" else "text, a number, a list or a dict"
        raise Error(f"`{key}` holds a {type(value).__name__}. Give {remedy}.")

    def target(self, config: Config) -> str:
        """A dict becomes a file without a name, so that no access token in it is left behind or on a command line."""
        if not isinstance(config, Mapping):
            return path_argument(config)
        file = self.enter_context(tempfile.TemporaryFile("w", encoding="utf-8"))  # noqa: SIM115
        file.write(text_of(self.plain(config, "config")))
        file.flush()
        path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        self.shown_as |= {f"{path}:1": "config", path: "config"}
        return path

    def keys(self, settings: Mapping[str, Any]) -> list[str]:
        """None unsets a key. The keys of `trl` are set one by one, so that the config's others stay."""
        flat = dict(settings)
        if isinstance(flat.get("trl"), Mapping):
            flat |= {f"trl.{key}": value for key, value in flat.pop("trl").items()}
        return [f"--{key}={text_of(self.plain(value, key.rpartition('.')[2]))}" for key, value in flat.items()]


def flags(**values: Any) -> list[str]:
    """A verb's own. Those that are None or False are left out."""
    given = {f"--{name.replace('_', '-')}": it for name, it in values.items() if it is not None and it is not False}
    return [flag if value is True else f"{flag}={value}" for flag, value in given.items()]
