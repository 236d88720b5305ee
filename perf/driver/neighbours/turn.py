"""One turn: a new standpipe, and one abuse of it or the well-behaved client in its place."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace

from ..bench import Bench, Failure
from .scene import Scene
from .stage import Abuse, Stage
from .victim import Tally
from .watch import Watch

_PATIENCE = 30
"""In seconds, for each of `--seconds`."""


@dataclass(frozen=True)
class Turn:
    happened: str
    stopped: bool
    seconds: float
    cpu: float
    peak: int
    victim: Tally | None = None
    moved: int = 0
    longest: int = 0
    restarted: bool = False


def abused(bench: Bench, abuse: Abuse, size: int) -> Turn:
    with ExitStack() as stack:
        stage = Stage(bench, stack)
        act, scene = abuse.prepare(stage, size), stage.scene
        watch = Watch(stage.pid, _PATIENCE * bench.seconds)
        stack.callback(watch.close)
        watch.settle()
        call_cost = _victim_alone(scene, watch) if scene else 0
        before, begun, happened = watch.cpu(), time.monotonic(), ""
        try:
            if scene:
                scene.victim.start()
            happened = act(watch)
            watch.settle()
        except (Failure, OSError):
            if not watch.stopped:
                raise
        if scene:
            scene.victim.stop()
        spent, seconds = watch.cpu() - before, time.monotonic() - begun
        watch.close()
        turn = Turn(watch.stopped or happened, bool(watch.stopped), seconds, spent, watch.peak)
        if scene is None:
            return turn
        tally, neighbour = scene.victim.tally, scene.neighbour
        if not watch.stopped:
            scene.gateway.check_alive()
        return replace(
            turn,
            cpu=spent - call_cost * (tally.calls - tally.lost),
            # Killing standpipe breaks the victim's connection, which is not standpipe's error.
            victim=replace(tally, lost=0) if watch.stopped else tally,
            moved=neighbour.moved,
            longest=neighbour.longest,
            restarted=scene.restarted,
        )


def well_behaved(bench: Bench, abuse: Abuse, size: int, like: Turn) -> float:
    """The victim's worst latency in the same setting, beside a client that moves the same bytes."""
    with ExitStack() as stack:
        stage = Stage(bench, stack)
        abuse.prepare(stage, size)
        scene = stage.scene
        assert scene
        watch = Watch(stage.pid, 4 * _PATIENCE * bench.seconds)
        stack.callback(watch.close)
        watch.settle()
        _victim_alone(scene, watch)
        scene.behave(like.moved, like.longest, like.seconds)
        if like.restarted:
            scene.kill_victims_child()
        scene.victim.stop()
        if scene.victim.tally.example:
            raise Failure(f"beside a well-behaved client: {scene.victim.tally.example}")
        return scene.victim.tally.worst


def _victim_alone(scene: Scene, watch: Watch) -> float:
    """Warms the victim's path, and gives standpipe's CPU for each of its calls."""
    victim = scene.victim
    for seconds in (0, max(0.1, 3 * victim.pause)):
        victim.tally, before = Tally(), watch.cpu()
        victim.start()
        time.sleep(seconds)
        victim.stop()
        if victim.tally.example:
            raise Failure(f"with no neighbour, the victim got {victim.tally.example}")
    cost = (watch.cpu() - before) / victim.tally.calls
    victim.tally = Tally()
    scene.neighbour.moved = scene.neighbour.longest = 0
    return cost
