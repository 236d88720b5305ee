"""A running contestant: how it is started, measured from outside and stopped."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from . import proc
from .bench import Bench, Failure
from .client import Target


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    """Whether the condition came true in time. A quick one is seen within a few milliseconds."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(0.001 + waited / 50)
    return True


class Gateway:
    def __init__(self, bench: Bench, name: str, command: Sequence[str], target: Target) -> None:
        self.name = name
        self.target = target
        self.pays_for_children = False
        self.log = bench.path("log")
        # server-everything has a tool that shows its environment, so it is given next to none.
        environment = {"PATH": os.environ["PATH"], "HOME": str(bench.scratch)}
        self.started = time.perf_counter()
        with self.log.open("wb") as log:
            # supergateway exits when its stdin ends.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                cwd=bench.scratch,
            )
        self.pid = self.process.pid
        """The process that serves, which an upgrade changes."""

    def __enter__(self) -> Self:
        try:
            if not wait_for(self._listening, 120):
                raise Failure(f"{self.name} does not listen\n{self.last_words()}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        family = self.family()
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=2)
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def _listening(self) -> bool:
        self.check_alive()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.target.port)) == 0

    def check_alive(self) -> None:
        if not self._is_alive():
            status = self.process.returncode if self.pid == self.process.pid else "unknown"
            raise Failure(f"{self.name} exited with status {status}\n{self.last_words()}")

    def _is_alive(self) -> bool:
        is_first_alive = self.process.poll() is None
        if self.pid == self.process.pid:
            return is_first_alive
        return self.target.address in proc.arguments(self.pid)

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])

    def family(self) -> list[int]:
        """The gateway and all that it has started."""
        return proc.tree(self.pid) if self._is_alive() else []

    def own(self) -> list[int]:
        """The gateway's own processes: itself and, for standpipe, the warden."""
        self.check_alive()
        root, *others = self.family()
        return [root, *(pid for pid in others if proc.arguments(pid)[1:] == ["warden"])]

    def charged(self) -> list[int]:
        """The processes whose CPU and memory count as the gateway's."""
        return self.family() if self.pays_for_children else self.own()

    def children(self, program: str | Path) -> list[int]:
        return [pid for pid in self.family() if proc.arguments(pid)[:1] == [str(program)]]
