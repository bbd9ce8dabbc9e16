"""Runs the user's tools and environments for the native program, as TRL's GRPOTrainer would.

Like functions.py, this file imports nothing from the package. Completions are known by their place in the step.
"""

import inspect
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Future

Request = dict[str, Any]
Function = Callable[..., Any]


@dataclass
class Rollout:
    environment: Any
    tools: dict[str, Function]
    results: list[Any] = field(default_factory=list)  # Of its last calls. A coroutine's is a future.


class Tools:
    """`find` gives a function by its path and folder. `start` runs a coroutine in the background."""

    def __init__(self, find: Callable[[str, str], Function], start: "Callable[[Awaitable[Any]], Future[Any]]") -> None:
        self.find = find
        self.start = start
        self.functions: list[Function] = []
        self.factories: dict[str, Function] = {}
        self.instances: dict[tuple[Any, str, int], Any] = {}  # They are made once, and reset for each completion.
        self.schemas: dict[str, list[Any]] = {}
        self.rollouts: dict[int, Rollout] = {}

    def tools_with(self, environment: Any) -> list[Function]:
        members = inspect.getmembers(type(environment), inspect.isfunction) if environment is not None else []
        names = [name for name, _ in members if not name.startswith("_") and name not in ("reset", "get_reward")]
        return self.functions + [getattr(environment, name) for name in names]

    def instance(self, rank: int, name: str, number: int) -> Any:
        if name in self.factories and (rank, name, number) not in self.instances:
            self.instances[rank, name, number] = self.factories[name]()
        return self.instances.get((rank, name, number))

    def settled(self, value: Any) -> Any:
        return self.start(value).result() if inspect.isawaitable(value) else value

    def load(self, request: Request) -> Request:
        try:
            from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema
        except ImportError:
            return {"error": f"needs transformers for its schema. Run `{sys.executable} -m pip install transformers`."}
        self.functions = [self.find(path, request["folder"]) for path in request["functions"]]
        self.factories = {name: self.find(path, request["folder"]) for name, path in request["factories"].items()}
        environments = {name: self.instance(request["rank"], name, 0) for name in self.factories or [""]}
        for name, environment in environments.items():
            if environment is not None and not callable(getattr(environment, "reset", None)):
                return {"error": f"makes a {type(environment).__name__}, which has no `reset` method. Add one."}
            tools = self.tools_with(environment)
            if odd := [tool for tool in tools if inspect.isclass(tool) or not hasattr(tool, "__name__")]:
                return {
                    "error": f"is {odd[0]!r:.60}. A tool is a named function, and a class an `environment_factory`."
                }
            if twice := [name for name, count in Counter(tool.__name__ for tool in tools).items() if count > 1]:
                return {"error": f"has the name `{twice[0]}`, as another tool does. Rename one."}
            try:
                self.schemas[name] = [get_json_schema(tool) for tool in tools]
            except (DocstringParsingException, TypeHintParsingException) as error:
                return {"error": f"has no schema ({error}). A tool needs type hints, and a docstring with its `Args:`."}
        return {
            "schemas": self.schemas,
            "gives_rewards": any(hasattr(it, "get_reward") for it in environments.values()),
        }

    def reset(self, request: Request) -> Request:
        """Starts a rank's completions, and gives each environment's first observation."""
        counts: Counter[str] = Counter()
        observations = []
        for index, (name, fields) in enumerate(request["records"], request["first"]):
            environment = self.instance(request["rank"], name, counts[name])
            counts[name] += 1
            self.rollouts[index] = Rollout(environment, {tool.__name__: tool for tool in self.tools_with(environment)})
            observations.append(None if environment is None else self.settled(environment.reset(**fields)))
        if not all(it is None or isinstance(it, str) for it in observations):
            return {"error": "returned neither text nor None from `reset`. Return one of those."}
        return {"observations": [(it or "").encode(errors="replace").decode() for it in observations]}

    def call(self, request: Request) -> Request:
        """The model's text only picks one of the tools by its name, and gives its arguments as JSON values."""
        rollout = self.rollouts[request["rollout"]]
        rollout.results.clear()
        for function in (call["function"] for call in request["calls"]):
            try:
                if function["name"] not in rollout.tools:
                    raise ValueError(f"Tool {function['name']} not found.")
                result = rollout.tools[function["name"]](**function["arguments"])
                rollout.results.append(self.start(result) if inspect.isawaitable(result) else result)
            except Exception as error:
                rollout.results.append(error)
        return {}

    def results(self, request: Request) -> Request:
        from concurrent.futures import Future  # It would slow the start of every command.

        results = self.rollouts[request["rollout"]].results
        for index, result in enumerate(results):
            try:
                results[index] = result.result() if isinstance(result, Future) else result
            except Exception as error:
                results[index] = error
        texts = [str({"error": str(it)} if isinstance(it, Exception) else it) for it in results]
        failures = sum(isinstance(it, Exception) for it in results)
        return {"texts": [text.encode(errors="replace").decode() for text in texts], "failures": failures}

    def reward(self, request: Request) -> Request:
        environment = self.rollouts[request["rollout"]].environment
        score = self.settled(environment.get_reward()) if hasattr(environment, "get_reward") else None
        return {"name": type(environment).__name__, "scores": [score]}
