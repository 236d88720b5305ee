"""A gateway with two callers on it: the victim, and its neighbour."""

import json
import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from .. import proc
from ..bench import Bench, Failure
from ..client import SMALL
from ..contestants import standpipe
from ..gateway import wait_for
from ..neighbour import Neighbour, call
from ..report import KIB, MIB
from .victim import Victim

SHARED, OTHER = "shared", "other"
"""The server that the victim calls, and one that it does not."""

Servers = Mapping[str, Mapping[str, Any]]
"""Entries of the config file. The command is the echo child unless an entry gives its own."""

_TOKENS = {"victim": "the-token-of-the-victim", "neighbour": "the-token-of-the-neighbour"}


@dataclass(frozen=True)
class Setup:
    servers: Servers = field(default_factory=dict)
    """Beside `SHARED` and `OTHER`, or in place of them."""
    target: str = OTHER
    """The server that the well-behaved client calls."""
    max_message: int = 32 * MIB
    pause: float = 0.001
    """Between the victim's calls."""
    under: Sequence[str] = ()


class Scene:
    def __init__(self, bench: Bench, setup: Setup, stack: ExitStack) -> None:
        self.restarted = False
        """Whether the victim's child has been killed."""
        self._bench, self._setup = bench, setup
        self._config = bench.path("servers.json")
        self._write_config(setup.servers)
        tokens = bench.file("tokens", "".join(f"{name} {it}\n" for name, it in _TOKENS.items()))
        flags = ["--config", str(self._config), "--token-file", str(tokens)]
        flags += ["--max-message", str(setup.max_message)]
        self.gateway = stack.enter_context(standpipe(bench, *flags, under=setup.under))
        stack.callback(self._kill)
        self._log = stack.enter_context(self.gateway.log.open())

        target = replace(self.gateway.target, token=_TOKENS["victim"])
        opener = Neighbour(target)
        stack.callback(opener.hang_up)
        session = opener.session(SHARED)
        request = replace(target, path=session.path).request(dict(session.headers), SMALL)
        self.victim = Victim(bench, target.address, request, setup.pause)
        stack.callback(self.victim.close)
        self.neighbour = Neighbour(replace(target, token=_TOKENS["neighbour"]))
        stack.callback(self.neighbour.hang_up)
        self.neighbour.session(OTHER)

    def held(self, server: str) -> int:
        """The server's calls that are in flight or queued."""
        status = self.neighbour.status(server)
        return int(status["in_flight"] + status["queued"])

    def child(self, server: str) -> int:
        return int(self.neighbour.status(server)["children"][0]["pid"])

    def kill_victims_child(self) -> None:
        """Between two of the victim's calls, so that the next needs a new connection and child."""
        self.victim.stop()
        os.kill(pid := self.child(SHARED), signal.SIGKILL)
        if not wait_for(lambda: not os.path.exists(f"/proc/{pid}"), 30):
            raise Failure("the victim's child was not reaped")
        self.restarted = True
        self.victim.start(reconnect=True)

    def reload(self, servers: Servers) -> None:
        self.neighbour.count(self._write_config(servers))
        self.gateway.process.send_signal(signal.SIGHUP)
        if not wait_for(lambda: "reloaded" in self._log.read(), 10):
            raise Failure(f"no reload was logged\n{self.gateway.last_words()}")

    def behave(self, moved: int, longest: int, seconds: float) -> None:
        """The neighbour moves as many bytes in as long a time, one `echo` after another."""
        length = max(min(longest, self._setup.max_message - KIB), len(SMALL))
        request = self.neighbour.session(self._setup.target).request(
            call("echo", text="x" * length)
        )
        calls, begun = max(round(moved / (2 * length)), 1), time.monotonic()
        self.victim.start()
        for done in range(1, calls + 1):
            self.neighbour.succeed(request)
            time.sleep(max(begun + seconds * done / calls - time.monotonic(), 0))

    def _write_config(self, servers: Servers) -> int:
        echo = {"command": self._bench.program("echo")}
        entries = {
            name: entry if "url" in entry else {**echo, **entry}
            for name, entry in {SHARED: {}, OTHER: {}, **servers}.items()
        }
        return self._config.write_text(json.dumps({"mcpServers": entries}))

    def _kill(self) -> None:
        """An orderly stop would wait for the calls that hang."""
        if self.gateway.process.poll() is None:
            proc.kill_tree(self.gateway.process.pid)
            self.gateway.process.wait()
