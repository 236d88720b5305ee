"""A user with a new home outside the checkout, whose only registry is on loopback."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import shutil
import signal
import socket
import subprocess
import tarfile
import threading
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SERVER = ["npx", "-y", "@modelcontextprotocol/server-everything"]


@pytest.fixture(scope="session")
def packages():
    return Path(os.environ.get("PACKAGES", ROOT / "target/packages")).resolve()


@pytest.fixture(scope="session")
def registry(packages):
    """Serves the npm packages as a registry would, so that installers choose among them."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path, b"{}")
            self.send_response(200 if self.path in files else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for path in packages.glob("*.tgz"):
            with tarfile.open(path) as archive:
                manifest = json.load(archive.extractfile("package/package.json"))
            name, version, content = manifest["name"], manifest["version"], path.read_bytes()
            digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
            location = f"/{name}/-/{path.name}"
            manifest["dist"] = {"tarball": url + location, "integrity": f"sha512-{digest}"}
            listing = {
                "name": name,
                "dist-tags": {"latest": version},
                "versions": {version: manifest},
                # pnpm refuses a version that is too new.
                "time": {version: "2020-01-01T00:00:00.000Z"},
            }
            files |= {location: content, f"/{name}": json.dumps(listing).encode()}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


class User:
    def __init__(self, home, registry):
        self.home = home
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "npm_config_update_notifier": "false",
            "UV_OFFLINE": "1",
            "PIP_NO_INDEX": "1",
        }
        # From version 12 on, npm runs only the install scripts that are named.
        settings = [f"registry={registry}/", "audit=false", "fund=false", "allow-scripts=standpipe"]
        (home / ".npmrc").write_text("\n".join(settings))
        (home / "package.json").write_text("{}")

    def attempt(self, *command, stdin=""):
        options = {"env": self.env, "cwd": self.home, "text": True, "timeout": 120}
        return subprocess.run(command, input=stdin, capture_output=True, check=False, **options)

    def run(self, *command, stdin=""):
        done = self.attempt(*command, stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextlib.contextmanager
    def serving(self, *standpipe):
        """The README's example. Gives the running process once it has answered the call."""
        port = _free_port()
        # npx finds the server installed in this directory.
        flags = ["--listen", f"127.0.0.1:{port}", "--cwd", ROOT / "tests/interop"]
        process = subprocess.Popen(
            [*standpipe, "serve", *flags, "--", *SERVER],
            stdin=subprocess.DEVNULL,
            env=self.env,
            cwd=self.home,
            start_new_session=True,
        )
        try:
            _await_listener(process, port)
            process.url = f"http://127.0.0.1:{port}/mcp"
            said = self.run(*standpipe, "call", "echo", "message=hello", "--url", process.url)
            assert said == "Echo: hello\n"
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait(60)

    def program_of(self, process):
        return Path(self.run("ps", "-o", "comm=", "-p", str(process.pid)).strip()).name

    def uses(self, directory):
        """Runs the example from these programs, then all that depends on where they are."""
        standpipe, delegate = directory / "standpipe", directory / "standpipe-delegate"
        with self.serving(standpipe) as process:
            assert self.program_of(process) == "standpipe"
            # For a `url` entry standpipe starts itself again, as the relay.
            config = self.home / "servers.json"
            config.write_text(json.dumps({"mcpServers": {"far": {"url": process.url}}}))
            self._relays(standpipe, config)
            call = ["call", "echo", "message=hello"]
            assert "hello" in self.run(standpipe, *call, "--url", process.url, "--via", delegate)
            emitted = self.run(standpipe, "check", "--config", config, "--emit", "claude-desktop")
            program = json.loads(emitted)["mcpServers"]["far"]["command"]
            assert Path(program).is_relative_to(self.home.resolve())
            assert "hello" in self.run(standpipe, *call, "--", program, "connect", process.url)
            process.terminate()
            assert process.wait(60) == 0
        pages = self.run(standpipe, "manual", "--install").splitlines()
        assert {Path(page).name for page in pages} == set(os.listdir(ROOT / "man"))
        assert all(Path(page).is_relative_to(self.home.resolve()) for page in pages)

    def _relays(self, standpipe, config):
        port = _free_port()
        command = [standpipe, "serve", "--listen", f"127.0.0.1:{port}", "--config", config]
        with subprocess.Popen(command, env=self.env, cwd=self.home) as process:
            try:
                _await_listener(process, port)
                url = f"http://127.0.0.1:{port}/servers/far/mcp"
                assert "hello" in self.run(standpipe, "call", "echo", "message=hello", "--url", url)
            finally:
                process.terminate()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _await_listener(process, port):
    deadline = time.monotonic() + 120
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def user(tmp_path, registry):
    yield User(tmp_path, registry)
    shutil.rmtree(tmp_path)
