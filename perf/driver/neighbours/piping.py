"""Abuses of `serve --stdio` and `connect`, whose one client has no neighbour."""

import contextlib
import os
import select
from collections.abc import Iterable
from typing import IO

from .. import proc
from ..neighbour import call
from ..report import KIB, MIB
from .stage import Abuse, Act, Stage, expect
from .watch import Watch

_STUCK_MS = 500


def _pour(stdin: IO[bytes], lines: Iterable[bytes]) -> int:
    """Writes lines for as long as they are read, and gives how many went whole."""
    os.set_blocking(stdin.fileno(), False)
    poll, whole = select.poll(), 0
    poll.register(stdin, select.POLLOUT)
    with contextlib.suppress(BrokenPipeError):
        for line in lines:
            left = memoryview(line + b"\n")
            while left:
                if not poll.poll(_STUCK_MS):
                    return whole
                left = left[os.write(stdin.fileno(), left) :]
            whole += 1
    return whole


def unread_stdout(stage: Stage, count: int) -> Act:
    stdin, stdout = stage.pipe("serve", "--stdio", "--", stage.bench.program("echo"))
    family = proc.tree(stage.pid)

    def act(watch: Watch) -> str:
        written = _pour(stdin, (call("long", it, bytes=4 * MIB) for it in range(1, count + 1)))
        watch.settle(lambda: all(map(proc.asleep, family * 3)), "the child to stop writing")
        # One short read frees no room in the pipe.
        expect(b'"result"' in stdout.read(100), "no reply was waiting")
        return f"{written:,} calls written"

    return act


def long_stdin(stage: Stage, count: int) -> Act:
    remote = stage.remote()
    stdin, _ = stage.pipe("connect", remote.url)
    first, rest = call("hang", 1, text="x" * 64 * KIB).split(b"1", 1)

    def act(watch: Watch) -> str:
        written = _pour(stdin, (b"%b%d%b" % (first, it, rest) for it in range(1, count + 1)))
        watch.settle(lambda: bool(remote.held), "a call to reach the remote")
        return f"{written:,} calls written, {len(remote.held)} sent on"

    return act


ABUSES = {
    "unread-stdout": Abuse(unread_stdout, 100, "calls", smoke=3),
    "long-stdin": Abuse(long_stdin, 2000, "calls", smoke=20),
}
