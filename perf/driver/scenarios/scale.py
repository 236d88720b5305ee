"""Large messages, many sessions and many servers."""

import json
import select
import socket
import time
from contextlib import ExitStack
from dataclasses import replace

from .. import proc
from ..bench import Bench, Failure
from ..client import SMALL, Session, Target, plan, session_plan, text_of
from ..contestants import floor, standpipe
from ..gateway import wait_for
from ..report import KIB, MIB, Goal, Result, at_most, medians, number, ratio, size, table, versus
from ..turns import Entry, connected, take_turns, under_load, under_wrk


def large(bench: Bench) -> Result:
    entries: list[Entry] = []
    goals: list[Goal] = []
    for kind, limit in [("plain", 1.2), ("dense", 1.35)]:
        per_byte = []
        for length, connections in [(64 * KIB, 16), (4 * MIB, 4)]:
            text, case = text_of(length, dense=kind == "dense"), f"{size(length)} {kind}"
            with floor(bench) as relay, standpipe(bench) as gateway:
                least, ours = (
                    under_load(
                        bench,
                        it,
                        session_plan(bench, it.target, text),
                        f"{it.name}, {case}",
                        connections,
                    )
                    for it in (relay, gateway)
                )
                take_turns(bench, [least, ours], warm_up=0)
            entries += [least, ours]
            goals.append(replace(versus("cpu", ours, least, limit), what=f"CPU, {case}: ÷ floor"))
            per_byte.append([cpu / length for cpu in ours.all("cpu")])
        goals.append(ratio(f"CPU per byte, {kind}: 4 MiB ÷ 64 KiB", per_byte[1], per_byte[0], 2))
    return Result([medians(entries, ["rate", "p50", "p99", "cpu"])], goals)


def _open_stream(target: Target) -> socket.socket:
    """A new session's GET stream, on the connection that opened the session."""
    session = Session(target)
    fields = {"Host": target.address, **session.headers, "Accept": "text/event-stream"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    stream: socket.socket = session.connection.sock
    stream.sendall(f"GET {target.path} HTTP/1.1\r\n{lines}\r\n".encode())
    head = stream.recv(4096)
    if not head.startswith(b"HTTP/1.1 200 ") or b"text/event-stream" not in head:
        raise Failure(f"a GET stream was answered with {head!r}")
    return stream


def idle(bench: Bench) -> Result:
    count, message = bench.sized(10_000, 200), bench.sized(4 * MIB, MIB)
    with standpipe(bench, threads=None) as gateway, ExitStack() as streams:
        target, pids, hangups = gateway.target, gateway.own(), select.poll()
        with connected(bench, target, session_plan(bench, target), 1) as order:
            order(calls=100)
        empty = proc.resident(pids)
        for _ in range(count):
            hangups.register(streams.enter_context(_open_stream(target)), select.POLLRDHUP)
        full = proc.resident(pids)

        with connected(bench, target, session_plan(bench, target, text_of(message)), 32) as order:
            order(calls=bench.sized(128, 32))
            peak, ended = proc.peak_resident(pids), time.monotonic()
            allowed = (peak - full) / 10
            wait_for(lambda: proc.resident(pids) - full <= allowed, bench.sized(20, 1))
            after, waited = proc.resident(pids), time.monotonic() - ended
        sessions = json.loads(target.get("/status"))["sessions"]
        if (closed := len(hangups.poll(0))) or sessions < count:
            raise Failure(f"of {count} sessions {sessions} are left, and {closed} streams closed")
    rows = [
        ["no sessions", size(empty)],
        [f"{count:,} sessions, each with a stream", size(full)],
        [f"peak, with 32 calls of {size(message)} at once", size(peak)],
        [f"{waited:.1f} s later, their connections still open", size(after)],
    ]
    goals = [
        at_most("resident for each session", (full - empty) / count, 4 * KIB, size),
        ratio("memory kept after the burst ÷ taken by it", [after - full], [peak - full], 0.1),
    ]
    return Result([table(["", "resident"], rows)], goals)


def servers(bench: Bench) -> Result:
    names = [f"server{index}" for index in range(bench.sized(200, 20))]
    config = {"mcpServers": {name: {"command": bench.program("echo")} for name in names}}
    file = bench.file("servers.json", json.dumps(config))
    with standpipe(bench, "--config", str(file), threads=None) as gateway:
        target = gateway.target
        routes = [Session(replace(target, path=f"/servers/{name}/mcp")) for name in names]
        merged_session = Session(target)
        merged_session.ask("tools/list", {})
        to_merged = [
            replace(target, tool=f"{name}__echo").request(merged_session.headers, SMALL)
            for name in names
        ]
        to_direct = [session.request(SMALL) for session in routes]
        direct = under_wrk(bench, gateway, "direct", plan(bench, SMALL, to_direct))
        merged = under_wrk(bench, gateway, "merged", plan(bench, SMALL, to_merged))
        take_turns(bench, [direct, merged])

        pids, quiet = gateway.own(), bench.sized(5, 1)
        before = proc.cpu_seconds(pids)
        time.sleep(quiet)
        share = (proc.cpu_seconds(pids) - before) / quiet
        if (running := len(gateway.children(bench.program("echo")))) != len(names):
            raise Failure(f"{running} children are running, not {len(names)}")
    resident = max(direct.all("resident") + merged.all("resident"))
    goals = [
        versus("cpu", merged, direct, 1.15),
        at_most(f"resident with {len(names)} servers", resident, 40 * MIB, size),
        at_most("share of a core when idle", share, 0.01, lambda it: f"{number(it * 100)}%"),
    ]
    return Result([medians([direct, merged])], goals)
