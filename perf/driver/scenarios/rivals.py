"""standpipe beside the other gateways."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from .. import chart, peers, proc
from ..bench import Bench, Failure
from ..client import Session, session_plan
from ..contestants import floor, nginx, standpipe
from ..gateway import Gateway
from ..report import Result, duration, medians, size, table
from ..turns import connected, take_turns, under_load, under_wrk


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
    title = "tools/call with 100 bytes of text, 64 connections, one echo child"
    return Result(
        [medians(entries)],
        headline=medians(entries, ["rate", "cpu", "resident"]),
        chart=chart.draw(title, entries, highlighted=entries[1]),
    )


def paced(bench: Bench) -> Result:
    with ExitStack() as stack:
        field = []
        for gateway in _field(bench, stack):
            plan = session_plan(bench, gateway.target)
            with connected(bench, gateway.target, plan, 64) as order:
                if not bench.smoke:
                    order(seconds=2)
                figures = order(seconds=1)
            field.append((gateway, plan, figures["calls"] / figures["seconds"]))
        slowest = min(capacity for *_, capacity in field)
        own = [under_load(bench, it, plan, rate=capacity / 2) for it, plan, capacity in field]
        common = [under_load(bench, it, plan, rate=slowest / 2) for it, plan, _ in field]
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
            for number in range(1, clients):
                arrived = time.perf_counter()
                sessions.append(_first_call(gateway, number))
                waits.append(time.perf_counter() - arrived)
            family = gateway.family()
            times = map(duration, [from_launch, statistics.median(waits), max(waits)])
            memory = map(size, [proc.proportional(family), proc.resident(family)])
            rows.append([gateway.name, *times, str(len(family)), *memory])
    head = [f"{clients} clients", "launch to first call", "a later client: p50", "worst"]
    return Result([table([*head, "processes", "total PSS", "total resident"], rows)])


def _first_call(gateway: Gateway, number: int) -> Session:
    """What a client does on arriving: shake hands, list the tools, and call one."""
    session, message = Session(gateway.target), f"client {number}."
    session.ask("tools/list", {})
    call = {"name": gateway.target.tool, "arguments": {"message": message}}
    result = session.ask("tools/call", call)
    if result.get("isError") or not result["content"][0]["text"].endswith(message):
        raise Failure(f"{gateway.name}: echo gave {result}")
    return session
