"""What an abuse is, and what it is given to set itself up with."""

import os
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from .. import proc
from ..bench import Bench, Failure
from ..neighbour import initialize, message
from .remote import SlowRemote
from .scene import Scene, Setup
from .watch import Watch

Act = Callable[[Watch], str]
"""The part of an abuse that is measured. It says what happened, or fails if nothing did."""


@dataclass(frozen=True)
class Abuse:
    prepare: Callable[["Stage", int], Act]
    size: int
    """The smaller of its two sizes."""
    unit: str
    smoke: int


def expect(happened: object, otherwise: str) -> None:
    if not happened:
        raise Failure(f"the abuse did not happen: {otherwise}")


class Stage:
    """Starts one standpipe for one turn. All that it starts ends with the stack."""

    def __init__(self, bench: Bench, stack: ExitStack) -> None:
        self.bench = bench
        self.scene: Scene | None = None
        self.pid = 0
        self._stack = stack

    def serve(self, setup: Setup | None = None) -> Scene:
        self.scene = Scene(self.bench, setup or Setup(), self._stack)
        self.pid = self.scene.gateway.process.pid
        return self.scene

    def remote(self) -> SlowRemote:
        remote = SlowRemote()
        self._stack.callback(remote.close)
        return remote

    def pipe(self, *arguments: str) -> tuple[IO[bytes], IO[bytes]]:
        """The stdin and stdout of a standpipe that serves them, with its session open."""
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.bench.scratch)}
        command, pipe, log = (
            [str(self.bench.standpipe), *arguments],
            subprocess.PIPE,
            self.bench.path("log"),
        )
        with log.open("wb") as stderr:
            process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=stderr, env=environment
            )
        self._stack.enter_context(process)
        self._stack.callback(proc.kill_tree, process.pid)
        self.pid = process.pid
        assert process.stdin and process.stdout
        process.stdin.write(initialize() + b"\n")
        if b'"result"' not in (reply := process.stdout.readline()):
            raise Failure(f"initialize got {reply!r}\n{log.read_text()}")
        process.stdin.write(message("notifications/initialized") + b"\n")
        return process.stdin, process.stdout
