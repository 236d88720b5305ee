"""Measures a standpipe from outside, and kills it before it can harm the machine."""

import threading
import time
from collections.abc import Callable

from .. import proc
from ..bench import Failure
from ..report import GIB, size

_MAX_RESIDENT = 3 * GIB
_MAX_THREADS = 5000


class Watch:
    def __init__(self, root: int, seconds: float) -> None:
        """`root`, its warden and its relays must be running, and are given `seconds` more."""
        self.peak = 0
        self.threads = 0
        self.stopped: str | None = None
        """Why standpipe was killed."""
        self._root, self._seconds = root, seconds
        helpers = (["warden"], ["relay"])
        self._pids = [root, *(it for it in proc.tree(root) if proc.arguments(it)[1:2] in helpers)]
        self._spent = dict.fromkeys(self._pids, 0.0)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._guard)
        self._thread.start()

    def cpu(self) -> float:
        """A process that has gone counts as it was last seen."""
        for pid in self._pids:
            self._spent[pid] = max(self._spent[pid], proc.cpu_seconds([pid]))
        return sum(self._spent.values())

    def settle(self, condition: Callable[[], bool] = lambda: True, what: str = "rest") -> None:
        """Waits until standpipe has nothing left to do, and the condition holds."""
        while not self.stopped:
            if all(self._rests() for _ in range(3)) and condition():
                return
        raise Failure(f"standpipe was {self.stopped}, in the wait for {what}")

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._sample()

    def _rests(self) -> bool:
        time.sleep(0.001)
        return all(map(proc.asleep, self._pids))

    def _sample(self) -> None:
        self.cpu()
        self.peak = max(self.peak, proc.peak_resident(self._pids))
        self.threads = max(self.threads, proc.threads(self._pids))

    def _guard(self) -> None:
        deadline = time.monotonic() + self._seconds
        while not self.stopped and not self._closed.wait(0.025):
            self._sample()
            if self.peak > _MAX_RESIDENT:
                self.stopped = f"stopped at {size(_MAX_RESIDENT)}"
            elif self.threads > _MAX_THREADS:
                self.stopped = f"stopped at {_MAX_THREADS:,} threads"
            elif time.monotonic() > deadline:
                self.stopped = f"stopped after {self._seconds:g} s"
        if self.stopped:
            proc.kill_tree(self._root)
