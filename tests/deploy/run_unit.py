"""Runs a unit's ExecStart as systemd would, with its directories moved into a scratch one."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

unit, scratch = Path(sys.argv[1]), Path(sys.argv[2])
keys = dict(re.findall(r"^(\w+)=(.*)", unit.read_text().replace("\\\n", " "), re.MULTILINE))
words = shlex.split(keys["ExecStart"])
command = [re.sub(r"^/(etc|var/lib|var/cache)/standpipe", str(scratch), word) for word in words]
for directory in keys["StateDirectory"].split():
    (scratch / Path(directory).relative_to("standpipe")).mkdir(exist_ok=True)

# ProtectSystem=strict leaves only the unit's own directories writable.
assert words[words.index("--list-cache") + 1] == "/var/cache/" + keys["CacheDirectory"]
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
manager.settimeout(60)


def expect(state: str) -> None:
    while state not in manager.recv(4096).decode().splitlines():
        pass
    print(state)


environment = {**os.environ, "NOTIFY_SOCKET": manager.getsockname()}
service = subprocess.Popen([*command, "--listen", "127.0.0.1:0"], env=environment)
try:
    expect("READY=1")
    service.send_signal(signal.SIGHUP)
    expect("RELOADING=1")
    expect("READY=1")
    service.terminate()
    expect("STOPPING=1")
    assert service.wait(60) == 0
    assert (scratch / "session-secret").exists()
finally:
    service.kill()
