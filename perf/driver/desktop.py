"""One person's machine: a home, and the windows open on it, each with its own stdio servers."""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from . import proc
from .bench import Bench, Failure
from .gateway import wait_for
from .stdio import Json, StdioSession

_PATIENCE = 120

_numbers = itertools.count(1)


def new_home(bench: Bench) -> dict[str, str]:
    """The variables of a user who has no file yet."""
    home = bench.path("home")
    home.mkdir()
    variables = {"PATH": os.environ["PATH"], "HOME": str(home)}
    for name in ["XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CACHE_HOME"]:
        directory = home / name.split("_")[1].lower()
        directory.mkdir(mode=0o700)
        variables[name] = str(directory)
    return variables


class Desktop:
    """With `shared`, each server's command is `standpipe share`. Leaving it ends every process."""

    def __init__(
        self, bench: Bench, home: Mapping[str, str], shared: bool, lists: Sequence[str]
    ) -> None:
        self._bench, self._home, self._shared, self._lists = bench, home, shared, lists
        self._sessions: list[StdioSession] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        processes = self._trees(self._daemon())
        for session in self._sessions:
            assert session.process.stdin
            session.process.stdin.close()
        wait_for(lambda: all(it.process.poll() is not None for it in self._sessions), 5)
        # Only now, or a `share` could start another daemon.
        if self._shared:
            self._standpipe("stop")
            wait_for(lambda: not any(map(proc.arguments, processes)), 10)
        for pid in filter(proc.arguments, processes):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for session in self._sessions:
            assert session.process.stdout
            session.process.stdout.close()
            session.process.wait()

    def open_window(
        self, project: Path, servers: Mapping[str, Sequence[str]]
    ) -> dict[str, StdioSession]:
        """Starts all the servers at once, and returns when each has given every list."""
        number, log = next(_numbers), self._bench.path("log")
        own = {"TERM_SESSION_ID": f"w{number}t0p0", "VSCODE_PID": str(4000 + number)}
        environment = {**self._home, **own, "PWD": str(project)}
        window = {}
        for name, command in servers.items():
            words = self.command(name, command)
            window[name] = StdioSession(name, words, project, environment, log, self._lists)
            self._sessions.append(window[name])
        self.settle()
        return window

    def command(self, name: str, server: Sequence[str]) -> Sequence[str]:
        share = [str(self._bench.standpipe), "share", "--name", name, "--"]
        return [*share, *server] if self._shared else server

    def call(self, session: StdioSession, tool: str, arguments: Json, expected: str) -> None:
        replies: list[Json] = []
        session.request("tools/call", {"name": tool, "arguments": arguments}, replies.append)
        self.settle()
        result = replies[0].get("result", {"isError": True})
        if result.get("isError") or expected not in result["content"][0]["text"]:
            raise session.failure(f"{tool} gave {replies[0]}, without {expected!r}")

    def settle(self, quiet: float = 0) -> None:
        """Serves every window until none waits for a reply and all have been `quiet` that long."""
        poller, sessions = select.poll(), {it.fileno(): it for it in self._sessions}
        for descriptor in sessions:
            poller.register(descriptor, select.POLLIN)
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            is_idle = all(session.is_idle() for session in self._sessions)
            ready = poller.poll(1000 * (quiet if is_idle else 1))
            if is_idle and not ready:
                return
            for descriptor, _ in ready:
                sessions[descriptor].read()
        late = next((it for it in self._sessions if not it.is_idle()), self._sessions[-1])
        raise late.failure(f"not done in {_PATIENCE} s")

    def processes(self) -> list[int]:
        """All that the windows have caused to run: with `share`, the daemon and its family too."""
        daemon = self._daemon()
        if self._shared and not daemon:
            raise self._sessions[0].failure("no daemon runs")
        return self._trees(daemon)

    def _trees(self, daemon: Sequence[int]) -> list[int]:
        running = [it.process.pid for it in self._sessions if it.process.poll() is None]
        return sorted({pid for root in [*running, *daemon] for pid in proc.tree(root)})

    def _daemon(self) -> list[int]:
        if not self._shared:
            return []
        done = self._standpipe("status", "local", "--json")
        return [json.loads(done.stdout)["pid"]] if done.stdout else []

    def _standpipe(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        command = [str(self._bench.standpipe), *words]
        try:
            return subprocess.run(
                command, env=self._home, capture_output=True, timeout=_PATIENCE, check=False
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"standpipe {words[0]} did not end in {_PATIENCE} s") from None
