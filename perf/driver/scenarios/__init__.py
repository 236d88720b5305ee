"""The scenarios, in the order of a whole run. perf/README.md has a section for each."""

from collections.abc import Callable

from ..bench import Bench
from ..report import Result
from . import calls, counts, envelope, install, neighbours, rivals, scale, windows

ALL: dict[str, Callable[[Bench], Result]] = {
    "small": calls.small,
    "peers": rivals.throughput,
    "loops": calls.loops,
    "one-connection": calls.one_connection,
    "modern": calls.modern,
    "guards": calls.guards,
    "oauth": calls.oauth,
    "tls": calls.tls,
    "large": scale.large,
    "idle": scale.idle,
    "servers": scale.servers,
    "envelope": envelope.envelope,
    "neighbours": neighbours.neighbours,
    "counts": counts.counts,
    "paced": rivals.paced,
    "everything": rivals.everything,
    "windows": windows.windows,
    "install": install.install,
}

WITH_PEERS = {"peers", "paced", "everything"}
