"""What a warm call executes, counted by callgrind."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ..bench import CACHE, Bench, Failure, output, progress, tool
from ..client import SMALL, plan, session_plan
from ..contestants import floor, nginx, standpipe
from ..gateway import Gateway
from ..oauth import logged_in
from ..report import Goal, Result, at_most, number, table
from ..team import team_gateway
from ..turns import connected

_ALLOCATORS = {"malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "memalign"}

# The start of a system call in valgrind's trace, where one that may block ends on a second line.
# Reading the clock is a system call only under valgrind.
_SYSTEM_CALL = re.compile(
    rb"SYSCALL\[[\d,]+\]\( *\d+\) (?!\.\.\.|sys_clock_gettime|sys_gettimeofday)"
)


def counts(bench: Bench) -> Result:
    calls = bench.sized(10_000, 200)
    ours, bridged = "standpipe", "standpipe, modern client"
    granted, audited = "standpipe, OAuth token", "standpipe, rules and audit log"
    starters: dict[str, Callable[[Sequence[str]], AbstractContextManager[Gateway]]] = {
        "floor": lambda under: floor(bench, under=under),
        ours: lambda under: standpipe(bench, under=under),
        bridged: lambda under: standpipe(bench, under=under),
        granted: lambda under: _with_access_token(bench, under),
        audited: lambda under: team_gateway(bench, True, bench.path("audit.jsonl"), under=under),
        "nginx": lambda under: nginx(bench, under=under),
    }
    rows, goals = [], []
    for name, start in starters.items():
        file = bench.path("callgrind")
        options = "--tool=callgrind --trace-syscalls=yes --compress-strings=no"
        with start([tool("valgrind"), *options.split(), f"--callgrind-out-file={file}"]) as gateway:
            target, pid = gateway.target, f"--pid={gateway.process.pid}"
            if name == bridged:
                requests = plan(bench, SMALL, [target.modern_request(SMALL)])
            else:
                requests = session_plan(bench, target)
            for part, connections in enumerate([64, 1], start=1):
                with connected(bench, target, requests, connections) as order:
                    order(calls=calls // 4)
                    output(tool("vgdb"), pid, "zero")
                    traced = gateway.log.stat().st_size
                    order(calls=calls)
                    system_calls = len(_SYSTEM_CALL.findall(gateway.log.read_bytes(), traced))
                    output(tool("vgdb"), pid, "dump")
                dump = Path(f"{file}.{part}").read_text(errors="replace")
                case = f"{name}, {connections} connection{'s' if connections > 1 else ''}"
                instructions, allocations = _totals(dump)
                if name == "nginx" and allocations == 0:
                    # It allocates for every request, so this shows that a count of 0 means 0.
                    raise Failure("callgrind's dump names no allocator")
                each = [number(instructions / calls), f"{system_calls / calls:.2f}"]
                rows.append([case, *each, f"{allocations / calls:.2f}"])
                if name == ours and connections > 1:
                    what, count = f"instructions: {case}", instructions / calls
                    goals.append(at_most(what, count, 7000, number))
                if name in (ours, granted, audited):
                    # Timers and buffers may allocate now and then; a call must not.
                    what, rare = f"allocations in {calls:,} calls: {case}", calls // 200
                    goals.append(Goal(what, f"{allocations:,}", f"≤ {rare}", allocations <= rare))
                if bench.profile:
                    kept = CACHE / "profiles" / (re.sub(r"\W+", "-", case) + ".callgrind")
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    kept.write_text(dump)
                    progress(f"callgrind_annotate {kept}")
    head = ["per call", "instructions", "system calls", "allocations"]
    return Result([table(head, rows)], goals)


@contextmanager
def _with_access_token(bench: Bench, under: Sequence[str]) -> Iterator[Gateway]:
    with logged_in(bench, under) as (gateway, _):
        yield gateway


def _totals(dump: str) -> tuple[int, int]:
    """Instructions, and calls into the allocator from outside it."""
    caller, callee, instructions, allocations = "", "", 0, 0
    for line in dump.splitlines():
        if line.startswith("totals:"):
            instructions = int(line.split()[1])
        elif line.startswith("fn="):
            caller = _function(line)
        elif line.startswith("cfn="):
            callee = _function(line)
        elif line.startswith("calls=") and callee in _ALLOCATORS and caller not in _ALLOCATORS:
            allocations += int(line.removeprefix("calls=").split()[0])
    return instructions, allocations


def _function(line: str) -> str:
    """The name in `fn=malloc'2` or `cfn=memalign@@GLIBC_2.2.5`."""
    return re.split("['@]", line.partition("=")[2])[0]
