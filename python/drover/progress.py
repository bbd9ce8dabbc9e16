"""A progress bar for a run in a notebook."""

import html
import sys
import time
from typing import Any

SECONDS_BETWEEN_UPDATES = 0.2
SHOWN = ("loss", "reward", "accuracy", "eval_loss", "eval_reward", "eval_accuracy")


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressBar:
    def __init__(self, first_step: int, steps: int) -> None:
        from IPython.display import display

        self.done_before = self.step = first_step - 1
        self.steps = steps
        self.figures: dict[str, float] = {}
        self.started = self.shown = time.monotonic()
        self.handle = display(self.content(), raw=True, display_id=True)

    def content(self) -> dict[str, str]:
        parts = [f"Step {self.step}/{self.steps}", *(f"{name} {value:.4g}" for name, value in self.figures.items())]
        if self.done_before < self.step < self.steps:
            left = (time.monotonic() - self.started) / (self.step - self.done_before) * (self.steps - self.step)
            parts.append(f"{left // 60:.0f}:{int(left % 60):02} left")
        text = ", ".join(parts)
        bar = f'<progress value="{self.step}" max="{self.steps}"></progress> {html.escape(text)}'
        return {"text/plain": text, "text/html": bar}

    def add(self, metrics: dict[str, Any]) -> None:
        self.step = metrics["step"]
        for name, value in metrics.items():
            if value is not None and (name in SHOWN or name.startswith("eval_score/")):
                self.figures[name] = value
        if time.monotonic() - self.shown >= SECONDS_BETWEEN_UPDATES:
            self.show()

    def show(self) -> None:
        self.shown = time.monotonic()
        self.handle.update(self.content(), raw=True)
