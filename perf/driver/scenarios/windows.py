"""One person's windows, each with six real servers: started directly, and through `share`."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .. import proc, servers
from ..bench import Bench, output, progress, tool
from ..desktop import Desktop, new_home
from ..report import Result, duration, number, ratio, size, table
from ..stdio import StdioSession

Window = dict[str, StdioSession]
T = TypeVar("T")

DIRECT, FILLED, EMPTY = "direct", "share", "share, empty cache"
# server-everything asks for its roots some time after it starts.
QUIET = 1.0


class Trial:
    """Keeps each figure of each arm, with one value for each round."""

    def __init__(self, bench: Bench) -> None:
        self.figures: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._bench = bench
        self._servers = servers.install()
        self._projects = [_new_project(bench, name) for name in ["north", "south"]]
        self._home = new_home(bench)
        self._expected: dict[str, Mapping[str, list[str]]] = {}

    def prepare(self) -> None:
        """Untimed: reads the servers' files once, learns their lists, and fills the cache."""
        with self._desktop(DIRECT) as desktop:
            window = desktop.open_window(self._projects[0], self._servers)
            desktop.settle(QUIET)
            self._expected = {name: session.lists for name, session in window.items()}
        with self._desktop(FILLED) as desktop:
            for index in range(len(self._projects)):
                self._arrive(desktop, index)
            desktop.settle(QUIET)

    def first_client(self, arm: str) -> None:
        with self._desktop(arm) as desktop:
            _, tools, lists = self._arrive(desktop, 0)
            self._keep(arm, first_tools=tools, first_lists=lists)

    def all_clients(self, arm: str, count: int) -> None:
        with self._desktop(arm) as desktop:
            windows, times = [], []
            for index in range(count):
                window, tools, _ = self._arrive(desktop, index)
                self._call_two(desktop, window, index)
                windows.append(window)
                times.append(tools)
            desktop.settle(QUIET)
            processes = desktop.processes()
            self._keep(arm, tools=statistics.median(times), worst=max(times))
            self._keep(arm, processes=len(processes), pss=proc.proportional(processes))
            if arm == FILLED:
                self._time_calls(windows[-1]["everything"])

    def _time_calls(self, shared: StdioSession) -> None:
        bench = self._bench
        with self._desktop(DIRECT) as desktop:
            alone = {"everything": self._servers["everything"]}
            direct = desktop.open_window(self._projects[0], alone)["everything"]
            desktop.settle(QUIET)
            arms = [(DIRECT, direct), (FILLED, shared)]
            for _, session in arms if not bench.smoke else []:
                session.time_echoes(bench, 4)
            turns = defaultdict(list)
            for turn in range(bench.sized(10 * bench.seconds, 1)):
                for arm, session in _in_turn(arms, turn):
                    turns[arm].append(session.time_echoes(bench, 0.2))
        for arm, each in turns.items():
            self._keep(
                arm, **{at: statistics.median(it[at] for it in each) for at in ["p50", "p99"]}
            )

    def _arrive(self, desktop: Desktop, index: int) -> tuple[Window, float, float]:
        """Opens a window. Gives the seconds until it had all its tools, and all its lists."""
        start = time.perf_counter()
        window = desktop.open_window(self._project(index), self._servers)
        end = time.perf_counter()
        for name, session in window.items():
            if session.lists != self._expected[name]:
                raise session.failure(f"it lists {session.lists}, not {self._expected[name]}")
        return window, max(it.had_tools_at for it in window.values()) - start, end - start

    def _call_two(self, desktop: Desktop, window: Window, index: int) -> None:
        message = f"client {index}."
        desktop.call(window["everything"], "echo", {"message": message}, message)
        # The path is relative, so only a child in this project's directory gives its branch.
        branch = f"On branch {self._project(index).name}"
        desktop.call(window["git"], "git_status", {"repo_path": "."}, branch)

    def _project(self, index: int) -> Path:
        return self._projects[index % len(self._projects)]

    def _desktop(self, arm: str) -> Desktop:
        home = self._home if arm == FILLED else new_home(self._bench)
        return Desktop(self._bench, home, shared=arm != DIRECT)

    def _keep(self, arm: str, **figures: float) -> None:
        for name, value in figures.items():
            self.figures[arm, name].append(value)


def _new_project(bench: Bench, name: str) -> Path:
    path = bench.path(name).resolve()
    output(tool("git"), "init", "--quiet", f"--initial-branch={path.name}", path)
    return path


def _in_turn(arms: Sequence[T], turn: int) -> Sequence[T]:
    return arms[:: -1 if turn % 2 else 1]


def windows(bench: Bench) -> Result:
    trial, count = Trial(bench), bench.sized(10, 3)
    trial.prepare()
    for turn in range(bench.rounds):
        progress(f"the first client, round {turn + 1}")
        for arm in _in_turn([DIRECT, EMPTY, FILLED], turn):
            trial.first_client(arm)
    for turn in range(bench.for_peers().rounds):
        progress(f"{count} clients, round {turn + 1}")
        for arm in _in_turn([DIRECT, FILLED], turn):
            trial.all_clients(arm, count)
    return _report(trial.figures, count)


def _report(figures: Mapping[tuple[str, str], list[float]], count: int) -> Result:
    def row(arm: str, names: Sequence[str]) -> list[str]:
        shown = {"processes": number, "pss": size}
        return [
            arm,
            *(shown.get(it, duration)(statistics.median(figures[arm, it])) for it in names),
        ]

    first = {"first_tools": "has its tools", "first_lists": "has every list"}
    crowd = {
        "tools": "has its tools: p50",
        "worst": "worst",
        "processes": "processes",
        "pss": "total PSS",
        "p50": "a call: p50",
        "p99": "p99",
    }
    tables = [
        table([title, *columns.values()], [row(arm, list(columns)) for arm in arms])
        for title, columns, arms in [
            ("the first client", first, [DIRECT, FILLED, EMPTY]),
            (f"{count} clients", crowd, [DIRECT, FILLED]),
        ]
    ]
    goals = [
        ratio(f"{what}: {arm} ÷ {DIRECT}", figures[arm, name], figures[DIRECT, name], limit)
        for what, arm, name, limit in [
            ("time to tools, first client", FILLED, "first_tools", 0.02),
            (f"time to tools, p50 of {count}", FILLED, "tools", 0.02),
            ("total PSS", FILLED, "pss", 0.125),
            ("a call's p50", FILLED, "p50", 1.5),
            ("time to tools, first client", EMPTY, "first_tools", 1.1),
        ]
    ]
    return Result(tables, goals)
