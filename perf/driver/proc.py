"""What Linux says about other processes. One that has gone counts as nothing."""

import contextlib
import ctypes
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

_libc = ctypes.CDLL(None)


def _read(pid: int, name: str) -> str:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""


def tree(root: int) -> list[int]:
    """`root` and all its descendants, zombies included."""
    children = defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if stat := _read(pid, "stat"):
            children[int(stat.rpartition(")")[2].split()[1])].append(pid)
    found = [root]
    for pid in found:
        found.extend(children[pid])
    return found


def arguments(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")[:-1]


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and system time of every thread, from the scheduler's nanosecond clock."""
    total = 0.0
    for pid in pids:
        clock = ctypes.c_int()
        if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
            total += time.clock_gettime(clock.value)
    return total


def _sum(pids: Iterable[int], name: str, field: str) -> int:
    lines = (line.split() for pid in pids for line in _read(pid, name).splitlines())
    return sum(int(words[1]) for words in lines if words[:1] == [field])


def resident(pids: Iterable[int]) -> int:
    return 1024 * _sum(pids, "smaps_rollup", "Rss:")


def peak_resident(pids: Iterable[int]) -> int:
    return 1024 * _sum(pids, "status", "VmHWM:")


def proportional(pids: Iterable[int]) -> int:
    """Resident bytes, with each shared page divided among the processes that share it."""
    return 1024 * _sum(pids, "smaps_rollup", "Pss:")


def threads(pids: Iterable[int]) -> int:
    return _sum(pids, "status", "Threads:")


def seccomp_filters(pid: int) -> int:
    return _sum([pid], "status", "Seccomp_filters:")


def bytes_read(pid: int) -> int:
    return _sum([pid], "io", "rchar:")


def asleep(pid: int) -> bool:
    """Whether no thread is running or waiting for a core."""
    with contextlib.suppress(FileNotFoundError):
        stats = (_read(pid, f"task/{task}/stat") for task in os.listdir(f"/proc/{pid}/task"))
        return not any(stat.rpartition(")")[2].startswith((" R", " D")) for stat in stats)
    return True


def kill_tree(root: int) -> None:
    """`root` must be a child of this process that has not been reaped."""
    # Stopped first, so that it cannot start a process that the list would miss.
    os.kill(root, signal.SIGSTOP)
    for pid in tree(root):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))
