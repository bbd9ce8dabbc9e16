"""A tool for sums. Run as a script, it writes the data of sft.yaml and grpo.yaml to outputs/sums."""

import json
import random
from pathlib import Path
from typing import Any


def calculator(expression: str) -> int:
    """Adds whole numbers.

    Args:
        expression: A sum, such as 12 + 30.
    """
    return sum(int(term) for term in expression.split("+"))


def question(generator: random.Random, digits: int) -> dict[str, Any]:
    first, second = (generator.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
    return {"prompt": [{"role": "user", "content": f"What is {first} + {second}?"}], "answer": first + second}


def demonstration(record: dict[str, Any], calls: bool) -> dict[str, Any]:
    expression = record["prompt"][0]["content"].removeprefix("What is ").removesuffix("?")
    call = {"type": "function", "function": {"name": "calculator", "arguments": {"expression": expression}}}
    with_tool = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": str(record["answer"])},
    ]
    reply = {"role": "assistant", "content": f"It is {record['answer']}."}
    tool = {"type": "function", "function": {"name": "calculator", "description": "Adds whole numbers."}}
    return {"messages": [*record["prompt"], *(with_tool if calls else []), reply], "tools": [tool]}


def main() -> None:
    generator = random.Random(0)
    # A third of the demonstrations call the tool. So they teach its form, and leave to GRPO whether to use it.
    files = {"sft": [demonstration(question(generator, 2 + index % 4), index % 3 == 0) for index in range(192)]}
    files |= {name: [question(generator, 5) for _ in range(count)] for name, count in (("train", 256), ("test", 64))}
    folder = Path("outputs/sums")
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


if __name__ == "__main__":
    main()
