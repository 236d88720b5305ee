"""A gateway as a team would run it, with each feature shown to be in force before it is measured."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import proc
from .bench import Bench, Failure
from .client import Session
from .contestants import standpipe
from .gateway import Gateway

_TOOLS = 40
_RULES = [
    {"callers": ["group:readers"], "read-only": True},
    {"callers": ["caller29"], "allow-tools": ["list_*", "get_*", "tool*", "ech?"]},
    {"callers": ["group:readers"], "deny-tools": ["delete_*", "*_admin", "tool0"]},
    {"callers": ["caller0"], "deny-tools": ["echo"]},
]


@contextmanager
def team_gateway(
    bench: Bench,
    rules: bool = False,
    audit_log: Path | None = None,
    sandbox: bool = False,
    under: Sequence[str] = (),
) -> Iterator[Gateway]:
    """Thirty callers, and one server. The gateway's target is its route, as the last caller."""
    tokens = {f"caller{number}": secrets.token_urlsafe(32) for number in range(30)}
    lines = "".join(f"{name} {token}\n" for name, token in tokens.items())
    settings: dict[str, Any] = {"token-file": str(bench.file("tokens", lines))}
    server: dict[str, Any] = {"command": bench.program("echo"), "args": ["--tools", str(_TOOLS)]}
    if rules:
        settings["groups"] = {"readers": list(tokens)[20:]}
        server["rules"] = _RULES
    if audit_log is not None:
        settings["audit-log"] = str(audit_log)
    if sandbox:
        server["sandbox"] = True
    config = json.dumps({"standpipe": settings, "mcpServers": {"echo": server}})
    flags = ["--config", str(bench.file("team.json", config))]
    with standpipe(bench, *flags, token=tokens["caller29"], under=under) as gateway:
        gateway.target = replace(gateway.target, path="/servers/echo/mcp")
        listed = len(Session(gateway.target).ask("tools/list", {})["tools"])
        if listed != _TOOLS + 1 - rules:
            raise Failure(f"{listed} tools are listed, with rules {'on' if rules else 'off'}")
        (child,) = gateway.children(bench.program("echo"))
        added = proc.seccomp_filters(child) - proc.seccomp_filters(gateway.process.pid)
        if (added > 0) != sandbox:
            raise Failure(f"the child has {added} seccomp filters of its own")
        yield gateway
