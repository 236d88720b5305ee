"""Turns figures into Markdown, judges targets, and keeps the READMEs' marked sections current."""

import platform
import re
import statistics
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .bench import CORES, PERF, Failure
from .turns import Entry

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def number(value: float) -> str:
    """Three significant digits, which is all that these measurements have."""
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:g}"


def times(value: float, other: float) -> str:
    """A ratio for a sentence, with two significant digits, or three where it is near 1."""
    factor = value / other
    return f"{number(factor if factor < 2 else float(f'{factor:.2g}'))} times"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{number(seconds * scale)} {unit}"


def size(count: float) -> str:
    scale, unit = (
        (KIB, "KiB") if abs(count) < MIB else (MIB, "MiB") if count < GIB else (GIB, "GiB")
    )
    return f"{number(count / scale)} {unit}"


COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "rate": ("calls/s", number),
    "p50": ("p50", duration),
    "p99": ("p99", duration),
    "cpu": ("own CPU per call", duration),
    "resident": ("resident", size),
}


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(4, *map(len, column)) for column in zip(head, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return f"| {' | '.join([cells[0].ljust(widths[0]), *rest])} |"

    return "\n".join(map(line, [head, rule, *rows]))


def medians(entries: Sequence[Entry], figures: Sequence[str] = tuple(COLUMNS)) -> str:
    rows = [
        [entry.name, *(COLUMNS[figure][1](entry.median(figure)) for figure in figures)]
        for entry in entries
    ]
    return table(["", *(COLUMNS[figure][0] for figure in figures)], rows)


@dataclass(frozen=True)
class Goal:
    what: str
    measured: str
    wanted: str
    met: bool


def ratio(
    what: str, ours: Sequence[float], theirs: Sequence[float], limit: float, sign: str = "≤"
) -> Goal:
    """The ratio of two medians, with the range of the ratios of single rounds."""
    value = statistics.median(ours) / statistics.median(theirs)
    each = [one / other for one, other in zip(ours, theirs, strict=True)]
    digits = 3 if limit < 0.2 else 2
    spread = f" ({min(each):.{digits}f}–{max(each):.{digits}f})" if len(each) > 1 else ""
    met = {"≤": value <= limit, "<": value < limit, "≥": value >= limit}[sign]
    return Goal(what, f"{value:.{digits}f}×{spread}", f"{sign} {limit:g}×", met)


def versus(figure: str, ours: Entry, theirs: Entry, limit: float, sign: str = "≤") -> Goal:
    what = f"{COLUMNS[figure][0]}: {ours.name} ÷ {theirs.name}"
    return ratio(what, ours.all(figure), theirs.all(figure), limit, sign)


def at_most(what: str, value: float, limit: float, show: Callable[[float], str]) -> Goal:
    return Goal(what, f"{show(value)} ({value / limit:.2f}×)", f"≤ {show(limit)}", value <= limit)


def goals_table(goals: Sequence[Goal]) -> str:
    rows = [[it.what, it.measured, it.wanted, "met" if it.met else "**missed**"] for it in goals]
    return table(["target", "measured", "wanted", ""], rows)


@dataclass
class Result:
    tables: list[str]
    goals: list[Goal] = field(default_factory=list)
    headline: str | None = None
    """A paragraph for the project's README, which has a section marked with the scenario's name."""
    chart: str | None = None
    """An SVG image, which is saved in perf/charts under the scenario's name."""

    def markdown(self, command: str) -> str:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        machine = f"{CORES} cores of {model[1] if model else platform.machine()}"
        kernel = platform.release().partition("-")[0]
        stamp = f"`{command}` on {machine}, Linux {kernel}, {time.strftime('%Y-%m-%d')}."
        return "\n\n".join(
            [*self.tables, *([goals_table(self.goals)] if self.goals else []), stamp]
        )

    def save(self, name: str, command: str) -> None:
        _replace_section(PERF / "README.md", name, self.markdown(command))
        if self.headline is not None:
            paragraph = textwrap.fill(self.headline, 100, break_on_hyphens=False)
            _replace_section(PERF.parent / "README.md", name, paragraph)
        if self.chart is not None:
            (PERF / "charts" / f"{name}.svg").write_text(self.chart, encoding="utf-8")


def _replace_section(path: Path, name: str, text: str) -> None:
    opening, closing = f"<!-- perf:{name} -->", "<!-- /perf -->"
    before, found, rest = path.read_text(encoding="utf-8").partition(opening)
    _, closed, after = rest.partition(closing)
    if not (found and closed):
        raise Failure(f"{path} has no section between {opening} and {closing}")
    path.write_text(f"{before}{opening}\n{text}\n{closing}{after}", encoding="utf-8")
