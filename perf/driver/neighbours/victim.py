"""Drives the victim, a process of its own (see src/bin/victim.rs)."""

import json
import subprocess
from dataclasses import dataclass

from ..bench import Bench, Failure


@dataclass(frozen=True)
class Tally:
    calls: int = 0
    wrong: int = 0
    lost: int = 0
    worst: float = 0
    example: str | None = None

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.calls + other.calls, self.wrong + other.wrong, self.lost + other.lost
        return Tally(*counts, max(self.worst, other.worst), self.example or other.example)


class Victim:
    def __init__(self, bench: Bench, address: str, request: str, pause: float) -> None:
        self.pause = pause
        self.tally = Tally()
        """Of the calls up to the last `stop`."""
        self._calling = False
        command, pipe = [bench.program("victim"), address, request, str(pause)], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def start(self, reconnect: bool = False) -> None:
        print("reconnect" * reconnect, file=self._process.stdin, flush=True)
        self._calling = True

    def stop(self) -> None:
        """Waits for the call in flight, and for one more."""
        assert self._process.stdout
        if self._calling:
            self._calling = False
            print(file=self._process.stdin, flush=True)
            if not (line := self._process.stdout.readline()):
                raise Failure("the victim has exited")
            self.tally += Tally(**json.loads(line))

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
