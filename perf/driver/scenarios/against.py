"""This build beside another, to see what a change costs."""

import secrets
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..bench import Bench, Failure
from ..client import SMALL, plan, session_plan
from ..contestants import standpipe
from ..report import Result, duration, table
from ..turns import connected, costed

# The machine's speed drifts by more within a second than two builds differ, so turns are short.
_TURN = 0.1
_CASES = ["legacy client", "modern client", "legacy client with a token"]

Pair = tuple[float, float]
"""The CPU seconds per call of the other build and of this one, in turns that were back to back."""


def against(bench: Bench, other: Path) -> Result:
    if not other.is_file():
        raise Failure(f"--against: {other} is not a file")
    builds = [replace(bench, standpipe=other.resolve()), bench]
    rows = []
    for case in _CASES:
        # A process is a little faster or slower for life, so each round starts new ones.
        rounds = [_round(builds, case) for _ in range(bench.rounds)]
        ratios = [statistics.median(ours / theirs for theirs, ours in pairs) for pairs in rounds]
        costs = zip(*(pair for pairs in rounds for pair in pairs), strict=True)
        medians = [duration(statistics.median(each)) for each in costs]
        rows.append([case, *medians, _median_with_interval(ratios)])
    return Result([table(["own CPU per call", "other", "this", "this ÷ other"], rows)])


def _round(builds: Sequence[Bench], case: str) -> list[Pair]:
    """Starts both builds, and loads each for `--seconds` in alternating turns."""
    bench = builds[0]
    token = secrets.token_urlsafe(32) if case.endswith("token") else None
    flags = ["--token-file", str(bench.file("tokens", f"caller {token}\n"))] if token else []
    with ExitStack() as stack:
        turns = []
        for build in builds:
            gateway = stack.enter_context(standpipe(build, *flags, token=token))
            if case.startswith("modern"):
                requests = plan(bench, SMALL, [gateway.target.modern_request(SMALL)])
            else:
                requests = session_plan(bench, gateway.target)
            order = stack.enter_context(connected(bench, gateway.target, requests, 64))
            order(seconds=_TURN)
            turns.append(partial(costed, gateway, partial(order, seconds=_TURN)))
        pairs = []
        for number in range(round(bench.seconds / _TURN)):
            cpu = {side: turns[side]()["cpu"] for side in ([1, 0] if number % 2 else [0, 1])}
            pairs.append((cpu[0], cpu[1]))
        return pairs


def _median_with_interval(ratios: list[float]) -> str:
    """The median, and the order statistics that hold the true one about 19 times in 20."""
    ordered, count = sorted(ratios), len(ratios)
    outside = max(0, int(count / 2 - count**0.5))
    low, high = ordered[outside], ordered[-1 - outside]
    return f"{statistics.median(ordered):.3f}× ({low:.3f}–{high:.3f})"
