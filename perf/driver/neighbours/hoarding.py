"""Abuses that make a gateway hold bytes."""

import os
import signal

from .. import proc
from ..bench import Failure
from ..neighbour import call, initialize, message
from ..report import KIB, MIB, size
from .scene import OTHER, Setup
from .stage import Abuse, Act, Stage, expect
from .watch import Watch


def _large(stage: Stage) -> int:
    """Just within the default `--max-message`."""
    return stage.bench.sized(31, 2) * MIB


def unfinished_bodies(stage: Stage, count: int) -> Act:
    neighbour = stage.serve().neighbour
    request = neighbour.session(OTHER).request(call("echo", text="x" * _large(stage)))[:-1]

    def act(watch: Watch) -> str:
        sent = neighbour.flood(request, count)
        watch.settle()
        held = sum(not it.has_news() for it in sent)
        expect(held, "no body is held")
        return f"{held} bodies held"

    return act


def stalled_child(stage: Stage, count: int) -> Act:
    scene = stage.serve()
    request = scene.neighbour.session(OTHER).request(call("echo", text="x" * _large(stage)))

    def act(watch: Watch) -> str:
        os.kill(scene.child(OTHER), signal.SIGSTOP)
        scene.neighbour.flood(request, count)
        watch.settle()
        held = scene.held(OTHER)
        expect(held, "no call waits for the child")
        return f"{held} calls held"

    return act


def unread_streams(stage: Stage, count: int) -> Act:
    neighbour, events = stage.serve().neighbour, _large(stage) // MIB
    session = neighbour.session(OTHER)
    requests = [
        session.request(call("chatter", it, count=events, bytes=MIB)) for it in range(count)
    ]
    last = session.request(call("echo", count, text=""))

    def act(watch: Watch) -> str:
        streams = [neighbour.send(request) for request in requests]
        watch.settle(lambda: all(it.has_news() for it in streams), "every stream to begin")
        # The child answers in order, so this reply follows all the events.
        neighbour.ask(last)
        begun = sum(it.head().status == 200 for it in streams)
        expect(begun > count / 2, f"only {begun} streams began")
        neighbour.count(MIB, events * begun)
        return f"{begun} streams began"

    return act


def large_sessions(stage: Stage, count: int) -> Act:
    neighbour = stage.serve().neighbour
    request = neighbour.route(OTHER).request(initialize(padding=62 * KIB))

    def act(_: Watch) -> str:
        opened = sum(neighbour.ask(request).succeeded() for _ in range(count))
        expect(opened >= min(count, 1000), f"only {opened} sessions opened")
        return f"{opened:,} opened"

    return act


def broadcast(stage: Stage, count: int) -> Act:
    names = [f"server{number}" for number in range(count)]
    # The second is just within the merged endpoint's limit, and is sent if the first is refused.
    lengths = [4 * MIB, 63 * KIB]
    scene = stage.serve(Setup({name: {} for name in names}))
    session = scene.neighbour.session(None)
    for name in names:
        scene.neighbour.succeed(session.request(call(f"{name}__echo", text="")))
    children = scene.gateway.children(stage.bench.program("echo"))
    requests = [
        session.request(message("notifications/news", {"text": "x" * it})) for it in lengths
    ]

    def act(watch: Watch) -> str:
        for length, request in zip(lengths, requests, strict=True):
            if (reply := scene.neighbour.ask(request)).status == 413:
                continue
            watch.settle(lambda: all(map(proc.asleep, [*children, stage.pid])), "the children")
            reached = sum(proc.bytes_read(pid) > length for pid in children)
            expect(reached, f"it reached no child, and got {reply}")
            scene.neighbour.count(length, reached)
            return f"{size(length)} reached {reached} children"
        raise Failure("every notification was refused")

    return act


def slow_remote(stage: Stage, count: int) -> Act:
    remote = stage.remote()
    neighbour = stage.serve(Setup({"remote": {"url": remote.url}})).neighbour
    session = neighbour.session("remote")
    neighbour.succeed(session.request(message("tools/list", number=1)))
    request = session.request(message("notifications/news"))

    def act(watch: Watch) -> str:
        taken = sum(neighbour.ask(request).status == 202 for _ in range(count))
        watch.settle(lambda: bool(remote.held), "a notification to reach the remote")
        return f"{taken:,} taken, {len(remote.held):,} sent on, {watch.threads:,} threads"

    return act


ABUSES = {
    "unfinished-bodies": Abuse(unfinished_bodies, 10, "bodies", smoke=3),
    "stalled-child": Abuse(stalled_child, 10, "calls", smoke=3),
    "unread-streams": Abuse(unread_streams, 10, "streams", smoke=3),
    "large-sessions": Abuse(large_sessions, 1000, "sessions", smoke=20),
    "broadcast": Abuse(broadcast, 50, "servers", smoke=3),
    "slow-remote": Abuse(slow_remote, 3000, "notifications", smoke=20),
}
