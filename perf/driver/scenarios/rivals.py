"""standpipe beside the other gateways."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .. import chart, peers, proc
from ..bench import Bench, Failure, output
from ..client import MARK, SMALL, Session, plan, session_plan
from ..contestants import floor, nginx, standpipe
from ..gateway import Gateway
from ..report import Result, duration, medians, number, size, table, times, versus
from ..turns import Entry, Figures, Setup, connected, costed, take_turns, under_load, under_wrk


def _field(bench: Bench, stack: ExitStack) -> list[Gateway]:
    """Every contestant, running, before the echo child. standpipe is second."""
    gateways = [
        stack.enter_context(floor(bench)),
        stack.enter_context(standpipe(bench, threads=None)),
        stack.enter_context(nginx(bench)),
    ]
    return gateways + [stack.enter_context(it(bench, [bench.program("echo")])) for it in peers.ALL]


def throughput(bench: Bench) -> Result:
    with ExitStack() as stack:
        entries = [under_wrk(bench, gateway) for gateway in _field(bench, stack)]
        take_turns(bench.for_peers(), entries, warm_up=3)
    return Result([medians(entries)], headline=_headline(entries), chart=_chart(entries))


def _headline(entries: Sequence[Entry]) -> str:
    least, ours, _, *others = (entry.median("cpu") for entry in entries)
    return (
        f"standpipe uses {times(ours, least)} the floor's CPU time for a call. The cheapest of the "
        f"other MCP gateways uses {times(min(others), ours)} as much as standpipe, and the "
        f"costliest {times(max(others), ours)} as much."
    )


def _chart(entries: Sequence[Entry]) -> str:
    def each(figure: str) -> list[float]:
        return [entry.median(figure) for entry in entries]

    title = "Tool calls with 100 bytes of text, on 64 connections, to one echo server"
    panels = [
        chart.Panel("calls a second", chart.MORE, number, each("rate")),
        chart.Panel("gateway's CPU for a call", chart.LESS, duration, each("cpu")),
        chart.Panel("gateway's memory", chart.LESS, size, each("resident")),
    ]
    return chart.draw(title, [entry.name for entry in entries], 1, panels)


def visits(bench: Bench) -> Result:
    def visiting(gateway: Gateway) -> Entry:
        target = gateway.target
        command = [bench.program("visit"), target.address, target.path, target.tool]

        def turn(seconds: int) -> Figures:
            return costed(gateway, lambda: json.loads(output(*command, str(seconds))))

        return Entry(f"{gateway.name}, a visit", gateway, turn)

    def watching(gateway: Gateway, passes_on: bool, events: int = 20) -> Entry:
        meta, more = f',"_meta":{{"progressToken":{MARK}}}', f',"count":{events}'
        request = gateway.target.request(Session(gateway.target).headers, SMALL, meta, more)
        name = f"{gateway.name}, {events} events{'' if passes_on else ', none passed on'}"
        setup = Setup(progress=events if passes_on else 0)
        return under_load(bench, gateway, plan(bench, SMALL, [request]), name, setup=setup)

    with standpipe(bench, threads=None) as ours, peers.rust(bench, [bench.program("echo")]) as peer:
        entries = [visiting(ours), visiting(peer), watching(ours, True), watching(peer, False)]
        take_turns(bench, entries)
    goals = [versus("cpu", entries[row], entries[row + 1], 0.15) for row in (0, 2)]
    return Result([medians(entries)], goals)


def paced(bench: Bench) -> Result:
    with ExitStack() as stack:
        field = []
        for gateway in _field(bench, stack):
            requests = session_plan(bench, gateway.target)
            with connected(bench, gateway.target, requests, 64) as order:
                if not bench.smoke:
                    order(seconds=2)
                figures = order(seconds=1)
            field.append((gateway, requests, figures["calls"] / figures["seconds"]))
        slowest = min(capacity for *_, capacity in field)
        own = [
            under_load(bench, it, requests, rate=capacity / 2) for it, requests, capacity in field
        ]
        common = [under_load(bench, it, requests, rate=slowest / 2) for it, requests, _ in field]
        take_turns(bench.for_peers(), own + common, warm_up=0)
    figures_shown = ["rate", "p50", "p99"]
    return Result(
        [
            "Each at half of its own capacity:",
            medians(own, figures_shown),
            "All at half of the slowest's capacity:",
            medians(common, figures_shown),
        ]
    )


def everything(bench: Bench) -> Result:
    def ours(bench: Bench, child: Sequence[str]) -> Gateway:
        return standpipe(bench, child=child, threads=None)

    clients, rows = bench.sized(100, 2), []
    starters: list[Callable[[Bench, Sequence[str]], Gateway]] = [ours, *peers.ALL]
    for start in starters:
        with start(bench, peers.everything()) as gateway:
            sessions = [_first_call(gateway, 0)]
            from_launch, waits = time.perf_counter() - gateway.started, []
            for index in range(1, clients):
                arrived = time.perf_counter()
                sessions.append(_first_call(gateway, index))
                waits.append(time.perf_counter() - arrived)
            family = gateway.family()
            delays = map(duration, [from_launch, statistics.median(waits), max(waits)])
            memory = map(size, [proc.proportional(family), proc.resident(family)])
            rows.append([gateway.name, *delays, str(len(family)), *memory])
    head = [f"{clients} clients", "launch to first call", "a later client: p50", "worst"]
    return Result([table([*head, "processes", "total PSS", "total resident"], rows)])


def _first_call(gateway: Gateway, index: int) -> Session:
    """What a client does on arriving: shake hands, list the tools, and call one."""
    session, message = Session(gateway.target), f"client {index}."
    session.ask("tools/list", {})
    call = {"name": gateway.target.tool, "arguments": {"message": message}}
    result = session.ask("tools/call", call)
    if result.get("isError") or not result["content"][0]["text"].endswith(message):
        raise Failure(f"{gateway.name}: echo gave {result}")
    return session
