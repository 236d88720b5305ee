"""Small calls to one echo server, with one thing varied at a time."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from ..bench import CORES, Bench
from ..client import MARK, SMALL, Session, plan, session_plan
from ..contestants import floor, make_keys, nginx, standpipe
from ..gateway import Gateway
from ..oauth import logged_in
from ..report import MIB, Result, at_most, medians, size, versus
from ..turns import Entry, Figures, Setup, take_turns, under_load, under_wrk


def small(bench: Bench) -> Result:
    with (
        floor(bench) as relay,
        nginx(bench) as proxy,
        standpipe(bench) as one_loop,
        standpipe(bench, name="standpipe, default threads", threads=None) as all_loops,
    ):
        entries = [under_wrk(bench, gateway) for gateway in (relay, one_loop, all_loops, proxy)]
        take_turns(bench, entries)
    least, ours, default, theirs = entries
    goals = [
        versus("cpu", ours, least, 1.1),
        versus("rate", ours, least, 0.9, "≥"),
        versus("cpu", ours, theirs, 1, "<"),
        at_most("resident: standpipe", max(ours.all("resident")), 12 * MIB, size),
        versus("cpu", default, least, 1.35),
        versus("rate", default, least, 0.8, "≥"),
    ]
    return Result([medians(entries)], goals)


def heads(bench: Bench) -> Result:
    """Clients whose every request has a head that the gateway has not seen on its connection."""

    def sending(gateway: Gateway, case: str, headers: dict[str, str]) -> Entry:
        request = gateway.target.request(Session(gateway.target).headers | headers, SMALL)
        return under_wrk(bench, gateway, f"{gateway.name}, {case}", plan(bench, SMALL, [request]))

    traced = {"traceparent": f"00-4bf92f3577b34da6a3ce929{MARK}-00f067a{MARK}-01"}
    with floor(bench) as relay, floor(bench, "--close") as closing, standpipe(bench) as ours:
        entries = [
            *(sending(it, "new traceparent", traced) for it in (relay, ours)),
            *(sending(it, "new connection", {"Connection": "close"}) for it in (closing, ours)),
        ]
        take_turns(bench, entries)
    goals = [versus("cpu", entries[1], entries[0], 1.1), versus("cpu", entries[3], entries[2], 1.2)]
    return Result([medians(entries)], goals)


def loops(bench: Bench) -> Result:
    # A third of the cores each for the loops, the children and the load.
    several, setup = max(CORES // 3, 2), Setup(copies=max(CORES // 3, 1))
    pool = ["--pool", str(several)]
    with ExitStack() as stack:
        entries = []
        for gateway in [
            floor(bench),
            standpipe(bench, name="1 loop, 1 child"),
            standpipe(bench, name=f"{several} loops, 1 child", threads=several),
            standpipe(bench, *pool, name=f"{several} loops, {several} children", threads=several),
        ]:
            sessions = session_plan(bench, stack.enter_context(gateway).target, sessions=64)
            entries.append(under_load(bench, gateway, sessions, setup=setup))
        # One session fewer than connections, so that the two cannot fall into step.
        sessions = session_plan(bench, gateway.target, sessions=63)
        mixed = under_load(
            bench, gateway, sessions, f"{gateway.name}, mixed", 64, replace(setup, rotate=True)
        )
        first, *others = (stack.enter_context(floor(bench)) for _ in range(several))
        sessions = session_plan(bench, first.target)
        floors = under_load(
            bench, first, sessions, f"{several} floors", 64, replace(setup, also=others)
        )
        entries += [mixed, floors]
        take_turns(bench, entries)
    least, _, default, *_ = entries
    goals = [
        versus("cpu", default, least, 1.35),
        versus("rate", default, least, 0.8, "≥"),
        versus("cpu", mixed, floors, 1.25),
    ]
    return Result([medians(entries)], goals)


def one_connection(bench: Bench) -> Result:
    with floor(bench) as relay, standpipe(bench) as ours, nginx(bench) as proxy:
        entries = [under_wrk(bench, gateway, connections=1) for gateway in (relay, ours, proxy)]
        take_turns(bench, entries)
    return Result([medians(entries)], [versus("p50", entries[1], entries[0], 1.15)])


def modern(bench: Bench) -> Result:
    with standpipe(bench) as gateway:
        stateless = plan(bench, SMALL, [gateway.target.modern_request(SMALL)])
        legacy = under_wrk(bench, gateway, "legacy client")
        bridged = under_wrk(bench, gateway, "modern client", stateless)
        take_turns(bench, [legacy, bridged])
    return Result([medians([legacy, bridged])], [versus("cpu", bridged, legacy, 1.15)])


def guards(bench: Bench) -> Result:
    tokens = [secrets.token_urlsafe(32) for _ in range(100)]
    lines = "".join(f"caller{number} {token}\n" for number, token in enumerate(tokens))
    flags = ["--token-file", str(bench.file("tokens", lines)), "--rate", "10000000/s"]
    with (
        standpipe(bench, name="open") as bare,
        standpipe(bench, *flags, name="guarded", token=tokens[-1]) as gateway,
    ):
        unguarded, unscraped = under_wrk(bench, bare), under_wrk(bench, gateway)

        def scraped(seconds: int) -> Figures:
            with ThreadPoolExecutor(seconds) as scraper:
                scrapes = scraper.map(scrape, range(seconds))
                figures = unscraped.turn(seconds)
                list(scrapes)
                return figures

        def scrape(second: int) -> None:
            time.sleep(second + 0.5)
            gateway.target.get("/metrics")

        guarded = replace(unscraped, turn=scraped)
        take_turns(bench, [unguarded, guarded])
    return Result([medians([unguarded, guarded])], [versus("cpu", guarded, unguarded, 1.1)])


def oauth(bench: Bench) -> Result:
    with logged_in(bench) as (gateway, token):
        granted = under_wrk(bench, gateway, "OAuth token")
        requests = session_plan(bench, replace(gateway.target, token=token))
        fixed = under_wrk(bench, gateway, "fixed token", requests)
        take_turns(bench, [fixed, granted])
    return Result([medians([fixed, granted])], [versus("cpu", granted, fixed, 1.1)])


def tls(bench: Bench) -> Result:
    keys = make_keys(bench)
    with standpipe(bench, keys=keys) as ours, nginx(bench, keys) as proxy:
        entries = [under_wrk(bench, gateway, f"{gateway.name}, TLS") for gateway in (ours, proxy)]
        take_turns(bench, entries)
    return Result([medians(entries)])
