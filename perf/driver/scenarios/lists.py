"""`tools/list`, beside a web server that sends the same bytes and beside a server of one's own."""

import json
import select
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import chart, peers
from ..bench import Bench, Failure
from ..client import MARK, Session, plan
from ..contestants import nginx_with_file, standpipe
from ..gateway import Gateway
from ..report import Result, duration, medians, number, ratio, size, table, times
from ..stdio import Json, StdioSession
from ..turns import Entry, Setup, take_turns, under_load

_SERVERS, _TOOLS, _CONNECTIONS = 7, 84, 16
_WHOLE = Setup(whole=True)


def _tool(index: int) -> str:
    """About 900 bytes, which is usual for a real server's tool."""
    fields = {
        name: {"type": "string", "description": f'The {name} to use, such as "a/b".\nOptional.'}
        for name in ["owner", "project", "path", "branch", "filter"]
    }
    tool = {
        "name": f"tool_{index}",
        "description": "Finds the entries that match, and returns one page of them. " * 4,
        "inputSchema": {"type": "object", "properties": fields, "required": ["owner"]},
        "annotations": {"readOnlyHint": True, "destructiveHint": False},
    }
    return json.dumps(tool, separators=(",", ":"))


def _child(bench: Bench, tools: int) -> list[str]:
    lines = "".join(f"{_tool(index)}\n" for index in range(tools - 1))
    return [bench.program("echo"), "--list", str(bench.file("tools", lines))]


def _listing(bench: Bench, gateway: Gateway, names: list[str]) -> tuple[Entry, str]:
    """A load of lists, each of which must be the first one again, and that list."""
    gateway.pays_for_children = True
    session = Session(gateway.target)
    body = session.reply_to("tools/list")
    listed = [it["name"] for it in json.loads(body.replace(MARK, "1"))["result"]["tools"]]
    if sorted(listed) != sorted(names):
        raise Failure(f"{gateway.name} lists {listed}")
    requests = plan(bench, body, [gateway.target.post(session.headers, "tools/list", "{}")])
    return under_load(bench, gateway, requests, None, _CONNECTIONS, _WHOLE), body


def _names(tools: int) -> list[str]:
    return ["echo", *(f"tool_{index}" for index in range(tools - 1))]


def _sending_file(bench: Bench, stack: ExitStack, body: str, sendfile: bool) -> Entry:
    body = body.replace(MARK, "1" * len(MARK))
    gateway = stack.enter_context(nginx_with_file(bench, bench.file("list.json", body), sendfile))
    request = f"GET {gateway.target.path} HTTP/1.1\r\nHost: {gateway.target.address}\r\n\r\n"
    return under_load(bench, gateway, plan(bench, body, [request]), None, _CONNECTIONS, _WHOLE)


def lists(bench: Bench) -> Result:
    each = _TOOLS // _SERVERS
    command, *args = _child(bench, each)
    servers = {f"server{index}": {"command": command, "args": args} for index in range(_SERVERS)}
    config = bench.file("servers.json", json.dumps({"mcpServers": servers}))
    entries, goals, costs = [], [], []
    for start, names in [
        (
            partial(standpipe, bench, "--config", str(config), name="merged"),
            [f"{server}__{name}" for server in servers for name in _names(each)],
        ),
        (partial(standpipe, bench, child=_child(bench, _TOOLS), name="own route"), _names(_TOOLS)),
    ]:
        with ExitStack() as stack:
            ours, body = _listing(bench, stack.enter_context(start()), names)
            theirs = [_sending_file(bench, stack, body, sendfile) for sendfile in (False, True)]
            take_turns(bench, [ours, *theirs])
        best = min(theirs, key=lambda entry: entry.median("cpu"))
        what = f"CPU, children included: {ours.name} ÷ {best.name}"
        goals.append(ratio(what, ours.all("cpu"), best.all("cpu"), 1.25))
        costs.append((ours.median("cpu"), best.median("cpu")))
        entries += [replace(ours, name=f"{ours.name}, {size(len(body.encode()))}"), *theirs]
    tables = [medians(entries, ["rate", "p50", "p99", "cpu"])]
    return Result(tables, goals, _merged_headline(*costs[0]), _merged_chart(*costs[0]))


def _merged_headline(ours: float, nginx: float) -> str:
    return (
        f"A list of {_TOOLS} tools that is merged from {_SERVERS} servers takes "
        f"{times(ours, nginx)} the CPU time that nginx needs to send the same bytes from a file."
    )


def _merged_chart(ours: float, nginx: float) -> str:
    title = f"Sending a list of {_TOOLS} tools that is merged from {_SERVERS} servers"
    panel = chart.Panel("CPU for a list", chart.LESS, duration, [nginx, ours])
    return chart.draw(title, ["nginx, from a file", "standpipe"], 1, [panel])


def _ask_directly(session: StdioSession, seconds: int) -> float:
    """Lists a second, with as many in flight as standpipe has connections."""
    begun, answered = time.perf_counter(), 0

    def on_reply(reply: Json) -> None:
        nonlocal answered
        if sorted(it["name"] for it in reply["result"]["tools"]) != session.lists["tools"]:
            raise session.failure(f"tools/list gave {reply}")
        answered += 1
        if time.perf_counter() - begun < seconds:
            session.request("tools/list", {}, on_reply)

    for _ in range(_CONNECTIONS):
        session.request("tools/list", {}, on_reply)
    while not session.is_idle():
        session.read()
    return answered / (time.perf_counter() - begun)


def real_list(bench: Bench) -> Result:
    home = bench.path("home")
    home.mkdir()
    command, log = peers.everything(), bench.path("log")
    env = {"HOME": str(home), "PATH": str(Path(command[0]).parent)}
    direct = StdioSession("server-everything", command, home, env, log, ["tools"])
    with direct.process, standpipe(bench, child=command, threads=None) as gateway:
        # The server adds tools after the handshake, by what its client can do.
        while not direct.is_idle() or select.select([direct], [], [], 1)[0]:
            direct.read()
        listed = Session(gateway.target).ask("tools/list", {})["tools"]
        ours, _ = _listing(bench, gateway, [tool["name"] for tool in listed])
        theirs = Entry(
            "directly", gateway, lambda it: {"calls": 1, "rate": _ask_directly(direct, it)}
        )
        take_turns(bench, [theirs, ours], warm_up=3)
    rows = [
        [entry.name, str(count), number(entry.median("rate"))]
        for entry, count in [(theirs, len(direct.lists["tools"])), (ours, len(listed))]
    ]
    goal = ratio("lists/s: standpipe ÷ directly", ours.all("rate"), theirs.all("rate"), 20, "≥")
    rates = [theirs.median("rate"), ours.median("rate")]
    tables = [table(["", "tools", "lists/s"], rows)]
    return Result(tables, [goal], _real_headline(*rates), _real_chart(rates))


def _real_headline(direct: float, ours: float) -> str:
    return (
        f"For server-everything, standpipe answers {times(ours, direct)} as many lists a second "
        f"as the server does itself."
    )


def _real_chart(rates: Sequence[float]) -> str:
    title = f"Asking server-everything for its tools, with {_CONNECTIONS} requests in flight"
    panel = chart.Panel("lists a second", chart.MORE, number, rates)
    return chart.draw(title, ["the server itself", "standpipe"], 1, [panel])
