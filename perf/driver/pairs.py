"""Compares CPU per call to within a percent or two, which the machine's drift would hide."""

import statistics
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from .bench import Bench

TURN = 0.1
"""The machine's speed drifts by more within a second than contestants differ, so turns are short."""

Contestant = Callable[[], AbstractContextManager[Callable[[], float]]]
"""Starts a gateway. The function that it gives loads it for a turn, and returns a call's CPU."""


@dataclass(frozen=True)
class Estimate:
    """A median, and the order statistics that hold the true one about 19 times in 20."""

    median: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.median:.3f}× ({self.low:.3f}–{self.high:.3f})"


class Comparison:
    def __init__(self, bench: Bench, contestants: Mapping[str, Contestant]) -> None:
        # A process is a little faster or slower for life, so each round starts new ones.
        self._rounds = [_round(bench, contestants) for _ in range(bench.rounds)]

    def cost(self, name: str) -> float:
        return statistics.median(turn[name] for turns in self._rounds for turn in turns)

    def ratio(self, ours: str, theirs: str) -> Estimate:
        ratios = sorted(
            statistics.median(turn[ours] / turn[theirs] for turn in turns) for turns in self._rounds
        )
        outside = max(0, int(len(ratios) / 2 - len(ratios) ** 0.5))
        return Estimate(statistics.median(ratios), ratios[outside], ratios[-1 - outside])


def _round(bench: Bench, contestants: Mapping[str, Contestant]) -> list[dict[str, float]]:
    """Starts them all, and loads each for `--seconds` in turns whose order keeps reversing."""
    with ExitStack() as stack:
        loads = [(name, stack.enter_context(start())) for name, start in contestants.items()]
        for _, load in loads:
            load()
        return [
            {name: load() for name, load in loads[:: -1 if number % 2 else 1]}
            for number in range(bench.sized(round(bench.seconds / TURN), 2))
        ]
