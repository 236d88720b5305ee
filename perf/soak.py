#!/usr/bin/env python3
"""Calls standpipe for minutes on end while its children and clients misbehave.

Exits 1 if a call is misrouted, unanswered or failed without cause, if the audit log does not end
each call once, if anything grows, or if memory passes its bound.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from driver import endings, proc
from driver.bench import (
    CACHE,
    CORES,
    Bench,
    Failure,
    add_common_options,
    positive,
    prepare,
    progress,
)
from driver.contestants import standpipe
from driver.faults import ROUTES, Faults
from driver.gateway import Gateway, wait_for
from driver.greedy import MAX_BUFFERED, MAX_MESSAGE, Greedy
from driver.report import MIB, Goal, Result, at_most, number, ratio, size, table
from driver.upgrades import Upgrades

TOKENS = {f"client{number}": f"the-token-of-client-{number}" for number in range(48)}
GREEDY_TOKEN = "the-token-of-the-greedy-caller"
DEFECTS = {
    "misrouted": "misrouted calls",
    "unanswered": "unanswered calls",
    "unexcused": "errors that no fault explains",
}


@dataclass(frozen=True)
class Holdings:
    resident: float
    descriptors: float
    processes: float

    @staticmethod
    def of(gateway: Gateway) -> "Holdings":
        pids = gateway.own()
        return Holdings(proc.resident(pids), proc.descriptors(pids[0]), len(gateway.family()))

    @staticmethod
    def least(samples: list["Holdings"]) -> "Holdings":
        """What is held comes and goes with the greedy caller, but a leak raises the least of it."""
        return Holdings(*map(min, zip(*map(astuple, samples), strict=True)))

    def cells(self) -> list[str]:
        return [size(self.resident), number(self.descriptors), number(self.processes)]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=positive, default=600, help="at least (default: 600)")
    parser.add_argument(
        "--calls", type=positive, default=10_000_000, help="at least (default: 10000000)"
    )
    parser.add_argument("--seed", type=positive, default=1, help="of the clients and the faults")
    parser.add_argument(
        "--upgrade-every",
        type=int,
        default=30,
        metavar="SECONDS",
        help="0 keeps one process throughout, and judges its growth (default: 30)",
    )
    add_common_options(parser)
    return parser.parse_args()


def endure(
    bench: Bench,
    gateway: Gateway,
    trouble: tuple[Faults, Greedy, Upgrades],
    options: argparse.Namespace,
) -> tuple[Any, list[Holdings]]:
    """Runs the clients and the faults. Gives the clients' tally, and a sample for each second."""
    faults, greedy, upgrades = trouble
    tokens = ",".join(TOKENS.values())
    arguments = [gateway.target.address, tokens, str(options.seed), json.dumps(ROUTES)]
    pipe, samples = subprocess.PIPE, list[Holdings]()
    with subprocess.Popen(
        [bench.program("soak"), *arguments], stdin=pipe, stdout=pipe, text=True
    ) as clients:

        def tell(upgrading: bool) -> dict[str, Any]:
            assert clients.stdin and clients.stdout
            print(2 * upgrades.done + upgrading, file=clients.stdin, flush=True)
            return dict(json.loads(clients.stdout.readline()))

        begun, correct, advanced = time.monotonic(), 0, 0
        while time.monotonic() - begun < options.seconds or correct < options.calls:
            if 0 < options.upgrade_every * (upgrades.done + 1) <= time.monotonic() - begun:
                tell(upgrading=True)
                upgrades.upgrade(gateway)
                tell(upgrading=False)
            faults.step(gateway, len(samples))
            time.sleep(1)
            samples.append(Holdings.of(gateway))
            upgrades.sample(gateway)
            tally = tell(upgrading=False)
            if tally["correct"] > correct:
                correct, advanced = tally["correct"], len(samples)
            elif len(samples) - advanced > 90:
                break
            if len(samples) % 30 == 0:
                defects = sum(sum(tally["others"].get(kind, {}).values()) for kind in DEFECTS)
                held = "{} resident, {} descriptors, {} processes".format(*samples[-1].cells())
                elapsed = time.monotonic() - begun
                progress(f"{elapsed:.0f} s: {correct:,} calls, {defects} defects, {held}")
        greedy.stop()
        faults.end(gateway)
        assert clients.stdin and clients.stdout
        clients.stdin.close()
        return json.loads(clients.stdout.readline()), samples


def settle(gateway: Gateway) -> Holdings:
    """What standpipe holds once its descriptors and processes have not changed for five seconds."""
    seen, since = Holdings.of(gateway), time.monotonic()

    def steady() -> bool:
        nonlocal seen, since
        before, seen = seen, Holdings.of(gateway)
        if (before.descriptors, before.processes) != (seen.descriptors, seen.processes):
            since = time.monotonic()
        return time.monotonic() - since > 5

    wait_for(steady, 60)
    return seen


