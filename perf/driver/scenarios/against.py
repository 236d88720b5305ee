"""This build beside another, to see what a change costs."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..bench import Bench, Failure
from ..client import SMALL, plan, session_plan
from ..contestants import standpipe
from ..pairs import TURN, Comparison
from ..report import Result, duration, table
from ..turns import connected, costed

_CASES = ["legacy client", "modern client", "legacy client with a token"]


def against(bench: Bench, other: Path) -> Result:
    if not other.is_file():
        raise Failure(f"--against: {other} is not a file")
    builds = {"other": replace(bench, standpipe=other.resolve()), "this": bench}
    rows = []
    for case in _CASES:
        contestants = {name: partial(_loaded, build, case) for name, build in builds.items()}
        both = Comparison(bench, contestants)
        costs = [duration(both.cost(name)) for name in builds]
        rows.append([case, *costs, str(both.ratio("this", "other"))])
    return Result([table(["own CPU per call", "other", "this", "this ÷ other"], rows)])


@contextmanager
def _loaded(bench: Bench, case: str) -> Iterator[Callable[[], float]]:
    token = secrets.token_urlsafe(32) if case.endswith("token") else None
    flags = ["--token-file", str(bench.file("tokens", f"caller {token}\n"))] if token else []
    with standpipe(bench, *flags, token=token) as gateway:
        if case.startswith("modern"):
            requests = plan(bench, SMALL, [gateway.target.modern_request(SMALL)])
        else:
            requests = session_plan(bench, gateway.target)
        with connected(bench, gateway.target, requests, 64) as order:
            yield lambda: costed(gateway, partial(order, seconds=TURN))["cpu"]
