"""Runs the program as a child, passes its log on, and answers its requests until it ends."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from drover.errors import Error
from drover.functions import Functions, RewardFunction
from drover.launcher import UnusableTorchError, find_program
from drover.tools import Tools

Request = dict[str, Any]


class Child:
    """`on_event` gets a training run's events, and returns whether to stop it. `shows` filters the log's lines."""

    def __init__(
        self,
        functions: Mapping[str, RewardFunction],
        shown_as: Mapping[str, str],
        on_event: Callable[[Request], bool] = lambda event: False,
        shows: Callable[[str], bool] = lambda line: True,
    ) -> None:
        self.functions = Functions(Tools, functions)
        self.shown_as = shown_as
        self.on_event = on_event
        self.shows = shows
        self.output: list[bytes] = []
        self.error: list[str] = []  # The log from its first error on.
        self.last_line = ""
        self.interrupts = 0
        self.callback_failure: BaseException | None = None
        self.selector = selectors.DefaultSelector()
        self.process: subprocess.Popen[bytes]

    def log(self, raw: bytes) -> None:
        line = raw.decode(errors="replace")
        for text, replacement in self.shown_as.items():
            line = line.replace(text, replacement)
        self.last_line = line or self.last_line
        if self.error or line.startswith("error: "):
            self.error.append(line.removeprefix("error: "))
        elif self.shows(line):
            print(line, file=sys.stderr, flush=True)

    def answer(self, request: Request) -> Request:
        if "function" in request or "tools" in request:
            return self.functions.answer(request)
        try:
            return {"stop": self.callback_failure is None and self.on_event(request)}
        except Exception as error:
            self.callback_failure = error
            self.process.send_signal(signal.SIGTERM)
            return {"stop": False}

    def follow(self, stream: Any, on_line: Callable[[bytes], object]) -> None:
        unfinished = bytearray()

        def read() -> None:
            piece = b""
            with suppress(ConnectionError):
                piece = os.read(stream.fileno(), 1 << 16)
            if not piece:
                self.selector.unregister(stream)
            *lines, rest = piece.split(b"\n")
            for line in lines:
                on_line(bytes(unfinished) + line)
                unfinished.clear()
            unfinished.extend(rest)

        self.selector.register(stream, selectors.EVENT_READ, read)

    def listen(self, stack: ExitStack) -> str:
        """The address of a socket that only this user can reach. /proc keeps it short enough for any TMPDIR."""
        folder = os.open(stack.enter_context(tempfile.TemporaryDirectory()), os.O_RDONLY)
        stack.callback(os.close, folder)
        address = f"/proc/{os.getpid()}/fd/{folder}/socket"
        listener = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))

        def accept() -> None:
            link = stack.enter_context(listener.accept()[0])

            def reply(line: bytes) -> None:
                answer = json.dumps(self.answer(json.loads(line)))
                with suppress(ConnectionError):
                    link.sendall(answer.encode() + b"\n")

            self.follow(link, reply)

        self.selector.register(listener, selectors.EVENT_READ, accept)
        return address

    @contextmanager
    def passing_on_interrupts(self) -> Iterator[None]:
        """The first lets the program save a checkpoint. The second stops it, and any function, at once."""

        def pass_on(*_: object) -> None:
            self.interrupts += 1
            self.process.send_signal(signal.SIGINT)
            if self.interrupts > 1:
                raise KeyboardInterrupt

        is_main = threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGINT, pass_on) if is_main else None
        try:
            yield
        finally:
            if is_main:
                signal.signal(signal.SIGINT, before)

    def serve(self) -> None:
        self.follow(self.process.stdout, self.output.append)
        self.follow(self.process.stderr, self.log)
        while True:
            has_ended = self.process.poll() is not None
            ready = self.selector.select(0 if has_ended else 0.1)
            if has_ended and not ready:
                return
            for key, _ in sorted(ready, key=lambda it: it[0].fileobj is not self.process.stderr):
                key.data()

    def run(self, words: list[str]) -> list[bytes]:
        """The lines of its standard output. Raises Error, KeyboardInterrupt, or what a callback raised."""
        try:
            program, environment = find_program()
        except UnusableTorchError as error:
            raise Error(str(error)) from None
        with self.selector, ExitStack() as stack:
            # In a session of its own, it gets Ctrl-C once, from here.
            self.process = subprocess.Popen(
                [program, *words],
                env=environment | {"DROVER_CALLER": self.listen(stack)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            with self.process, self.passing_on_interrupts():
                try:
                    self.serve()
                finally:
                    self.process.terminate()
                    stack.close()  # It may be waiting for an answer.
        if self.callback_failure:
            raise self.callback_failure
        if self.interrupts:
            raise KeyboardInterrupt(self.last_line)
        if (code := self.process.returncode) < 0:
            raise Error(f"Drover was killed by signal {-code} ({signal.strsignal(-code)}).", 128 - code)
        if code != 0:
            raise Error("\n".join(self.error) or self.last_line, code)
        return self.output
