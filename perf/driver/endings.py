"""Counts the endings of calls in the soak's audit log."""

import json
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

ABANDONED = range(1000, 2000)
"""A client's request is this long only if it leaves before the reply (src/bin/soak/visit.rs)."""


@dataclass
class Endings:
    calls: int = 0
    repeated: int = 0
    """Endings of a call that had ended."""
    missing: int = 0
    """Calls that have a start and no ending."""
    answered: int = 0
    """The clients' tool calls that ended well, less those that were abandoned."""


def count(log: Path, clients: Container[str]) -> Endings:
    endings, started = Endings(), list[tuple[str, int]]()
    # A set of ten million ids would take a gigabyte. Each process's numbers are dense.
    ended = defaultdict[str, bytearray](bytearray)
    with log.open("rb") as lines:
        for line in map(json.loads, lines):
            if line["event"] not in {"start", "call"}:
                continue
            process, _, digits = line["id"].partition("-")
            number, seen = int(digits), ended[process]
            if number >= len(seen):
                seen.extend(bytes(number + 1 - len(seen)))
            if line["event"] == "start":
                started.append((process, number))
                continue
            endings.calls += 1
            endings.repeated += seen[number]
            seen[number] = 1
            endings.answered += (
                (line["method"], line["outcome"]) == ("tools/call", "ok")
                and line["caller"] in clients
                and line["bytes_in"] not in ABANDONED
            )
    endings.missing = sum(not ended[process][number] for process, number in started)
    return endings
