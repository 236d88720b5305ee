"""What each abuse costs standpipe, and whether another caller notices it."""

import statistics
import time
from dataclasses import dataclass, field

from ..bench import Bench, Failure, progress
from ..neighbours import ABUSES
from ..neighbours.turn import Turn, abused, well_behaved
from ..report import MIB, Goal, Result, duration, number, size, table

_MAX_LATENCY_RATIO = 2
_MAX_CPU_RATIO = 12
_MAX_RESIDENT = (512 + 64) * MIB
"""The default `--max-buffered`, and what standpipe may take beyond it."""

_LEAST_CPU = 1e-5
"""The victim's cost is an estimate, and taking it away must not leave nothing to divide by."""

_TARGETS = {
    "errors": "the victim gets no error",
    "latency": f"its worst latency ≤ {_MAX_LATENCY_RATIO}× that beside a well-behaved client",
    "cpu": f"ten times the input costs ≤ {_MAX_CPU_RATIO}× the CPU",
    "resident": f"peak resident ≤ {size(_MAX_RESIDENT)}",
}
_HEAD = ["", "errors", "worst latency", "well-behaved", "ratio", "CPU", "at ten times", "ratio"]


@dataclass
class Row:
    name: str
    small: list[Turn] = field(default_factory=list)
    large: list[Turn] = field(default_factory=list)
    well_behaved: list[float] = field(default_factory=list)

    def stopped(self) -> bool:
        return any(turn.stopped for turn in self.small + self.large)

    def happened(self) -> str:
        stopped = (turn for turn in self.large + self.small if turn.stopped)
        return next(stopped, self.large[-1]).happened

    def judge(self) -> tuple[list[str], dict[str, bool]]:
        """The row's cells, and whether it meets each target that applies to it."""
        turns, met = self.small + self.large, dict[str, bool]()

        def judged(target: str, cell: str, within: bool) -> str:
            met[target] = within
            return cell if within else f"**{cell}**"

        def ratio(target: str, ours: float, theirs: float, limit: float) -> str:
            # A turn that was stopped gives only a lower bound, which can meet no target.
            if self.stopped():
                return judged(target, "stopped", False)
            return judged(target, f"{number(ours / theirs)}×", ours <= limit * theirs)

        cells = [f"`{self.name}`", "", "", "", ""]
        if tallies := [turn.victim for turn in turns if turn.victim]:
            errors = sum(tally.wrong + tally.lost for tally in tallies)
            worst = statistics.median(turn.victim.worst for turn in self.large if turn.victim)
            usual = statistics.median(self.well_behaved or [0])
            cells[1:] = [
                judged("errors", f"{errors:,}", errors == 0),
                duration(worst),
                duration(usual) if usual else "",
                ratio("latency", worst, usual, _MAX_LATENCY_RATIO),
            ]
        small, large = (
            max(statistics.median(turn.cpu for turn in it), _LEAST_CPU)
            for it in (self.small, self.large)
        )
        peak = max(turn.peak for turn in turns)
        cells += [duration(small), duration(large), ratio("cpu", large, small, _MAX_CPU_RATIO)]
        return [*cells, judged("resident", size(peak), peak <= _MAX_RESIDENT)], met


def _sizes(bench: Bench, name: str) -> tuple[int, int]:
    abuse = ABUSES[name]
    return bench.sized(abuse.size, abuse.smoke), bench.sized(10 * abuse.size, abuse.smoke)


def _measure(bench: Bench, name: str) -> Row:
    """A slow abuse gets fewer rounds: after three, none begins once its time is up."""
    row, abuse, (small, large) = Row(name), ABUSES[name], _sizes(bench, name)
    time_up = time.monotonic() + bench.seconds * bench.rounds
    for done in range(bench.rounds):
        if row.stopped() or (done >= 3 and time.monotonic() > time_up):
            break
        row.small.append(turn := abused(bench, abuse, small))
        row.large.append(turn := turn if bench.smoke else abused(bench, abuse, large))
        if turn.victim and not turn.stopped:
            row.well_behaved.append(well_behaved(bench, abuse, large, like=turn))
    return row


def _report(bench: Bench, rows: list[Row]) -> Result:
    judged = [row.judge() for row in rows]
    stories = [
        [
            f"`{row.name}`",
            "{:,} and {:,} {}".format(*_sizes(bench, row.name), ABUSES[row.name].unit),
            str(len(row.large)),
            row.happened(),
        ]
        for row in rows
    ]
    goals = []
    for target, what in _TARGETS.items():
        if verdicts := [met[target] for _, met in judged if target in met]:
            goals.append(Goal(what, f"{sum(verdicts)} of {len(verdicts)}", "all", all(verdicts)))
    tables = [
        table([*_HEAD, "peak resident"], [cells for cells, _ in judged]),
        table(["", "sizes", "rounds", "what happened"], stories),
    ]
    return Result(tables, goals)


def neighbours(bench: Bench) -> Result:
    rows, failed = [], []
    for name in bench.abuses or ABUSES:
        begun = time.monotonic()
        try:
            rows.append(row := _measure(bench, name))
        except (Failure, OSError) as failure:
            progress(f"{name} failed: {failure}")
            failed.append(name)
            continue
        cells = " | ".join([*row.judge()[0], row.happened()])
        progress(f"{cells} ({time.monotonic() - begun:.0f} s)")
        erred = (it.victim for it in row.small + row.large if it.victim)
        if example := next((it.example for it in erred if it.wrong + it.lost), None):
            progress(f"  the victim got {example}")
    if failed:
        raise Failure(f"{', '.join(failed)} could not be measured")
    return _report(bench, rows)
