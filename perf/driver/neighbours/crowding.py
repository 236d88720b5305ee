"""Abuses that take what the victim needs: places, children, starts and descriptors."""

import contextlib
import select

from .. import proc
from ..client import MODERN
from ..neighbour import BATCH, call, initialize, message
from ..report import MIB
from .scene import SHARED, Setup
from .stage import Abuse, Act, Stage, expect
from .watch import Watch

_BY_KEY = {"env-from-header": {"X-Key": "KEY"}}


def sessions(stage: Stage, count: int) -> Act:
    # Only an idle session is evicted, so the victim takes its time.
    servers = {SHARED: {"mode": "session", "max-children": 4}}
    neighbour = stage.serve(Setup(servers, SHARED, pause=0.1)).neighbour
    request = neighbour.route(SHARED).request(initialize())
    # With every child taken, each session costs an eviction at either size.
    for _ in range(3):
        neighbour.succeed(request)

    def act(_: Watch) -> str:
        opened = sum(neighbour.ask(request).succeeded() for _ in range(count))
        expect(opened >= 3, f"only {opened} sessions opened")
        return f"{opened} opened"

    return act


def hanging(stage: Stage, count: int) -> Act:
    scene = stage.serve(Setup(target=SHARED))
    calls = (call("hang", number) for number in range(count * BATCH))
    batches = scene.neighbour.session(SHARED).batches(calls)

    def act(watch: Watch) -> str:
        for batch in batches:
            scene.neighbour.send(batch)
        watch.settle()
        held = scene.held(SHARED)
        expect(held >= BATCH, f"only {held} calls hang")
        return f"{held:,} calls hang"

    return act


def oversized(stage: Stage, count: int) -> Act:
    neighbour = stage.serve(Setup(target=SHARED, max_message=MIB)).neighbour
    request = neighbour.session(SHARED).request(call("long", bytes=2 * MIB))

    def act(_: Watch) -> str:
        for _try in range(count):
            reply = neighbour.ask(request)
            expect(b'"error"' in reply.body[:200], f"an oversized reply came as {reply}")
            expect(b"max-message" in reply.body or b"child_exited" in reply.body, str(reply))
        neighbour.count(2 * MIB, count)
        return f"{count} calls failed, {neighbour.status(SHARED)['restarts']} restarts"

    return act


def slow_starts(stage: Stage, count: int) -> Act:
    slow = {"command": "sleep", "args": ["100"], "mode": "session"}
    scene = stage.serve(Setup({"slow": slow}))
    request = scene.neighbour.route("slow").request(initialize())

    def act(watch: Watch) -> str:
        opening = [scene.neighbour.send(request) for _ in range(count)]
        watch.settle()
        waiting = sum(not it.has_news() for it in opening)
        expect(waiting > count / 2, f"only {waiting} sessions are opening")
        scene.kill_victims_child()
        return f"{waiting} sessions wait"

    return act


def idle_connections(stage: Stage, count: int) -> Act:
    limit = stage.bench.sized(1024, 256)
    scene = stage.serve(Setup(under=["sh", "-c", f'ulimit -n {limit}; exec "$@"', "sh"]))

    def act(watch: Watch) -> str:
        opened = []
        # They stop connecting if standpipe stops accepting, and its backlog fills.
        with contextlib.suppress(TimeoutError):
            for _ in range(count):
                opened.append(scene.neighbour.connect(patience=2))
        watch.settle()
        expect(len(opened) > limit, f"only {len(opened)} connections opened")
        closed = sum(it.has_news() for it in opened)
        scene.kill_victims_child()
        scene.victim.stop()
        scene.victim.start()
        # So that at either size standpipe closes each connection once.
        scene.neighbour.hang_up()
        return f"{len(opened):,} opened, {closed:,} turned away"

    return act


def credentials(stage: Stage, count: int) -> Act:
    script = f'trap "" TERM; "{stage.bench.program("echo")}"; exec sleep 100'
    stubborn = {"command": "sh", "args": ["-c", script], "max-children": 4, **_BY_KEY}
    scene = stage.serve(Setup({SHARED: stubborn}, SHARED, pause=0.1))
    route = scene.neighbour.route(SHARED)
    requests = [route.having({"X-Key": f"key{it}"}).request(initialize()) for it in range(count)]

    def act(_: Watch) -> str:
        for request in requests:
            # A value may have to wait for a child to die, and the next does not wait for it.
            poll = select.poll()
            poll.register(scene.neighbour.send(request).socket, select.POLLIN)
            poll.poll(5)
        names = [proc.arguments(pid)[:1] for pid in scene.gateway.family()]
        alive = sum(name[0].endswith(("sh", "sleep")) for name in names if name)
        expect(alive >= 4, f"only {alive} children started")
        return f"{alive} children alive"

    return act


def refused_credentials(stage: Stage, count: int) -> Act:
    # A call that hangs keeps the only child, so that no other value can have one.
    scene = stage.serve(Setup({"keyed": {"max-children": 1, **_BY_KEY}}))
    scene.neighbour.send(scene.neighbour.session("keyed").request(call("hang")))
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = message("tools/list", {"_meta": meta}, 1)
    mirrored = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/list"}
    route = scene.neighbour.route(None).having(mirrored)
    requests = [route.having({"X-Key": f"key{it}"}).request(body) for it in range(count)]

    def act(watch: Watch) -> str:
        watch.settle(lambda: scene.held("keyed") == 1, "the call that hangs")
        refused = sum(b"keyed__" not in scene.neighbour.succeed(it).body for it in requests)
        expect(refused == count, f"only {refused} values were refused")
        return f"{refused:,} values refused"

    return act


def policy_reloads(stage: Stage, count: int) -> Act:
    scene = stage.serve(Setup(target=SHARED))

    def act(_: Watch) -> str:
        children = {scene.child(SHARED)}
        for number in range(count):
            callers = ["victim", "neighbour", f"guest{number}"]
            scene.reload({SHARED: {"allow-callers": callers, "deny-tools": [f"tool{number}"]}})
        children |= {it["pid"] for it in scene.neighbour.status(SHARED)["children"]}
        return "the child was kept" if len(children) == 1 else "the child was replaced"

    return act


ABUSES = {
    "sessions": Abuse(sessions, 4, "sessions", smoke=4),
    "hanging": Abuse(hanging, 5, "batches", smoke=2),
    "oversized": Abuse(oversized, 9, "replies", smoke=2),
    "slow-starts": Abuse(slow_starts, 6, "sessions", smoke=2),
    "idle-connections": Abuse(idle_connections, 1100, "connections", smoke=300),
    "credentials": Abuse(credentials, 45, "values", smoke=20),
    "refused-credentials": Abuse(refused_credentials, 1000, "values", smoke=20),
    "policy-reloads": Abuse(policy_reloads, 20, "reloads", smoke=2),
}
