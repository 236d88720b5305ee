"""One person's windows, each with six real servers: started directly, and through `share`."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .. import chart, proc, servers
from ..bench import Bench, output, progress, tool
from ..desktop import Desktop, new_home
from ..report import Result, duration, number, ratio, size, table, times
from ..stdio import StdioSession

Window = dict[str, StdioSession]
_Figures = Mapping[tuple[str, str], list[float]]
T = TypeVar("T")

DIRECT, FILLED, EMPTY = "direct", "share", "share, empty cache"
RESOURCES, CATS = "share, listing resources too", "through two `cat`s"
# server-everything asks for its roots some time after it starts.
QUIET = 1.0
WARM_UP, TURN = 4, 0.2

_CATS = ["sh", "-c", 'cat | "$@" | cat', "sh"]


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
        with Desktop(self._bench, new_home(self._bench), False, _lists(RESOURCES)) as desktop:
            window = desktop.open_window(self._projects[0], self._servers)
            desktop.settle(QUIET)
            self._expected = {name: session.lists for name, session in window.items()}
        with self._desktop(RESOURCES) as desktop:
            for index in range(len(self._projects)):
                self._arrive(desktop, index)
            desktop.settle(QUIET)

    def first_client(self, arm: str) -> None:
        with self._desktop(arm) as desktop:
            self._keep(arm, first_tools=self._arrive(desktop, 0)[1])

    def all_clients(self, arm: str, count: int) -> None:
        with self._desktop(arm) as desktop:
            windows, waits = [], []
            for index in range(count):
                window, tools = self._arrive(desktop, index)
                self._call_two(desktop, window, index)
                windows.append(window)
                waits.append(tools)
            desktop.settle(QUIET)
            processes = desktop.processes()
            self._keep(arm, tools=statistics.median(waits), worst=max(waits))
            self._keep(arm, processes=len(processes), pss=proc.proportional(processes))
            if arm == FILLED:
                self._time_bare_calls(windows[-1]["everything"])
                self._time_sdk_calls(desktop)

    def _time_bare_calls(self, shared: StdioSession) -> None:
        bench, everything = self._bench, self._servers["everything"]
        with self._desktop(DIRECT) as desktop:
            commands = {DIRECT: everything, CATS: [*_CATS, *everything]}
            arms = [*desktop.open_window(self._projects[0], commands).items(), (FILLED, shared)]
            desktop.settle(QUIET)
            for _, session in arms if not bench.smoke else []:
                session.time_echoes(bench, WARM_UP)
            turns = defaultdict(list)
            for turn in range(bench.sized(10 * bench.seconds, 1)):
                for arm, session in _in_turn(arms, turn):
                    turns[arm].append(session.time_echoes(bench, TURN))
        for arm, each in turns.items():
            for at in ["p50", "p99"]:
                self._keep(arm, **{f"bare_{at}": statistics.median(it[at] for it in each)})

    def _time_sdk_calls(self, desktop: Desktop) -> None:
        bench, everything = self._bench, self._servers["everything"]
        plan = {
            "modules": str(servers.NODE_MODULES),
            "commands": {
                DIRECT: everything,
                CATS: [*_CATS, *everything],
                FILLED: desktop.command("everything", everything),
            },
            "warmUp": 0 if bench.smoke else WARM_UP,
            "turns": bench.sized(10 * bench.seconds, 1),
            "turn": TURN,
        }
        variables = [f"{name}={value}" for name, value in self._home.items()]
        script = Path(__file__).parent.parent / "sdk_calls.mjs"
        printed = output("env", "-i", *variables, tool("node"), script, json.dumps(plan))
        for arm, each in json.loads(printed).items():
            self._keep(arm, sdk_p50=each["p50"], sdk_p99=each["p99"])

    def _arrive(self, desktop: Desktop, index: int) -> tuple[Window, float]:
        """Opens a window. Gives the seconds until it had all its tools."""
        start = time.perf_counter()
        window = desktop.open_window(self._project(index), self._servers)
        for name, session in window.items():
            expected = {key: self._expected[name].get(key) for key in ["tools", *session.lists]}
            if session.lists != expected:
                raise session.failure(f"it lists {session.lists}, not {expected}")
        return window, max(it.had_tools_at for it in window.values()) - start

    def _call_two(self, desktop: Desktop, window: Window, index: int) -> None:
        message = f"client {index}."
        desktop.call(window["everything"], "echo", {"message": message}, message)
        # The path is relative, so only a child in this project's directory gives its branch.
        branch = f"On branch {self._project(index).name}"
        desktop.call(window["git"], "git_status", {"repo_path": "."}, branch)

    def _project(self, index: int) -> Path:
        return self._projects[index % len(self._projects)]

    def _desktop(self, arm: str) -> Desktop:
        home = self._home if arm in [FILLED, RESOURCES] else new_home(self._bench)
        return Desktop(self._bench, home, arm != DIRECT, _lists(arm))

    def _keep(self, arm: str, **figures: float) -> None:
        for name, value in figures.items():
            self.figures[arm, name].append(value)


def _lists(arm: str) -> list[str]:
    return ["tools", "prompts", *["resources"] * (arm == RESOURCES)]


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
        for arm in _in_turn([DIRECT, FILLED, RESOURCES], turn):
            trial.all_clients(arm, count)
    return _report(trial.figures, count)


def _report(figures: _Figures, count: int) -> Result:
    def row(arm: str, names: Sequence[str]) -> list[str]:
        shown = {"processes": number, "pss": size}
        return [
            arm,
            *(shown.get(it, duration)(statistics.median(figures[arm, it])) for it in names),
        ]

    crowd = {
        "tools": "has its tools: p50",
        "worst": "worst",
        "processes": "processes",
        "pss": "total PSS",
    }
    calls = {
        "sdk_p50": "SDK client: p50",
        "sdk_p99": "p99",
        "bare_p50": "bare client: p50",
        "bare_p99": "p99",
    }
    tables = [
        table([title, *columns.values()], [row(arm, list(columns)) for arm in arms])
        for title, columns, arms in [
            ("the first client", {"first_tools": "has its tools"}, [DIRECT, FILLED, EMPTY]),
            (f"{count} clients", crowd, [DIRECT, FILLED, RESOURCES]),
            ("a call", calls, [DIRECT, CATS, FILLED]),
        ]
    ]
    goals = [
        ratio(f"{what}: {arm} ÷ {DIRECT}", figures[arm, name], figures[DIRECT, name], limit)
        for what, arm, name, limit in [
            ("time to tools, first client", FILLED, "first_tools", 0.02),
            (f"time to tools, p50 of {count}", FILLED, "tools", 0.02),
            ("time to tools, first client", EMPTY, "first_tools", 1.1),
            ("total PSS", FILLED, "pss", 0.125),
            ("total PSS", RESOURCES, "pss", 0.125),
            ("a call's p50, SDK client", FILLED, "sdk_p50", 1.5),
            ("a call's p50, bare client", FILLED, "bare_p50", 1.5),
        ]
    ]
    return Result(tables, goals, _headline(figures, count), _chart(figures, count))


def _direct_and_shared(figures: _Figures, name: str) -> list[float]:
    return [statistics.median(figures[arm, name]) for arm in [DIRECT, FILLED]]


def _headline(figures: _Figures, count: int) -> str:
    tools, memory, call = (_direct_and_shared(figures, it) for it in ["tools", "pss", "sdk_p50"])
    return (
        f"With six servers of their own each, {count} windows wait {times(*tools)} as long for "
        f"their tools as they do through standpipe, and use {times(*memory)} as much memory. "
        f"Sharing adds {duration(call[1] - call[0])} to a call."
    )


def _chart(figures: _Figures, count: int) -> str:
    panels = [
        chart.Panel(heading, chart.LESS, show, _direct_and_shared(figures, name))
        for heading, show, name in [
            ("a window's wait for its tools", duration, "tools"),
            ("memory of all processes", size, "pss"),
            ("time of a call", duration, "sdk_p50"),
        ]
    ]
    title = f"{count} windows in two projects, each with six real servers"
    return chart.draw(title, ["servers of their own", "standpipe"], 1, panels)
