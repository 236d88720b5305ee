"""A caller on plain sockets, who can leave requests unfinished and responses unread."""

import contextlib
import json
import select
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .bench import Failure
from .client import Target

BATCH = 1024
"""The most messages that a batch may have."""

_WITH_BATCHES = "2025-03-26"
_STUCK_MS = 500


def message(method: str, params: object = None, number: int | str | None = None) -> bytes:
    fields = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    present = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(present, separators=(",", ":")).encode()


def call(tool: str, number: int | str = 1, **arguments: object) -> bytes:
    """A call to `echo`, or to one of the child's tricks (see src/bin/echo/tricks.rs)."""
    meta = {"_meta": {"progressToken": number}} if tool == "chatter" else {}
    return message("tools/call", {"name": tool, "arguments": arguments, **meta}, number)


def initialize(padding: int = 0) -> bytes:
    client = {"name": "neighbour", "version": "1", "title": "x" * padding}
    params = {"protocolVersion": _WITH_BATCHES, "capabilities": {}, "clientInfo": client}
    return message("initialize", params, 0)


@dataclass(frozen=True)
class Route:
    """A path and the headers to send there, which may name a session."""

    path: str
    headers: Mapping[str, str]

    def having(self, headers: Mapping[str, str]) -> "Route":
        return replace(self, headers={**self.headers, **headers})

    def request(self, body: bytes = b"", verb: str = "POST") -> bytes:
        fields = {"Host": "127.0.0.1", **self.headers, "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        return f"{verb} {self.path} HTTP/1.1\r\n{lines}\r\n".encode() + body

    def batches(self, messages: Iterable[bytes]) -> list[bytes]:
        parts = list(messages)
        groups = (parts[at : at + BATCH] for at in range(0, len(parts), BATCH))
        return [self.request(b"[" + b",".join(group) + b"]") for group in groups]


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    body: bytes

    def succeeded(self) -> bool:
        return self.status == 200 and b'"result"' in self.body[:200]

    def __str__(self) -> str:
        return f"{self.status} {self.body[:300]!r}"


class Connection:
    def __init__(self, port: int, patience: float) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), patience)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._reader = self.socket.makefile("rb")

    def has_news(self) -> bool:
        """Whether anything has arrived, or the connection has ended."""
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))

    def head(self) -> Response:
        if not (first := self._reader.readline()):
            raise ConnectionResetError("the connection ended with no response")
        lines = iter(lambda: self._reader.readline().decode().strip(), "")
        fields = (line.partition(": ") for line in lines)
        headers = {name.lower(): value for name, _, value in fields}
        return Response(int(first.split()[1]), headers, b"")

    def chunk(self) -> bytes:
        length = int(self._reader.readline().strip() or b"0", 16)
        return self._reader.read(length + 2)[:length]

    def response(self) -> Response:
        head = self.head()
        if "transfer-encoding" in head.headers:
            return replace(head, body=b"".join(iter(self.chunk, b"")))
        return replace(head, body=self._reader.read(int(head.headers.get("content-length", 0))))

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


class Neighbour:
    def __init__(self, target: Target) -> None:
        self.moved = 0
        """The bytes that it has sent and received, or made a child send or receive."""
        self.longest = 0
        """The longest message among them."""
        self._target = target
        self._kept: Connection | None = None
        self._others: list[Connection] = []

    def count(self, length: int, times: int = 1) -> None:
        self.moved += length * times
        self.longest = max(self.longest, length)

    def route(self, server: str | None) -> Route:
        """One server's, or the merged endpoint's. `X-Key` is for `env-from-header`."""
        headers = self._target.headers() | {"X-Key": str(self._target.token)}
        return Route(f"/servers/{server}/mcp" if server else "/mcp", headers)

    def session(self, server: str | None) -> Route:
        route = self.route(server)
        opened = self.ask(route.request(initialize()))
        if not opened.succeeded():
            raise Failure(f"{route.path}: initialize got {opened}")
        route = route.having({"Mcp-Session-Id": opened.headers["mcp-session-id"]})
        self.ask(route.request(message("notifications/initialized")))
        return route

    def ask(self, request: bytes) -> Response:
        """Sends a request on the one connection that is kept alive, and reads its response."""
        if self._kept is None or self._kept.has_news():
            self._kept = self.connect()
        self._kept.socket.sendall(request)
        response = self._kept.response()
        if response.headers.get("connection") == "close":
            self._kept.close()
            self._kept = None
        self.count(len(request))
        self.count(len(response.body))
        return response

    def succeed(self, request: bytes) -> Response:
        if not (response := self.ask(request)).succeeded():
            raise Failure(f"the neighbour's call got {response}")
        return response

    def status(self, server: str) -> dict[str, Any]:
        response = self.ask(Route("/status", self._target.headers()).request(verb="GET"))
        if response.status != 200:
            raise Failure(f"GET /status got {response}")
        return dict(next(it for it in json.loads(response.body)["servers"] if it["slug"] == server))

    def connect(self, patience: float = 120) -> Connection:
        self._others.append(Connection(self._target.port, patience))
        return self._others[-1]

    def send(self, request: bytes) -> Connection:
        """Sends a request on a new connection, and reads nothing."""
        connection = self.connect()
        connection.socket.sendall(request)
        self.count(len(request))
        return connection

    def flood(self, request: bytes, copies: int) -> list[Connection]:
        """Sends all the copies at once, until none can go further. Gives those that went whole."""
        sending = {it.socket.fileno(): it for it in (self.connect() for _ in range(copies))}
        left = dict.fromkeys(sending, memoryview(request))
        poll, whole = select.poll(), []
        for descriptor, connection in sending.items():
            connection.socket.setblocking(False)
            poll.register(descriptor, select.POLLOUT)
        self.count(len(request), times=0)
        while left and (ready := poll.poll(_STUCK_MS)):
            for descriptor, _ in ready:
                with contextlib.suppress(ConnectionError):
                    sent = sending[descriptor].socket.send(left[descriptor])
                    self.moved += sent
                    left[descriptor] = left[descriptor][sent:]
                    if left[descriptor]:
                        continue
                    whole.append(sending[descriptor])
                poll.unregister(descriptor)
                del left[descriptor]
        return whole

    def hang_up(self) -> None:
        for connection in self._others:
            connection.close()
        self._kept, self._others = None, []
