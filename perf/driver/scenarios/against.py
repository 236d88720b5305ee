"""This build beside another, to see what a change costs."""

import secrets
import statistics
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..bench import Bench, Failure
from ..client import SMALL, plan
from ..contestants import standpipe
from ..report import Result, duration, table
from ..turns import take_turns, under_wrk


def against(bench: Bench, other: Path) -> Result:
    if not other.is_file():
        raise Failure(f"--against: {other} is not a file")
    token = secrets.token_urlsafe(32)
    guarded = ["--token-file", str(bench.file("tokens", f"caller {token}\n"))]
    builds = [replace(bench, standpipe=other.resolve()), bench]
    rows = []
    for case in ["legacy client", "modern client", "legacy client with a token"]:
        flags, sent = (guarded, token) if case.endswith("token") else ([], None)
        with ExitStack() as stack:
            entries = []
            for build in builds:
                gateway = stack.enter_context(standpipe(build, *flags, token=sent))
                modern = plan(bench, SMALL, [gateway.target.modern_request(SMALL)])
                requests = modern if case.startswith("modern") else None
                entries.append(under_wrk(bench, gateway, plan=requests))
            take_turns(bench, entries)
        theirs, ours = entries
        ratios = [new / old for new, old in zip(ours.all("cpu"), theirs.all("cpu"), strict=True)]
        costs = [duration(entry.median("cpu")) for entry in entries]
        rows.append([case, *costs, _median_with_interval(ratios)])
    return Result([table(["own CPU per call", "other", "this", "this ÷ other"], rows)])


def _median_with_interval(ratios: list[float]) -> str:
    """The median, and the order statistics that hold the true one about 19 times in 20."""
    ordered, count = sorted(ratios), len(ratios)
    outside = max(0, int(count / 2 - count**0.5))
    low, high = ordered[outside], ordered[-1 - outside]
    return f"{statistics.median(ordered):.3f}× ({low:.3f}–{high:.3f})"
