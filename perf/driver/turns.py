"""Loads contestants in turns, and keeps what each turn measured."""

import contextlib
import itertools
import json
import re
import signal
import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from . import proc
from .bench import CACHE, Bench, Failure, output, progress, tool
from .client import Target, session_plan
from .gateway import Gateway

Figures = dict[str, float]
"""`calls` made in `seconds`, and their `p50` and `p99`; then `rate`, `cpu` and `resident` too."""

_turn = itertools.count()


def wrk(target: Target, plan: Path, connections: int, seconds: int) -> Figures:
    options = f"--threads 1 --connections {connections} --duration {seconds} --timeout 10"
    script = ["--script", str(Path(__file__).with_name("calls.lua"))]
    text = output(tool("wrk"), *options.split(), *script, target.url, "--", plan, str(next(_turn)))
    line, _, example = text.partition("\nfigures ")[2].partition("\n")
    figures: Figures = json.loads(line)
    if figures["wrong"] or figures["lost"]:
        raise Failure(f"{figures['wrong']} wrong replies, {figures['lost']} lost: {example}")
    return figures


@dataclass(frozen=True)
class Setup:
    """What `load` does beyond the usual. src/bin/load.rs describes each field."""

    rotate: bool = False
    whole: bool = False
    progress: int = 0
    also: Sequence[Gateway] = ()
    """These take an equal part of the connections, and their costs count too."""
    copies: int = 1
    """How many processes of `load` run at once, each with all the connections asked for."""


PLAIN = Setup()


@contextlib.contextmanager
def connected(
    bench: Bench, target: Target, plan: Path, connections: int, setup: Setup = PLAIN
) -> Iterator[Callable[..., Figures]]:
    """Open connections of `load`, and a function that gives it an order (see src/bin/load.rs)."""
    settings = {
        "addresses": [target.address, *(other.target.address for other in setup.also)],
        "connections": connections,
        "rotate": setup.rotate,
        "whole": setup.whole,
        "progress": setup.progress,
    }
    command = [bench.program("load"), str(plan), json.dumps(settings)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as load:

        def order(**terms: float) -> Figures:
            assert load.stdout and load.stderr
            print(json.dumps(terms), file=load.stdin, flush=True)
            if not (line := load.stdout.readline()):
                raise Failure(load.stderr.read().strip())
            figures: Figures = json.loads(line)
            return figures

        order(calls=2 * connections)
        yield order


@dataclass
class Entry:
    """One row of a table: a gateway under one load."""

    name: str
    gateway: Gateway
    turn: Callable[[int], Figures]
    rounds: list[Figures] = field(default_factory=list)

    def all(self, figure: str) -> list[float]:
        return [figures[figure] for figures in self.rounds]

    def median(self, figure: str) -> float:
        return statistics.median(self.all(figure))


def costed(gateway: Gateway, load: Callable[[], Figures], also: Sequence[Gateway] = ()) -> Figures:
    pids = [pid for each in (gateway, *also) for pid in each.charged()]
    before = proc.cpu_seconds(pids)
    figures = load()
    spent = proc.cpu_seconds(pids) - before
    gateway.check_alive()
    return figures | {
        "rate": figures["calls"] / figures["seconds"],
        # A peer that is still starting may finish no call in its warm-up.
        "cpu": spent / max(figures["calls"], 1),
        "resident": proc.resident(pids),
    }


def under_wrk(
    bench: Bench,
    gateway: Gateway,
    name: str | None = None,
    plan: Path | None = None,
    connections: int = 64,
) -> Entry:
    """By default, small calls in one session."""
    requests = plan or session_plan(bench, gateway.target)

    def turn(seconds: int) -> Figures:
        return costed(gateway, lambda: wrk(gateway.target, requests, connections, seconds))

    return Entry(name or gateway.name, gateway, turn)


def under_load(
    bench: Bench,
    gateway: Gateway,
    plan: Path,
    name: str | None = None,
    connections: int = 64,
    setup: Setup = PLAIN,
    **terms: float,
) -> Entry:
    def turn(seconds: int) -> Figures:
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(setup.copies) as threads:
            orders = [
                stack.enter_context(connected(bench, gateway.target, plan, connections, setup))
                for _ in range(setup.copies)
            ]

            def load() -> Figures:
                return _together(list(threads.map(lambda it: it(seconds=seconds, **terms), orders)))

            return costed(gateway, load, setup.also)

    return Entry(name or gateway.name, gateway, turn)


def _together(loads: Sequence[Figures]) -> Figures:
    """The calls of all, and the worst of each other figure."""
    worst = {name: max(each[name] for each in loads) for name in loads[0]}
    return worst | {"calls": sum(each["calls"] for each in loads)}


def take_turns(bench: Bench, entries: Sequence[Entry], warm_up: int = 1) -> None:
    """Each entry gets a turn in each round. The order reverses, so that drift favours nobody."""
    for entry in entries if warm_up and not bench.smoke else []:
        _take(entry, warm_up)
    for number in range(bench.rounds):
        for entry in entries[:: -1 if number % 2 else 1]:
            figures = _take(entry, bench.seconds)
            if figures["calls"] == 0:
                raise Failure(f"{entry.name} answered no call\n{entry.gateway.last_words()}")
            entry.rounds.append(figures)
    for entry in entries if bench.profile else []:
        _profile(entry, bench.seconds * bench.rounds)


def _take(entry: Entry, seconds: int) -> Figures:
    try:
        return entry.turn(seconds)
    except Failure as failure:
        raise Failure(f"{entry.name}: {failure}\n{entry.gateway.last_words()}") from None


def _profile(entry: Entry, seconds: int) -> None:
    """One more turn, which is in no table, under `perf record`."""
    data = CACHE / "profiles" / (re.sub(r"\W+", "-", entry.name).strip("-") + ".data")
    data.parent.mkdir(parents=True, exist_ok=True)
    options = f"record --quiet --freq 5000 -g --pid {entry.gateway.process.pid} --output"
    with subprocess.Popen([tool("perf"), *options.split(), data]) as recorder:
        try:
            _take(entry, seconds)
        finally:
            recorder.send_signal(signal.SIGINT)
    progress(f"\n{entry.name}: perf report --input {data}")
    for sort, least in [("dso", "0.5"), ("dso,symbol", "0.4")]:
        flags = (
            f"report --stdio --quiet --no-children -g none --sort {sort} --percent-limit {least}"
        )
        lines = output(tool("perf"), *flags.split(), "--input", data).splitlines()
        progress("\n".join(line.rstrip(" -")[:160] for line in lines if line.strip()) + "\n")
