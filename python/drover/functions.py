"""Calls the user's reward functions for the native program, with the arguments that TRL would give them.

The program runs this file as a script, so it imports nothing from the package. A request and its answer are a line of
JSON each.
"""

import importlib
import inspect
import json
import math
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping
from types import SimpleNamespace
from typing import Any

RewardFunction = Callable[..., Any]


class MisuseError(Exception):
    """What a function did wrong, as the rest of a sentence that starts with its name."""


def import_function(path: str, folder: str) -> RewardFunction:
    module_name, _, name = path.rpartition(".")
    folders = list(dict.fromkeys(map(os.path.abspath, (".", folder))))
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        file = module_name.replace(".", "/")
        raise MisuseError(f"cannot be imported by {sys.executable}. Put {file}.py in {' or '.join(folders)}") from None
    function: RewardFunction | None = getattr(module, name, None)
    if callable(function):
        return function
    if module_name == "__main__":
        raise MisuseError("was passed in from Python. Pass it again there, or move it into a module")
    own = [key for key, it in vars(module).items() if inspect.isfunction(it) and it.__module__ == module_name]
    place = getattr(module, "__file__", module_name)
    raise MisuseError(f"is not a function in {place}. It has: {', '.join(own) or 'none'}")


def batch_arguments(replies: list[dict[str, Any]]) -> dict[str, Any]:
    """A list for each of the records' fields, and then the completions in the form of their prompts."""
    names = dict.fromkeys(name for reply in replies for name in reply["fields"] if name not in ("prompt", "completion"))
    arguments = {name: [reply["fields"].get(name) for reply in replies] for name in names}
    arguments["prompts"] = [reply["prompt"] for reply in replies]
    arguments["completions"] = [
        it["completion"] if isinstance(it["prompt"], str) else [{"role": "assistant", "content": it["completion"]}]
        for it in replies
    ]
    arguments["completion_ids"] = [reply["ids"] for reply in replies]
    return arguments


def checked_scores(result: Any, count: int) -> list[float | None]:
    remedy = "Return a list with a number or None for each completion"
    try:
        scores = [math.nan if score is None else float(score) for score in result]
    except (TypeError, ValueError):
        raise MisuseError(f"returned {result!r:.80}. {remedy}") from None
    if len(scores) != count:
        raise MisuseError(f"returned {len(scores)} scores for {count} completions. {remedy}")
    if any(map(math.isinf, scores)):
        raise MisuseError("returned an infinite score. Return a finite number, or None for no score")
    return [None if math.isnan(score) else score for score in scores]  # To TRL too, NaN is no score.


def plain(value: Any) -> Any:
    """What JSON can hold of a logged value."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, bool) or type(value) is int else encodable(str(value))


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


class Functions:
    """`given` has those that were passed in from Python, by their names in the settings. Others are imported."""

    def __init__(self, given: Mapping[str, RewardFunction] | None = None) -> None:
        self.known = dict(given or {})
        self.loop: Any = None

    def wait_for(self, result: Awaitable[Any]) -> Any:
        """One loop serves all calls, since clients are bound to theirs. A notebook's thread already runs another."""
        import asyncio  # These would slow the start of every command.
        from concurrent.futures import ThreadPoolExecutor

        self.loop = self.loop or asyncio.new_event_loop()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self.loop.run_until_complete, result).result()

    def score(self, request: dict[str, Any]) -> dict[str, Any]:
        name, replies = request["function"], request["replies"]
        if name not in self.known:
            self.known[name] = import_function(name, request["folder"])
        metrics: list[tuple[str, Any]] = []
        columns: dict[str, list[Any]] = {}
        arguments = batch_arguments(replies) | {
            "trainer_state": SimpleNamespace(**request["state"]),
            "log_metric": lambda name, value: metrics.append((str(name), plain(float(value)))),
            "log_extra": lambda column, values: columns.setdefault(str(column), []).extend(map(plain, values)),
        }
        result = self.known[name](**arguments)
        result = self.wait_for(result) if inspect.isawaitable(result) else result
        return {"scores": checked_scores(result, len(replies)), "metrics": metrics, "columns": columns}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.score(request)
        except MisuseError as error:
            return {"error": encodable(f"{error}.")}
        except (Exception, SystemExit) as error:
            trace = error.__traceback__
            while trace is not None and trace.tb_frame.f_code.co_filename == __file__:
                trace = trace.tb_next
            lines = traceback.format_exception(type(error), error, trace)
            if trace is None and isinstance(error, TypeError):
                lines.append("It gets `prompts`, `completions`, the records' fields and more, so let it take **kwargs.")
            return {"error": encodable(f"raised an exception:\n{''.join(lines).rstrip()}\n")}


def main() -> None:
    # The functions may print and read freely, so the program's pipes move to other descriptors.
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "w") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
        functions = Functions()
        for line in requests:
            print(json.dumps(functions.answer(json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