def soak(bench: Bench, options: argparse.Namespace) -> Result:
    faults, upgrades, audit = Faults(bench, options.seed), Upgrades(bench), bench.path("audit")
    # Abandoned sessions are kept until they idle out, so that must happen well within the run.
    flags = ["--config", str(faults.config), "--session-idle", "10s"]
    callers = {**TOKENS, "greedy": GREEDY_TOKEN}
    tokens = bench.file("tokens", "".join(f"{name} {it}\n" for name, it in callers.items()))
    flags += ["--token-file", str(tokens), "--control", str(upgrades.control)]
    flags += ["--audit-log", str(audit)]
    flags += ["--max-buffered", str(MAX_BUFFERED), "--max-message", str(MAX_MESSAGE)]
    with standpipe(bench, *flags, threads=max(CORES, 2)) as gateway:
        try:
            first, begun = settle(gateway), time.monotonic()
            greedy = Greedy(replace(gateway.target, token=GREEDY_TOKEN))
            tally, samples = endure(bench, gateway, (faults, greedy, upgrades), options)
            elapsed = time.monotonic() - begun
            wait_for(lambda: Holdings.of(gateway).processes <= first.processes, 60)
            wait_for(lambda: not upgrades.still_running(), 60)
            last, lingering = settle(gateway), len(upgrades.still_running())
            upgrades.sample(gateway)
            upgrades.stop()
        finally:
            upgrades.kill_old()
            CACHE.mkdir(parents=True, exist_ok=True)
            progress(f"standpipe's log: {shutil.copy(gateway.log, CACHE / 'soak.log')}")

    progress("reading the audit log")
    audited = endings.count(audit, TOKENS)
    fifth = max(len(samples) // 5, 1)
    early, late = Holdings.least(samples[: 2 * fifth][-fifth:]), Holdings.least(samples[-fifth:])
    stages = {
        "at rest, before": first,
        "least under load, second fifth": early,
        "least under load, last fifth": late,
        "at rest, after": last,
    }
    events = {"seconds": round(elapsed), "correct replies": tally["correct"], **faults.done}
    events |= {"upgrades": upgrades.done, "calls in the audit log": audited.calls}
    events |= {f"greedy: {kind}": count for kind, count in greedy.done.items()}
    for kind, details in tally["others"].items():
        events |= {f"{kind} {detail}": count for detail, count in details.items()}
    tables = [
        table(["", "count"], [[name, f"{count:,}"] for name, count in events.items()]),
        table(
            ["", "resident", "descriptors", "processes"],
            [[name, *held.cells()] for name, held in stages.items()],
        ),
    ]
    correct = tally["correct"]
    goals = [
        Goal("correct replies", f"{correct:,}", f"≥ {options.calls:,}", correct >= options.calls)
    ]
    defects = {what: sum(tally["others"].get(kind, {}).values()) for kind, what in DEFECTS.items()}
    defects |= {
        "audit log: calls that ended twice": audited.repeated,
        "audit log: calls that began and never ended": audited.missing,
        "audit log: good endings less correct replies": audited.answered - correct,
        "old processes that never exited": lingering,
    }
    goals += [Goal(what, f"{count:,}", "0", count == 0) for what, count in defects.items()]
    untried = sum(count == 0 for count in greedy.done.values())
    goals += [
        Goal("kinds of greed that never happened", str(untried), "0", untried == 0),
        at_most("peak resident", upgrades.peak_resident, MAX_BUFFERED + 64 * MIB, size),
        ratio("descriptors at rest: after ÷ before", [last.descriptors], [first.descriptors], 1),
        ratio("processes at rest: after ÷ before", [last.processes], [first.processes], 1),
    ]
    # In a shorter run, sessions are still piling up towards their idle time. After an upgrade,
    # what the old process had gathered is gone.
    if elapsed >= 120 and not upgrades.done:
        goals.append(
            ratio("least resident: last fifth ÷ second", [late.resident], [early.resident], 1.1)
        )
    return Result(tables, goals)


def run(options: argparse.Namespace, scratch: Path) -> bool:
    result = soak(prepare(options.standpipe, scratch), options)
    command = f"perf/soak.py --seconds {options.seconds} --calls {options.calls}"
    command += f" --seed {options.seed} --upgrade-every {options.upgrade_every}"
    print(result.markdown(command))
    if not options.no_save:
        if options.upgrade_every:
            result.save("soak", command)
        else:
            # The counts of faults are much the same as in the run with upgrades.
            replace(result, tables=result.tables[1:]).save("soak-growth", command)
    return all(goal.met for goal in result.goals)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="standpipe-soak-") as directory:
            sys.exit(0 if run(parse(), Path(directory)) else 1)
    except Failure as failure:
        sys.exit(str(failure))
