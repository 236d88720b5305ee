"""A remote server that shakes hands and lists its tools, and leaves all else unanswered."""

import contextlib
import http.client
import json
import socket
import threading

_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "slow", "version": "1"},
    },
    "tools/list": {"tools": []},
}


class SlowRemote:
    def __init__(self) -> None:
        self.held: list[socket.socket] = []
        """A connection for each message that it is sitting on."""
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/mcp"
        self._thread = threading.Thread(target=self._accept)
        self._thread.start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for connection in [self._listener, *self.held]:
            connection.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.settimeout(5)
                with contextlib.suppress(OSError, ValueError):
                    if not self._answer(connection):
                        self.held.append(connection)
                        continue
                connection.close()

    def _answer(self, connection: socket.socket) -> bool:
        with connection.makefile("rb") as reader:
            verb = reader.readline().partition(b" ")[0]
            length = int(http.client.parse_headers(reader).get("Content-Length", 0))
            message = json.loads(reader.read(length) or "{}")
        method, body = message.get("method"), ""
        if verb != b"POST":
            status = "405 Method Not Allowed"
        elif method == "server/discover":
            status = "400 Bad Request"
        elif method == "notifications/initialized":
            status = "202 Accepted"
        elif method in _RESULTS:
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": _RESULTS[method]}
            status, body = "200 OK", json.dumps(reply)
        else:
            return False
        head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
        connection.sendall(f"HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}".encode())
        return True
