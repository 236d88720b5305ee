"""A legacy client's session with one stdio server, kept as editors and coding agents keep it."""

import itertools
import json
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .bench import Bench, Failure

Json = dict[str, Any]

_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"roots": {"listChanged": True}, "elicitation": {}},
    "clientInfo": {"name": "window", "version": "1"},
}
_LISTS = {
    "tools": [("tools/list", "tools")],
    "prompts": [("prompts/list", "prompts")],
    "resources": [
        ("resources/list", "resources"),
        ("resources/templates/list", "resourceTemplates"),
    ],
}
"""For each capability, its methods and the members of their results."""
_METHOD_NOT_FOUND = -32601

_first_ids = itertools.count(1 << 32, 1 << 32)


class StdioSession:
    """Starts a server and sends `initialize`. The rest follows from calls to `read`.

    Of the capabilities in `wanted`, it asks for the lists of those that the server offers.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        project: Path,
        env: Mapping[str, str],
        log: Path,
        wanted: Sequence[str],
    ) -> None:
        self.name, self._wanted = name, wanted
        self.lists: dict[str, list[str]] = {}
        """The names in each list, as it was last given."""
        self.had_tools_at = 0.0
        """When the list of tools became what it is now."""
        self._project, self._log, self._unfinished = project, log, b""
        self._ids = itertools.count(1)
        self._waiting: dict[int, Callable[[Json], None]] = {}
        pipe = subprocess.PIPE
        with log.open("ab") as errors:
            self.process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=errors, cwd=project, env=env
            )
        self.request("initialize", _HELLO, self._on_initialized)

    def fileno(self) -> int:
        assert self.process.stdout
        return self.process.stdout.fileno()

    def is_idle(self) -> bool:
        return not (self._waiting or self._unfinished)

    def request(self, method: str, params: Json, on_reply: Callable[[Json], None]) -> None:
        number = next(self._ids)
        self._waiting[number] = on_reply
        self._send({"id": number, "method": method, "params": params})

    def read(self) -> None:
        """Deals with what the server has written. It blocks if that is nothing."""
        if not (data := os.read(self.fileno(), 1 << 16)):
            raise self.failure("its output ended")
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            self._receive(json.loads(line))

    def time_echoes(self, bench: Bench, seconds: float) -> dict[str, float]:
        """Lends the session to `pingpong`, which adds less to a call than Python would."""
        command = [bench.program("pingpong"), str(seconds), str(next(_first_ids))]
        try:
            done = subprocess.run(
                command,
                stdin=self.process.stdout,
                stdout=self.process.stdin,
                stderr=subprocess.PIPE,
                timeout=seconds + 60,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise self.failure("a call to echo got no reply") from None
        if done.returncode != 0:
            raise self.failure(done.stderr.decode())
        figures: dict[str, float] = json.loads(done.stderr)
        return figures

    def failure(self, cause: str) -> Failure:
        last_words = self._log.read_text(errors="replace").splitlines()[-15:]
        return Failure("\n".join([f"{self.name}: {cause}", *last_words]))

    def _send(self, message: Json) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    def _receive(self, message: Json) -> None:
        match message.get("method", "").split("/"):
            case [""] if message.get("id") in self._waiting:
                self._waiting.pop(message["id"])(message)
            case ["notifications", capability, "list_changed"]:
                self._list(capability)
            case ["notifications", *_]:
                pass
            case ["roots", "list"]:
                root = {"uri": self._project.as_uri(), "name": self._project.name}
                self._send({"id": message["id"], "result": {"roots": [root]}})
            case ["ping"]:
                self._send({"id": message["id"], "result": {}})
            case _:
                raise self.failure(f"it sent {message}")

    def _on_initialized(self, reply: Json) -> None:
        if "tools" not in reply.get("result", {}).get("capabilities", {}):
            raise self.failure(f"initialize gave {reply}")
        self._send({"method": "notifications/initialized"})
        for capability in _LISTS:
            if capability in reply["result"]["capabilities"]:
                self._list(capability)

    def _list(self, capability: str) -> None:
        for method, key in _LISTS[capability] if capability in self._wanted else []:
            self.request(method, {}, partial(self._on_page, method, key, []))

    def _on_page(self, method: str, key: str, before: list[str], reply: Json) -> None:
        # Many servers offer resources and do not implement templates.
        if key == "resourceTemplates" and reply.get("error", {}).get("code") == _METHOD_NOT_FOUND:
            reply = {"result": {key: []}}
        if key not in reply.get("result", {}):
            raise self.failure(f"{method} gave {reply}")
        names = before + [item["name"] for item in reply["result"][key]]
        if cursor := reply["result"].get("nextCursor"):
            self.request(method, {"cursor": cursor}, partial(self._on_page, method, key, names))
            return
        if key == "tools" and sorted(names) != self.lists.get(key):
            self.had_tools_at = time.perf_counter()
        self.lists[key] = sorted(names)
