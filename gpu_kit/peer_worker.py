"""One Python process for all of a stage's work with transformers, whose imports take longer than most of the runs."""

import gc
import multiprocessing
import traceback
from multiprocessing.connection import Connection


def serve(connection: Connection) -> None:
    """Runs the `main` of bench/draw.py or bench/peer.py for each request, and answers with its error or None."""
    import draw
    import peer
    import torch

    while True:
        script, arguments = connection.recv()
        failure = None
        try:
            {"draw": draw, "peer": peer}[script].main(arguments)
        except Exception:
            failure = traceback.format_exc()
        torch.compiler.reset()
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        connection.send(failure)


class PeerWorker:
    """After a failure the process is replaced, since its GPU may be unusable."""

    def __init__(self) -> None:
        self.running: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def run(self, script: str, arguments: list[str], seconds: float) -> str | None:
        """What went wrong, if anything."""
        if self.running is None:
            ours, theirs = multiprocessing.Pipe()
            self.running = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,)), ours
            self.running[0].start()
            theirs.close()
        process, connection = self.running
        failure: str | None
        try:
            connection.send((script, arguments))
            failure = connection.recv() if connection.poll(max(0, seconds)) else "It was stopped at its time limit."
        except (EOFError, ConnectionError):
            process.join()
            failure = f"Python ended with the code {process.exitcode}."
        if failure:
            self.stop()
        return failure

    def stop(self) -> None:
        if self.running is not None:
            self.running[0].kill()
            self.running[0].join()
        self.running = None
