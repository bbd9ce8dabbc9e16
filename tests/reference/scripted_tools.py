"""The tools and the environment that test_tools.py gives to both Drover and TRL."""

import asyncio
import os
import time
from pathlib import Path


def add(a: int, b: int) -> int:
    """Adds.

    Args:
        a: One.
        b: Two.
    """
    fault = Path("fault").read_text() if Path("fault").exists() else ""
    if fault == "hang":
        time.sleep(60)
    if fault == "crash":
        os._exit(7)
    if a < 0:
        raise ValueError("no")
    return a + b


async def wait() -> str:
    """Waits."""
    await asyncio.sleep(0.01)
    return "ok"


class Counter:
    def reset(self, start, **_):
        self.count = start
        return f" from {start}"

    def wait(self) -> int:
        """Counts."""
        self.count += 1
        return self.count

    def get_reward(self):
        return self.count / 4


def length(completions, **_):
    """Text beside a call does not count: where it is on both sides of the call, TRL keeps only one side."""
    return [
        len(messages) + (0 if messages[-1].get("tool_calls") else len(messages[-1]["content"])) / 7
        for messages in completions
    ]


def counted(environments, **_):
    return [environment.count % 2 for environment in environments]
