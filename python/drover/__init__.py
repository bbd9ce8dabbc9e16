"""Trains, scores and exports language models. Each function runs the native program as a child process.

run = drover.train("run.yaml", learning_rate=1e-4, train_dataset=rows)
drover.evaluate(run)
drover.generate(run, ["A prompt"], chat=True)
drover.export(run, "model.gguf")
"""

from drover.errors import Error
from drover.verbs import Run, evaluate, export, generate, plan, report, train

__all__ = ["Error", "Run", "evaluate", "export", "generate", "plan", "report", "train"]
