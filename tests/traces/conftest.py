"""A collector that decodes what it is sent, and $STANDPIPE exporting to it."""

import gzip
import json
import os
import queue
import re
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

DEADLINE = 30
TOKEN = "0123456789abcdef0123"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.posted.put((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posted = queue.Queue()
        self.spans = []

    def use_tls(self, directory):
        """Gives the file of the certificate that it now shows."""
        cert, key = directory / "cert.pem", directory / "key.pem"
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test"
            " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        )
        subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = self.url.replace("http", "https")
        return cert

    def request(self):
        """The next request's headers, and its one ResourceSpans."""
        headers, body = self.posted.get(timeout=DEADLINE)
        if headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        request = ExportTraceServiceRequest.FromString(body)
        # A field of the wrong number or type would be kept as an unknown one.
        size = request.ByteSize()
        request.DiscardUnknownFields()
        assert request.ByteSize() == size
        (resource_spans,) = request.resource_spans
        return headers, resource_spans

    def span(self):
        """The next span."""
        while not self.spans:
            (scope_spans,) = self.request()[1].scope_spans
            self.spans.extend(scope_spans.spans)
        return self.spans.pop(0)


class Gateway:
    """A client of a running standpipe."""

    def __init__(self, process):
        self.process = process
        self.session = {}

    def wait_log(self, pattern):
        return next(filter(None, (re.search(pattern, line) for line in self.process.stderr)))

    def listening(self):
        self.url = self.wait_log(r"listening on (\S+)")[1]
        return self

    def initialize(self):
        client = {"name": "test", "version": "1"}
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        self.request("initialize", params)
        return self

    def request(self, method, params, request_id=7, **headers):
        message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        headers |= self.session | {"Authorization": f"Bearer {TOKEN}"}
        headers |= {"Content-Type": "application/json", "Accept": "application/json"}
        request = urllib.request.Request(self.url, json.dumps(message).encode(), headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(request, timeout=DEADLINE)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            if session := response.headers["Mcp-Session-Id"]:
                self.session = {"Mcp-Session-Id": session}
            return json.load(response)

    def call(self, tool, **arguments):
        return self.request("tools/call", {"name": tool, "arguments": arguments})


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


@pytest.fixture
def serve(collector, tmp_path):
    """Starts standpipe with flags and with OTEL_ variables, named without that prefix."""
    program = Path(os.environ["STANDPIPE"])
    child = program.parent / "examples/scripted-child"
    (tmp_path / "tokens").write_text(f"ann {TOKEN}\n")

    def start(*flags, **variables):
        threading.Thread(target=collector.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(collector.shutdown)
        variables |= {"EXPORTER_OTLP_ENDPOINT": collector.url, "BSP_SCHEDULE_DELAY": 0}
        env = {f"OTEL_{name}": str(value) for name, value in variables.items()}
        if "--stdio" not in flags:
            flags += ("--listen", "127.0.0.1:0", "--token-file", tmp_path / "tokens")
        command = [program, "serve", "--threads", "1", *flags, "--", child]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(command, env=env | {"HOME": tmp_path}, text=True, **pipes)
        stack.enter_context(process)
        stack.callback(process.terminate)
        # This ends a wait for a line that never comes.
        watchdog = threading.Timer(2 * DEADLINE, process.kill)
        watchdog.start()
        stack.callback(watchdog.cancel)
        return Gateway(process) if "--stdio" in flags else Gateway(process).listening()

    with ExitStack() as stack:
        yield start
