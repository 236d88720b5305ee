#!/usr/bin/env python3
"""Measures standpipe beside its baselines and peers, and saves the figures and the charts."""

import argparse
import http.client
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from driver import peers, scenarios
from driver.bench import Failure, add_common_options, positive, prepare, progress
from driver.neighbours import ABUSES
from driver.report import goals_table
from driver.scenarios.against import against


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(scenarios.ALL)
    parser.add_argument("scenario", nargs="*", help=f"any of {names} (default: all)")
    parser.add_argument("--seconds", type=positive, default=1, help="of one turn (default: 1)")
    parser.add_argument("--rounds", type=positive, default=7, help="turns for each (default: 7)")
    add_common_options(parser)
    parser.add_argument(
        "--against",
        type=Path,
        metavar="PATH",
        help="compare CPU per call with that of another build, in place of the scenarios; "
        "nothing is saved",
    )
    parser.add_argument(
        "--abuse",
        action="append",
        default=[],
        choices=ABUSES,
        metavar="NAME",
        help=f"run only this part of neighbours, and save nothing; may be repeated: "
        f"{', '.join(ABUSES)}",
    )
    parser.add_argument(
        "--packages",
        type=Path,
        metavar="DIR",
        help="the packages that install measures (default: built by packaging/build --host)",
    )
    parser.add_argument(
        "--smoke",
        action="store_true",
        help="only show that the scenarios run: one cold round, small sizes, nothing saved",
    )
    parser.add_argument(
        "--profile",
        action="store_true",
        help="also record a perf profile of each contestant (default scenario: small); "
        "nothing is saved",
    )
    options = parser.parse_args()
    if unknown := set(options.scenario) - set(scenarios.ALL):
        parser.error(f"no scenario is named {', '.join(sorted(unknown))}: choose from {names}")
    return options


def run(options: argparse.Namespace, scratch: Path) -> bool:
    """Whether every scenario could be measured. A missed target is a figure, not a failure."""
    default = ["neighbours"] if options.abuse else ["small"] if options.profile else scenarios.ALL
    names = options.scenario or list(default)
    bench = replace(
        prepare(options.standpipe, scratch),
        seconds=options.seconds,
        rounds=1 if options.smoke else options.rounds,
        smoke=options.smoke,
        profile=options.profile,
        abuses=tuple(options.abuse),
        packages=options.packages.resolve() if options.packages else None,
    )
    if options.against:
        command = f"perf/bench.py --against PATH --seconds {bench.seconds} --rounds {bench.rounds}"
        print(against(bench, options.against).markdown(command))
        return True
    if scenarios.WITH_PEERS.intersection(names):
        peers.install()
    goals, failed, begun = [], [], time.monotonic()
    for name in names:
        print(f"## {name}\n", flush=True)
        command = f"perf/bench.py {name} --seconds {bench.seconds} --rounds {bench.rounds}"
        command += "".join(f" --abuse {abuse}" for abuse in bench.abuses)
        try:
            result = scenarios.ALL[name](bench)
            print(result.markdown(command + " --smoke" * bench.smoke), end="\n\n", flush=True)
            goals += [replace(goal, what=f"{name}: {goal.what}") for goal in result.goals]
            if not (options.no_save or bench.smoke or bench.profile or bench.abuses):
                result.save(name, command)
        except (Failure, OSError, http.client.HTTPException) as failure:
            progress(f"{name} failed: {failure}\n")
            failed.append(name)
        progress(f"{time.monotonic() - begun:.0f} s so far\n")
    if len(names) > 1 and goals:
        print(f"## all targets\n\n{goals_table(goals)}")
    if failed:
        progress(f"failed: {', '.join(failed)}")
    return not failed


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="standpipe-perf-") as directory:
            sys.exit(0 if run(parse(), Path(directory)) else 1)
    except Failure as failure:
        sys.exit(str(failure))
