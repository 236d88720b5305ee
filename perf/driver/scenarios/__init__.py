"""The scenarios, in the order of a whole run. perf/README.md has a section for each."""

from collections.abc import Callable

from ..bench import Bench
from ..report import Result
from . import calls, counts, envelope, install, lists, neighbours, rivals, scale, team, windows

ALL: dict[str, Callable[[Bench], Result]] = {
    "small": calls.small,
    "peers": rivals.throughput,
    "lists": lists.lists,
    "real-list": lists.real_list,
    "visits": rivals.visits,
    "heads": calls.heads,
    "loops": calls.loops,
    "one-connection": calls.one_connection,
    "modern": calls.modern,
    "guards": calls.guards,
    "oauth": calls.oauth,
    "team": team.team,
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

WITH_PEERS = {"peers", "real-list", "visits", "paced", "everything"}
