"""An MCP client for handshakes and single calls, and the requests that the loads repeat."""

import http.client
import json
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .bench import Bench, Failure

LEGACY = "2025-11-25"
MODERN = "2026-07-28"
MARK = "@" * 9
"""The loads write each call's number over this, in its id and at the start of its text."""

_IDENTITY = {"name": "standpipe-perf", "version": "1"}
_PLAIN = "The quick brown fox jumps over the lazy dog. "
_DENSE = r"{\"clé\":\"日本語\"}\n\t\"C:\\é\u00e9\" 🙂\r\n"


@dataclass(frozen=True)
class Target:
    port: int
    path: str = "/mcp"
    tool: str = "echo"
    token: str | None = None
    certificate: Path | None = None

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def url(self) -> str:
        return f"{'https' if self.certificate else 'http'}://{self.address}{self.path}"

    def connect(self) -> http.client.HTTPConnection:
        if self.certificate is None:
            return http.client.HTTPConnection(self.address, timeout=120)
        context = ssl.create_default_context(cafile=self.certificate)
        return http.client.HTTPSConnection(self.address, timeout=120, context=context)

    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            **({"Authorization": f"Bearer {self.token}"} if self.token else {}),
        }

    def get(self, path: str) -> bytes:
        connection = self.connect()
        connection.request("GET", path, headers=self.headers())
        response = connection.getresponse()
        body = response.read()
        connection.close()
        if response.status != 200:
            raise Failure(f"GET {path}: {response.status} {body[:400]!r}")
        return body

    def request(self, headers: dict[str, str], text: str, meta: str = "", more: str = "") -> str:
        """A whole `tools/call`, with marks for its number. `more` follows the text argument."""
        params = f'{{"name":"{self.tool}","arguments":{{"text":"{MARK}{text}"{more}}}{meta}}}'
        return self.post(headers, "tools/call", params)

    def post(self, headers: dict[str, str], method: str, params: str) -> str:
        body = f'{{"jsonrpc":"2.0","id":{MARK},"method":"{method}","params":{params}}}'
        fields = {"Host": self.address, **headers, "Content-Length": len(body.encode())}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        return f"POST {self.path} HTTP/1.1\r\n{lines}\r\n{body}"

    def modern_request(self, text: str) -> str:
        mirrored = {
            "MCP-Protocol-Version": MODERN,
            "Mcp-Method": "tools/call",
            "Mcp-Name": self.tool,
        }
        meta = {
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientInfo": _IDENTITY,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        return self.request(self.headers() | mirrored, text, f',"_meta":{_compact(meta)}')


class Session:
    """A legacy session, opened at once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.headers = target.headers()
        self.connection = target.connect()
        self._last_id = 0
        opening = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": _IDENTITY}
        self.headers["MCP-Protocol-Version"] = self.ask("initialize", opening)["protocolVersion"]
        self._post({"method": "notifications/initialized"})

    def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        self._last_id += 1
        messages = self._post({"id": self._last_id, "method": method, "params": params})
        for message in messages:
            if message.get("id") == self._last_id and "result" in message:
                return dict(message["result"])
        raise Failure(f"{self.target.url}: {method} got {messages}")

    def request(self, text: str) -> str:
        return self.target.request(self.headers, text)

    def reply_to(self, method: str) -> str:
        """The body that answers a request with no params, with marks in place of its id."""
        number = 10 ** len(MARK) - 1
        _, body = self._exchange({"id": number, "method": method, "params": {}})
        return body.decode().replace(str(number), MARK)

    def _exchange(self, message: dict[str, Any]) -> tuple[http.client.HTTPResponse, bytes]:
        sent = _compact({"jsonrpc": "2.0", **message}).encode()
        self.connection.request("POST", self.target.path, sent, self.headers)
        response = self.connection.getresponse()
        body = response.read()
        if response.status >= 300:
            raise Failure(f"{self.target.url}: {message['method']}: {response.status} {body!r}")
        return response, body

    def _post(self, message: dict[str, Any]) -> list[Any]:
        response, body = self._exchange(message)
        if session := response.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        if response.status == 202:
            return []
        if response.getheader("Content-Type", "").startswith("text/event-stream"):
            data = (line[5:] for line in body.splitlines() if line.startswith(b"data:"))
            return [json.loads(item) for item in data if item.strip()]
        return [json.loads(body)]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def text_of(size: int, dense: bool = False) -> str:
    """The inside of a JSON string that, after the call's number, is `size` bytes long."""
    unit = _DENSE if dense else _PLAIN
    whole, rest = divmod(size - len(MARK), len(unit.encode()))
    return unit * whole + "." * rest


SMALL = text_of(100)


def plan(bench: Bench, text: str, requests: list[str]) -> Path:
    """The file that tells wrk or `load` what to send and what to expect."""
    return bench.file("plan", "".join(f"{record}\0" for record in [text, *requests]))


def session_plan(bench: Bench, target: Target, text: str = SMALL, sessions: int = 1) -> Path:
    return plan(bench, text, [Session(target).request(text) for _ in range(sessions)])
