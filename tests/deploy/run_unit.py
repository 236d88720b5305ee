"""Runs a unit's commands as systemd would, with its directories moved into a scratch one."""

import contextlib
import http.client
import json
import os
import re
import shlex
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

unit, scratch = Path(sys.argv[1]), Path(sys.argv[2])
keys = dict(re.findall(r"^(\w+)=(.*)", unit.read_text().replace("\\\n", " "), re.MULTILINE))
words = shlex.split(keys["ExecStart"])
own = re.compile(r"^/(etc|run|var/lib|var/cache)/standpipe")
command = [own.sub(str(scratch), it) for it in words]
stop = [own.sub(str(scratch), it) for it in shlex.split(keys["ExecStop"])]
for directory in keys["StateDirectory"].split():
    (scratch / Path(directory).relative_to("standpipe")).mkdir(exist_ok=True)

# ProtectSystem=strict leaves only the unit's own directories writable.
assert words[words.index("--list-cache") + 1] == "/var/cache/" + keys["CacheDirectory"]
assert Path(words[words.index("--control") + 1]).parent == Path("/run", keys["RuntimeDirectory"])
# By default systemd stops the whole service when the kernel kills one child for its memory.
assert keys["OOMPolicy"] == "continue"

child = Path(command[0]).parent / "examples/scripted-child"
(scratch / "servers.json").write_text(json.dumps({"mcpServers": {"a": {"command": str(child)}}}))
(scratch / "tokens").write_text("ann 0123456789abcdef0123\n")

checked = subprocess.check_output([command[0], "check", "--json", *command[2:]])
cwd = Path(json.loads(checked)["servers"][0]["cwd"])
assert cwd.is_dir()
assert not scratch.resolve().is_relative_to(cwd.resolve()), "children would run beside the secrets"

manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
manager.bind(str(scratch / "notify"))
manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
manager.settimeout(60)
environment = {
    "PATH": os.environ["PATH"],
    "HOME": str(scratch),
    "NOTIFY_SOCKET": manager.getsockname(),
}
control = command[command.index("--control") + 1]


def expect(state: str, main: int) -> None:
    """The next message. Under Type=notify, systemd hears only the main process."""
    message, [(_, _, credentials)], _, _ = manager.recvmsg(4096, socket.CMSG_SPACE(12))
    sender, _, _ = struct.unpack("3i", credentials)
    assert (sender, state) in [(main, line) for line in message.decode().splitlines()], message
    print(state)


def assert_answers(port: int) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/healthz")
    assert connection.getresponse().read() == b"ok\n"
    connection.close()


def run(words: list[str], port: int, *, is_activated: bool) -> None:
    service = subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True)
    main = service.pid
    try:
        if is_activated:
            # standpipe is started by the first connection.
            assert service.stderr and "Listening on" in service.stderr.readline()
            assert_answers(port)
        expect("READY=1", main)
        upgrade = [command[0], "upgrade", "--control", control]
        old, main = main, int(subprocess.check_output(upgrade, env=environment).split()[1])
        expect(f"MAINPID={main}", old)
        assert service.wait(60) == 0
        assert_answers(port)
        os.kill(main, signal.SIGHUP)
        expect("RELOADING=1", main)
        expect("READY=1", main)
        subprocess.run(stop, env=environment, check=True, stdout=subprocess.DEVNULL)
        assert not Path(control).exists(), "systemd would now kill what is left"
        expect("STOPPING=1", main)
        assert subprocess.run(stop, env=environment, check=False, capture_output=True).returncode
        # Its stderr ends when every process has gone.
        assert "ERROR" not in (log := service.communicate(timeout=60)[1]), log
        assert (scratch / "session-secret").exists()
    except BaseException:
        service.kill()
        with contextlib.suppress(ProcessLookupError):
            if main != service.pid:
                os.kill(main, signal.SIGKILL)
        raise


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


port = free_port()
run([*command, "--listen", f"127.0.0.1:{port}"], port, is_activated=False)
port = free_port()
activate = ["systemd-socket-activate", f"--listen=127.0.0.1:{port}", "--setenv=NOTIFY_SOCKET"]
run([*activate, *command], port, is_activated=True)
