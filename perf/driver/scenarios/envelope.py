"""One-shot programs behind `--envelope`."""

import http.client
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from .. import proc
from ..bench import Bench, Failure, output
from ..client import SMALL, Target, plan
from ..contestants import standpipe
from ..report import GIB, MIB, Result, at_most, duration, number, ratio, size, table
from ..turns import Entry, Figures, take_turns, under_wrk

_AT_ONCE = 8


def envelope(bench: Bench) -> Result:
    child, length = bench.program("reflect"), bench.sized(GIB, 16 * MIB)

    def spawn(seconds: int) -> Figures:
        rate = float(output(bench.program("spawn"), child, str(_AT_ONCE), str(seconds)))
        return {"calls": rate * seconds, "rate": rate}

    with standpipe(bench, "--envelope", child=[child], threads=None) as gateway:
        target, pids = gateway.target, gateway.own()
        begun, before = time.perf_counter(), proc.cpu_seconds(pids)
        _round_trip(target, length)
        elapsed, spent = time.perf_counter() - begun, proc.cpu_seconds(pids) - before
        peak = proc.peak_resident(pids)

        requests = plan(bench, SMALL, [target.request(target.headers(), SMALL)])
        ours = under_wrk(bench, gateway, "standpipe --envelope", requests, _AT_ONCE)
        bare = Entry("bare spawning", gateway, spawn)
        take_turns(bench, [bare, ours])
    transfer = [f"{size(length)} each way", duration(elapsed), duration(spent), size(peak)]
    tables = [
        table(["", "time", "own CPU", "peak resident"], [transfer]),
        table(["", "requests/s"], [[it.name, number(it.median("rate"))] for it in (bare, ours)]),
    ]
    goals = [
        at_most(f"peak resident, {size(length)} each way", peak, 20 * MIB, size),
        ratio("requests/s: standpipe ÷ bare", ours.all("rate"), bare.all("rate"), 0.8, "≥"),
    ]
    return Result(tables, goals)


def _round_trip(target: Target, length: int) -> None:
    """Uploads numbered blocks while it reads them back, and compares every byte."""
    noise, count = os.urandom(MIB - 8), length // MIB

    def upload() -> None:
        head = f"POST / HTTP/1.1\r\nHost: {target.address}\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode())
        for index in range(count):
            connection.sendall(index.to_bytes(8) + noise)

    with (
        ThreadPoolExecutor(1) as uploader,
        socket.create_connection(("127.0.0.1", target.port), timeout=60) as connection,
        http.client.HTTPResponse(connection) as response,
    ):
        uploading = uploader.submit(upload)
        response.begin()
        if response.status != 200:
            raise Failure(f"the upload got {response.status} {response.read(400)!r}")
        for index in range(count):
            if response.read(MIB) != index.to_bytes(8) + noise:
                raise Failure(f"block {index} of the body came back changed")
        if response.read():
            raise Failure("the body came back longer")
        uploading.result()
