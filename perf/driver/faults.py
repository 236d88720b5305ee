"""The soak's servers, and what is done to them."""

import contextlib
import json
import os
import random
import signal
import time
from collections import Counter
from typing import Any

from . import proc
from .bench import Bench
from .gateway import Gateway

_DEATH = ["child_exited", "unavailable"]
_REMOVAL = ["not_found", "invalid_params", "unknown_session", "unavailable"]
# The greedy caller's abandoned calls are remembered for this long, so it is well within the run.
_STEADY = {"timeout": "30s"}

# Each server's era, its share of the visits, its settings, and the errors that its faults excuse.
_SERVERS: dict[str, tuple[str, int, dict[str, Any], list[str]]] = {
    "steady": ("legacy", 8, {"pool": 2, **_STEADY}, []),
    "steady-modern": ("modern", 6, _STEADY, []),
    "killed": ("legacy", 6, {"pool": 2}, _DEATH),
    "killed-modern": ("modern", 4, {"pool": 2}, _DEATH),
    "stopped": ("legacy", 2, {"timeout": "2s"}, ["timeout", "unavailable"]),
    "changed": ("legacy", 6, {}, []),
    "removed": ("legacy", 2, {}, _REMOVAL),
    "sessions": ("legacy", 1, {"mode": "session", "session-idle": "2s"}, _DEATH),
}

ROUTES = [
    {"server": name, "weight": weight, "session_mode": "mode" in settings, "excused": excused}
    for name, (_, weight, settings, excused) in _SERVERS.items()
]


class Faults:
    def __init__(self, bench: Bench, seed: int) -> None:
        self.config = bench.path("servers.json")
        self.done: Counter[str] = Counter()
        self._echo = bench.program("echo")
        self._random = random.Random(seed)
        self._stopped: dict[int, float] = {}
        self._write_config(present=True)

    def step(self, gateway: Gateway, second: int) -> None:
        """Called once a second."""
        self._resume(time.monotonic())
        victim = self._random.choice(["killed", "killed-modern", "sessions"])
        if self._signal(gateway, victim, self._random.choice([signal.SIGKILL, signal.SIGTERM])):
            self.done["children killed"] += 1
        if second % 7 == 1 and (pid := self._signal(gateway, "stopped", signal.SIGSTOP)):
            # Sometimes for less than the server's timeout, and sometimes for more.
            self._stopped[pid] = time.monotonic() + self._random.uniform(0.5, 3)
            self.done["children stopped"] += 1
        if second % 3 == 2:
            self._reload(gateway, present=self._random.random() < 0.7)

    def end(self, gateway: Gateway) -> None:
        """Puts the servers back as they began."""
        self._resume(float("inf"))
        self._reload(gateway, present=True)

    def _reload(self, gateway: Gateway, present: bool) -> None:
        self.done["reloads"] += 1
        self._write_config(present)
        gateway.check_alive()
        os.kill(gateway.pid, signal.SIGHUP)

    def _write_config(self, present: bool) -> None:
        servers: dict[str, dict[str, Any]] = {
            name: {"command": self._echo, "args": [f"--{era}", name], **settings}
            for name, (era, _, settings, _) in _SERVERS.items()
            if present or name != "removed"
        }
        servers["changed"]["env"] = {"GENERATION": str(self.done["reloads"])}
        draft = self.config.with_suffix(".draft")
        draft.write_text(json.dumps({"mcpServers": servers}))
        draft.replace(self.config)

    def _signal(self, gateway: Gateway, server: str, number: signal.Signals) -> int | None:
        pids = [pid for pid in gateway.children(self._echo) if proc.arguments(pid)[2:] == [server]]
        if pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid := self._random.choice(pids), number)
                return pid
        return None

    def _resume(self, now: float) -> None:
        for pid in [pid for pid, until in self._stopped.items() if until <= now]:
            del self._stopped[pid]
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
