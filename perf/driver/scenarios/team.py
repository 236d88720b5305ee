"""What rules, the audit log and the sandbox add to a call."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from .. import proc
from ..bench import Bench, Failure
from ..client import session_plan
from ..pairs import TURN, Comparison
from ..report import Goal, Result, duration, table
from ..team import team_gateway
from ..turns import connected

# Long enough for the audit log's thread to write a turn's last lines, which are charged to it.
_SETTLE = 0.02


def team(bench: Bench) -> Result:
    plain, ruled, audited = "tokens alone", "rules", "rules and audit log"
    free, confined = "tokens alone, with the child", "sandbox, with the child"
    costs = Comparison(
        bench,
        {
            plain: partial(_loaded, bench),
            ruled: partial(_loaded, bench, rules=True),
            audited: partial(_loaded, bench, rules=True, audit=True),
            free: partial(_loaded, bench, with_child=True),
            confined: partial(_loaded, bench, sandbox=True, with_child=True),
        },
    )
    goals = []
    for name, limit in [(ruled, 1.05), (audited, 1.25)]:
        ratio = costs.ratio(name, plain)
        goals.append(Goal(f"{name} ÷ {plain}", str(ratio), f"≤ {limit}×", ratio.median <= limit))
    ratio = costs.ratio(confined, free)
    goals.append(Goal(f"sandbox ÷ {free}", str(ratio), "1× in the interval", ratio.low <= 1))
    rows = [[name, duration(costs.cost(name))] for name in (plain, ruled, audited, free, confined)]
    return Result([table(["", "CPU per call"], rows)], goals)


@contextmanager
def _loaded(
    bench: Bench,
    rules: bool = False,
    audit: bool = False,
    sandbox: bool = False,
    with_child: bool = False,
) -> Iterator[Callable[[], float]]:
    log, made = bench.path("audit.jsonl") if audit else None, 0
    with team_gateway(bench, rules, log, sandbox) as gateway:
        pids = gateway.family() if with_child else gateway.own()
        with connected(bench, gateway.target, session_plan(bench, gateway.target), 64) as order:

            def turn() -> float:
                nonlocal made
                before = proc.cpu_seconds(pids)
                calls = order(seconds=TURN)["calls"]
                time.sleep(_SETTLE)
                made += int(calls)
                return (proc.cpu_seconds(pids) - before) / calls

            yield turn
    if log is not None:
        recorded = log.read_bytes().count(b'"outcome":"ok"')
        log.unlink()
        if recorded < made:
            raise Failure(f"the audit log has {recorded} endings for {made} calls")
