"""The package's functions. A config is a path or a dict, and any further keyword sets the config key of its name."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drover.child import Child, Request
from drover.errors import Error
from drover.functions import RewardFunction
from drover.progress import ProgressBar, is_in_notebook
from drover.records import Data, lines_of, rows_of
from drover.settings import Arguments, Config, StrPath, flags, path_argument

Metrics = dict[str, Any]
Callback = Callable[[Metrics], object]
Factory = Callable[[], Any]

TOOL_KEYS = ("tools", "environment_factory")


@dataclass(frozen=True)
class Run:
    """A finished run. Every function takes it in place of a config or a model, and it then means the trained model."""

    output_dir: Path
    last_step: int
    metrics: list[Metrics] = field(repr=False)  # The lines of metrics.jsonl.
    functions: Mapping[str, RewardFunction] = field(repr=False, default_factory=dict)

    def __fspath__(self) -> str:
        return str(self.output_dir)


class Events:
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        if not all(map(callable, callbacks)):
            raise Error(
                "A callback is a function that takes a dict of metrics. transformers' classes do not work here."
            )
        self.callbacks = callbacks
        self.has_bar = is_in_notebook()
        self.bar: ProgressBar | None = None

    def __call__(self, event: Request) -> bool:
        if "metrics" not in event:
            self.bar = ProgressBar(**event) if self.has_bar else None
            return False
        if self.bar:
            self.bar.add(event["metrics"])
        results = [callback(event["metrics"]) for callback in self.callbacks]
        return any(result is True or getattr(result, "dtype", None) == "bool" and bool(result) for result in results)

    def shows(self, line: str) -> bool:
        return not (self.has_bar and re.match(r"Training \d+/", line))


def arguments_for(config: Config) -> Arguments:
    return Arguments(config.functions if isinstance(config, Run) else {})


def data_keys(
    arguments: Arguments,
    settings: Mapping[str, Any],
    train_dataset: Data | None = None,
    eval_dataset: Data | None = None,
    reward_funcs: RewardFunction | Sequence[RewardFunction | str] | None = None,
) -> Metrics:
    """`settings` with the keys that those arguments stand for. Held-out records are read as its `datasets` are."""
    keys: Metrics = {}
    if train_dataset is not None:
        keys["datasets"] = [arguments.dataset_entry({"path": train_dataset}, "train_dataset")]
    if eval_dataset is not None:
        like = next((entry for entry in settings.get("datasets") or [] if isinstance(entry, Mapping)), {})
        options = {key: like[key] for key in like if re.match("type$|field|roles|message_|chat_template$", key)}
        keys["test_datasets"] = [arguments.dataset_entry(options | {"path": eval_dataset}, "eval_dataset")]
        keys["val_set_size"] = None
    if reward_funcs is not None:
        keys["trl.reward_funcs"] = reward_funcs
    keys |= {f"trl.{key}": settings[key] for key in TOOL_KEYS if settings.get(key) is not None}
    return keys | {key: value for key, value in settings.items() if key not in TOOL_KEYS}


def run_verb(verb: str, arguments: Arguments, *words: str, events: Events | None = None) -> list[Any]:
    """The JSON values that it prints, of which a plan's spans several lines."""
    hooks = (events, events.shows) if events else ()
    lines = Child(arguments.functions, arguments.shown_as, *hooks).run([verb, *words])
    return [json.loads(line) for line in ([b"".join(lines)] if "--json" in words else lines)]


