"""Abuses in which a few messages ask a loop for a lot of work."""

from ..gateway import wait_for
from ..neighbour import BATCH, Connection, Route, call, message
from ..report import KIB
from .scene import OTHER, SHARED, Scene, Setup
from .stage import Abuse, Act, Stage, expect
from .watch import Watch


def _hang(scene: Scene, count: int) -> tuple[Route, list[Connection]]:
    """A session with this many calls that hang, and the connections that wait for them.

    Their ids are strings, which cost more to compare than numbers.
    """
    session = scene.neighbour.session(OTHER)
    batches = session.batches(call("hang", str(number)) for number in range(count))
    waiting = [scene.neighbour.send(batch) for batch in batches]
    expect(wait_for(lambda: scene.held(OTHER) == count, 60), f"{count} calls were not all taken")
    return session, waiting


def _with_queue(count: int) -> Setup:
    """The server that hangs is full, so the well-behaved client calls the victim's."""
    return Setup({OTHER: {"max-queue": 2 * count}}, SHARED)


def long_cancel(stage: Stage, count: int) -> Act:
    scene = stage.serve(Setup({OTHER: {"max-in-flight": 2 * count}}))
    session, _ = _hang(scene, count)
    escapes = "\x01" * (count * KIB // len(r"\u0001"))
    request = session.request(message("notifications/cancelled", {"requestId": escapes}))

    def act(_: Watch) -> str:
        status = scene.neighbour.ask(request).status
        expect(scene.held(OTHER) == count, "the calls did not stay in flight")
        return f"the cancel got {status}"

    return act


def list_batches(stage: Stage, count: int) -> Act:
    neighbour = stage.serve(Setup({OTHER: {"args": ["--tools", "1000"]}})).neighbour
    session = neighbour.session(None)
    listed = neighbour.succeed(session.request(message("tools/list", number=1))).body
    expect(listed.count(b'"inputSchema"') > 1000, "the tools are not listed")
    batches = session.batches(message("tools/list", number=it) for it in range(count))

    def act(_: Watch) -> str:
        bodies = [neighbour.ask(batch).body for batch in batches]
        # Only the first is searched, since that takes the driver a while.
        lists, refused = bodies[0].count(b'"tools":['), bodies[0].count(b'"error":')
        expect(lists and lists + refused == min(count, BATCH), f"a batch got {bodies[0][:300]!r}")
        return f"{lists} lists and {refused} errors a batch"

    return act


def list_changes(stage: Stage, count: int) -> Act:
    neighbour = stage.serve().neighbour
    streams = [neighbour.send(neighbour.session(OTHER).request(verb="GET")) for _ in range(count)]
    expect(all(it.head().status == 200 for it in streams), "a stream was refused")
    request = neighbour.session(OTHER).request(call("change", count=count))

    def act(watch: Watch) -> str:
        neighbour.succeed(request)
        watch.settle()
        for stream in streams:
            told = next((it for it in iter(stream.chunk, b"") if b"list_changed" in it), b"")
            expect(told, "a stream was not told of the change")
            # Once as the child wrote it, and once as a stream must get it.
            neighbour.count(len(told), times=2)
        return "every stream was told"

    return act


def junk_line(stage: Stage, length: int) -> Act:
    scene = stage.serve()
    request = scene.neighbour.session(OTHER).request(call("junk", bytes=length))

    def act(_: Watch) -> str:
        # The reply follows the line, so it shows that the line was read.
        scene.neighbour.succeed(request)
        scene.neighbour.count(length)
        return "the call after it was answered"

    return act


def cancels(stage: Stage, count: int) -> Act:
    scene = stage.serve(_with_queue(count))
    session, _ = _hang(scene, count)
    # The newest first, so that each is cancelled while it is queued.
    numbers = reversed(range(count))
    batches = session.batches(
        message("notifications/cancelled", {"requestId": str(it)}) for it in numbers
    )

    def act(watch: Watch) -> str:
        for batch in batches:
            reply = scene.neighbour.ask(batch)
            expect(reply.status == 202, f"the cancels got {reply}")
        watch.settle(lambda: scene.held(OTHER) == 0, "the calls to end")
        return "every call ended"

    return act


def delete(stage: Stage, count: int) -> Act:
    scene = stage.serve(_with_queue(count))
    session, waiting = _hang(scene, count)
    request = session.request(verb="DELETE")

    def act(watch: Watch) -> str:
        reply = scene.neighbour.ask(request)
        expect(reply.status < 300, f"DELETE got {reply}")
        watch.settle(lambda: scene.held(OTHER) == 0, "the calls to end")
        for connection in waiting:
            scene.neighbour.count(len(connection.response().body))
        return "every call ended"

    return act


def renames(stage: Stage, count: int) -> Act:
    scene = stage.serve()

    def act(_: Watch) -> str:
        for number in range(count):
            scene.reload({f"server-{number}-{it}": {"lazy": True} for it in range(20)})
        expect(scene.neighbour.status(f"server-{count - 1}-0"), "the last names are not served")
        return f"{20 * count:,} names came and went"

    return act


ABUSES = {
    "long-cancel": Abuse(long_cancel, 1000, "calls and KiB", smoke=100),
    "list-batches": Abuse(list_batches, BATCH, "lists", smoke=10),
    "list-changes": Abuse(list_changes, 1000, "changes and streams", smoke=20),
    "junk-line": Abuse(junk_line, 900_000, "bytes", smoke=10_000),
    "cancels": Abuse(cancels, 3000, "calls", smoke=2000),
    "delete": Abuse(delete, 4100, "calls", smoke=2000),
    "renames": Abuse(renames, 200, "reloads", smoke=5),
}
