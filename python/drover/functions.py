"""Calls the user's reward functions for the native program, with the arguments that TRL would give them.

The program runs this file as a script, so it imports nothing from the package. A request and its answer are a line of
JSON each. Those for tools are passed on to tools.py.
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
    raise MisuseError(
        f"is not at the top level of {place}, which has: {', '.join(own) or 'none'}. "
        "Check the name, or in Python pass the function itself"
    )


def batch_arguments(replies: list[dict[str, Any]]) -> dict[str, Any]:
    """A list for each of the records' fields, and then the completions in the form of their prompts."""
    names = dict.fromkeys(name for reply in replies for name in reply["fields"] if name not in ("prompt", "completion"))
    arguments = {name: [reply["fields"].get(name) for reply in replies] for name in names}
    arguments["prompts"] = [reply["prompt"] for reply in replies]
    arguments["completions"] = [
        it["completion"]
        if isinstance(it["prompt"], str)
        else it.get("messages") or [{"role": "assistant", "content": it["completion"]}]
        for it in replies
    ]
    arguments["completion_ids"] = [reply["ids"] for reply in replies]
    if any("answer" in reply for reply in replies):
        arguments.setdefault("expected", [reply.get("answer") for reply in replies])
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

    def __init__(self, tools_class: Callable[..., Any], given: Mapping[str, RewardFunction] | None = None) -> None:
        self.known = dict(given or {})
        self.tools = tools_class(self.find, self.start)
        self.loop: Any = None

    def find(self, path: str, folder: str) -> RewardFunction:
        if path not in self.known:
            self.known[path] = import_function(path, folder)
        return self.known[path]

    def start(self, coroutine: Awaitable[Any]) -> Any:
        """Gives a future. One loop serves all calls, since clients are bound to theirs."""
        import asyncio  # These would slow the start of every command.
        import threading

        async def run() -> Any:
            try:
                return await coroutine
            except SystemExit as error:  # It would end the loop.
                raise RuntimeError(f"it called exit({error.code})") from error

        if self.loop is None:
            self.loop = asyncio.new_event_loop()
            threading.Thread(target=self.loop.run_forever, daemon=True).start()
        return asyncio.run_coroutine_threadsafe(run(), self.loop)

    def use_tools(self, request: dict[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = getattr(self.tools, request["tools"])(request)
        return answer | {"scores": checked_scores(answer["scores"], 1)} if "scores" in answer else answer

    def score(self, request: dict[str, Any]) -> dict[str, Any]:
        function, replies = self.find(request["function"], request["folder"]), request["replies"]
        metrics: list[tuple[str, Any]] = []
        columns: dict[str, list[Any]] = {}
        arguments = batch_arguments(replies) | {
            "trainer_state": SimpleNamespace(**request["state"]),
            "log_metric": lambda name, value: metrics.append((str(name), plain(float(value)))),
            "log_extra": lambda column, values: columns.setdefault(str(column), []).extend(map(plain, values)),
        }
        if self.tools.factories:
            arguments["environments"] = [self.tools.rollouts[reply["rollout"]].environment for reply in replies]
        result = function(**arguments)
        result = self.start(result).result() if inspect.isawaitable(result) else result
        return {"scores": checked_scores(result, len(replies)), "metrics": metrics, "columns": columns}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.use_tools(request) if "tools" in request else self.score(request)
        except MisuseError as error:
            return {"error": encodable(f"{error}.")}
        except (Exception, SystemExit) as error:
            trace = error.__traceback__
            while trace is not None and trace.tb_frame.f_code.co_filename == __file__:
                trace = trace.tb_next
            lines = traceback.format_exception(type(error), error, trace)
            if trace is None and isinstance(error, TypeError):
                given = ", ".join(sorted(batch_arguments(request["replies"])))
                lines.append(f"It gets {given} and more. Name only those, and let it take **kwargs.")
            return {"error": encodable(f"raised an exception:\n{''.join(lines).rstrip()}\n")}


def main() -> None:
    # The functions may print and read freely, so the program's pipes move to other descriptors.
    with os.fdopen(os.dup(0), "rb") as requests, os.fdopen(os.dup(1), "w") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        functions = Functions(importlib.import_module("drover_tools").Tools)  # It is installed beside this script.
        sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
        for line in requests:
            print(json.dumps(functions.answer(json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
