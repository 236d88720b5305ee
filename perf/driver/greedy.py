"""The soak's greedy caller, who takes all that it can get, holds it, lets go and starts again."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable

from .bench import Failure
from .client import Target
from .neighbour import BATCH, Neighbour, Route, call, initialize
from .report import KIB, MIB

MAX_BUFFERED, MAX_MESSAGE = 64 * MIB, 4 * MIB
"""The soak's limits: low, so that they are reached often."""

_SERVERS = ["steady", "steady-modern"]
"""No fault excuses an error of theirs."""

_COPIES = 64
"""This many of the longest messages would take four times `MAX_BUFFERED`."""

_HOLD, _REST = 0.5, 3


class Greedy:
    def __init__(self, target: Target) -> None:
        self.done: Counter[str] = Counter()
        """How much of each kind it has got away with."""
        self._neighbour = Neighbour(target)
        self._sessions: list[Route] = []
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Lets it finish its round, so that even a short soak has every kind."""
        self._stopping.set()
        self._thread.join()
        if self._failure:
            raise Failure(f"the greedy caller: {self._failure!r}")

    def _run(self) -> None:
        kinds: dict[str, Callable[[str], int]] = {
            "batches left hanging": self._hang,
            "bodies left unfinished": self._leave_unfinished,
            "streams left unread": self._leave_unread,
            "sessions piled up": self._pile_up,
            "oversized replies": self._ask_too_much,
        }
        try:
            while not self._stopping.is_set():
                server = _SERVERS[self.done["rounds"] % len(_SERVERS)]
                for kind, take in kinds.items():
                    self.done[kind] += 0
                    # standpipe may drop any connection of a caller who is over its share.
                    with contextlib.suppress(ConnectionError):
                        self.done[kind] += take(server)
                    self._let_go()
                self.done["rounds"] += 1
                self._stopping.wait(_REST)
        except (Failure, OSError) as failure:
            self._failure = failure

    def _session(self, server: str) -> Route:
        self._sessions.append(self._neighbour.session(server))
        return self._sessions[-1]

    def _let_go(self) -> None:
        self._neighbour.hang_up()
        while self._sessions:
            self._neighbour.ask(self._sessions.pop().request(verb="DELETE"))
        self._neighbour.hang_up()

    def _hang(self, server: str) -> int:
        calls = (call("hang", number) for number in range(8 * BATCH))
        waiting = [self._neighbour.send(it) for it in self._session(server).batches(calls)]
        time.sleep(_HOLD)
        return sum(not it.has_news() for it in waiting)

    def _leave_unfinished(self, server: str) -> int:
        request = self._session(server).request(call("echo", text="x" * (MAX_MESSAGE - KIB)))
        sent = self._neighbour.flood(request[:-1], _COPIES)
        time.sleep(_HOLD)
        return sum(not it.has_news() for it in sent)

    def _leave_unread(self, server: str) -> int:
        session = self._session(server)
        # The sockets' own buffers take the first few MiB.
        calls = (call("chatter", it, count=32, bytes=256 * KIB) for it in range(_COPIES))
        streams = [self._neighbour.send(session.request(it)) for it in calls]
        return sum(it.head().status == 200 for it in streams)

    def _pile_up(self, server: str) -> int:
        """First as many children as it can get, and then as much memory."""
        for name, count, padding in [("sessions", 70, 0), (server, 1200, 62 * KIB)]:
            route = self._neighbour.route(name)
            request = route.request(initialize(padding))
            for _ in range(count):
                if session := self._neighbour.ask(request).headers.get("mcp-session-id"):
                    self._sessions.append(route.having({"Mcp-Session-Id": session}))
        time.sleep(_HOLD)
        return len(self._sessions)

    def _ask_too_much(self, server: str) -> int:
        request = self._session(server).request(call("long", bytes=2 * MAX_MESSAGE))
        return sum(b"max-message" in self._neighbour.ask(request).body for _ in range(10))
