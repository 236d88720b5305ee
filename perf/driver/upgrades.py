"""The soak's upgrades, and the processes that they leave to finish their calls."""

import contextlib
import os
import signal
from pathlib import Path

from . import proc
from .bench import Bench, output
from .gateway import Gateway


class Upgrades:
    def __init__(self, bench: Bench) -> None:
        self.control = bench.path("control")
        self.done = 0
        self.peak_resident = 0
        """The most that any one process, with its warden, has held."""
        self._standpipe = bench.standpipe
        self._old: list[list[int]] = []

    def upgrade(self, gateway: Gateway) -> None:
        own = gateway.own()
        # It says "process NEW has taken over from process OLD".
        said = output(self._standpipe, "upgrade", "--control", self.control)
        gateway.pid = int(said.split()[1])
        self._old.append(own)
        self.done += 1

    def sample(self, gateway: Gateway) -> None:
        """Called once a second."""
        peaks = map(proc.peak_resident, [gateway.own(), *self.still_running()])
        self.peak_resident = max(self.peak_resident, *peaks)

    def still_running(self) -> list[list[int]]:
        """Each old process that has not exited, with its warden."""
        self._old = [own for own in self._old if self._is_ours(own[0])]
        return self._old

    def stop(self) -> None:
        """Stops the newest process, and waits for it."""
        output(self._standpipe, "stop", "--control", self.control)

    def kill_old(self) -> None:
        for pid, *_ in self.still_running():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _is_ours(self, pid: int) -> bool:
        return self.control in map(Path, proc.arguments(pid))