def train(
    config: Config | None = None,
    *,
    train_dataset: Data | None = None,
    eval_dataset: Data | None = None,
    reward_funcs: RewardFunction | Sequence[RewardFunction | str] | None = None,
    tools: Sequence[Callable[..., Any]] | None = None,
    environment_factory: Factory | Mapping[str, Factory] | None = None,
    callbacks: Sequence[Callback] = (),
    nproc: int | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Trains a model, as `drover train` does.

    Args:
        config: A YAML file, a dict of its keys, or a run to train further.
        train_dataset: Records that replace the config's `datasets`: a list of dicts, a Dataset or a DataFrame.
        eval_dataset: Records that replace its `test_datasets` or `val_set_size`.
        reward_funcs: Functions with the signature of TRL's. They run in this process.
        tools: Functions that the model may call in GRPO, with type hints and a docstring. They run in this process.
        environment_factory: A class whose methods are such tools, or several by name, as in TRL.
        callbacks: Each gets a dict of metrics after every step and evaluation. Returning True ends the run early.
        nproc: The number of ranks to start on this machine.
        overwrite: Whether to replace an earlier run in `output_dir`.

    Raises:
        Error: With the program's message and exit code.
        KeyboardInterrupt: After Ctrl-C, once a checkpoint is saved. An exception of a callback also waits for one.
    """
    events = Events(callbacks)
    settings |= {"tools": tools, "environment_factory": environment_factory}
    with arguments_for(config or {}) as arguments:
        keys = arguments.keys(data_keys(arguments, settings, train_dataset, eval_dataset, reward_funcs))
        own = flags(json=True, nproc=nproc, overwrite=overwrite)
        try:
            (outcome,) = run_verb("train", arguments, arguments.target(config or {}), *own, *keys, events=events)
        finally:
            if events.bar:
                events.bar.show()
    folder = Path(outcome["output_dir"])
    metrics = [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]
    return Run(folder, outcome["last_step"], metrics, arguments.functions)


def plan(
    config: Config | None = None,
    *,
    train_dataset: Data | None = None,
    eval_dataset: Data | None = None,
    reward_funcs: RewardFunction | Sequence[RewardFunction | str] | None = None,
    nproc: int | None = None,
    gpu: str | None = None,
    **settings: Any,
) -> Metrics:
    """The fields of `drover plan --json`: steps, memory, disk and estimated time. It reads no weights.

    It takes what `train` takes. `gpu`, such as "h100", plans for a GPU that need not be here. A run that does not fit
    raises Error, with the exit code 3 and the settings that would make it fit.
    """
    with arguments_for(config or {}) as arguments:
        keys = arguments.keys(data_keys(arguments, settings, train_dataset, eval_dataset, reward_funcs))
        own = flags(json=True, nproc=nproc, gpu=gpu)
        return dict(run_verb("plan", arguments, arguments.target(config or {}), *own, *keys)[0])


def evaluate(
    config: Config,
    *,
    eval_dataset: Data | None = None,
    reward_funcs: RewardFunction | Sequence[RewardFunction | str] | None = None,
    nproc: int | None = None,
    **settings: Any,
) -> Metrics:
    """`eval_loss`, and `eval_score/NAME` for each of `eval_metrics`.

    A run gives those of its trained model, and a config those of the model that it starts from.
    """
    with arguments_for(config) as arguments:
        keys = arguments.keys(data_keys(arguments, settings, None, eval_dataset, reward_funcs))
        return dict(run_verb("evaluate", arguments, arguments.target(config), *flags(json=True, nproc=nproc), *keys)[0])


def generate(
    model: Config,
    prompts: Data,
    *,
    chat: bool = False,
    system: str | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    field_prompt: str | None = None,
    nproc: int | None = None,
    **settings: Any,
) -> list[Any]:
    """Answers each prompt on its own, in batches. Without a temperature, the answers are greedy.

    Args:
        model: A run, a config, or a model's folder or Hub id.
        prompts: A list of texts or of conversations, which gives a list of texts. Or records, as for `train`, which
            gives each record with `generated` and `finish_reason` added.
        chat: Whether a text is a user's message. Otherwise it is written as the run's dataset was, or continued as is.
        system: A system message, for prompts without their own. It implies `chat`.
        field_prompt: The field of the records that holds the prompt.
    """
    given = [prompts] if isinstance(prompts, str) else list(rows_of(prompts, "prompts"))
    if not given:
        return []
    rows = [it if isinstance(it, Mapping) else {"prompt" if isinstance(it, str) else "messages": it} for it in given]
    own = flags(chat=chat, system=system or None, max_new_tokens=max_new_tokens, field_prompt=field_prompt, nproc=nproc)
    own += flags(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    with arguments_for(model) as arguments, tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        file.writelines(lines_of(rows, "prompts"))
        file.flush()
        arguments.shown_as[f"{file.name}:"] = "prompts, record "
        keys = arguments.keys(settings)
        answers = run_verb("generate", arguments, arguments.target(model), f"--input={file.name}", *own, *keys)
    return [it if isinstance(prompt, Mapping) else it["generated"] for prompt, it in zip(given, answers, strict=True)]


def export(
    source: StrPath,
    path: StrPath,
    *,
    format: str | None = None,
    quantize: str | None = None,
    save_dtype: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Writes a run or a checkpoint to `path`, and returns that.

    Args:
        format: "hf" for a Hugging Face folder, or "gguf" for one file with the adapter merged in and an Ollama
            Modelfile beside it. The default is "gguf" for a name that ends in .gguf.
        quantize: For GGUF: "f32", "f16", "bf16", "q8_0" (the default) or "q4_k_m".
        save_dtype: For a folder: "float32", "float16" or "bfloat16".
    """
    own = flags(format=format, quantize=quantize, save_dtype=save_dtype, overwrite=overwrite)
    run_verb("export", Arguments({}), path_argument(source), path_argument(path), *own)
    return Path(path).expanduser()


def report(runs: StrPath | Iterable[StrPath], output: StrPath = "report.html") -> Path:
    """Writes one HTML page that compares the runs, and returns its path."""
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    run_verb("report", Arguments({}), *map(path_argument, folders), *flags(output=path_argument(output)))
    return Path(output).expanduser()
