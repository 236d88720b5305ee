"""From a machine that does not have the gateway to its first reply."""

import shlex
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .. import peers
from ..bench import CACHE, PERF, Bench, Failure, output, progress, tool
from ..client import Session, Target
from ..gateway import Gateway, free_port
from ..report import Result, duration, ratio, size, table

UV = "0.13.15"


@dataclass
class Way:
    """One command that installs a gateway if need be, and runs it."""

    name: str
    command: Callable[[Target], list[str]]
    installed: Path
    """Removing this undoes the installation."""
    download: int
    first: list[float] = field(default_factory=list)
    again: list[float] = field(default_factory=list)


def install(bench: Bench) -> Result:
    packages = bench.packages or _build()
    ways = [_our_npm(bench, packages), _our_wheel(bench, packages), _supergateway(bench)]
    for number in range(bench.rounds):
        for way in ways[:: -1 if number % 2 else 1]:
            shutil.rmtree(way.installed, ignore_errors=True)
            way.first.append(_until_first_reply(bench, way))
            way.again.append(_until_first_reply(bench, way))
    rows = [
        [
            way.name,
            *(duration(statistics.median(times)) for times in [way.first, way.again]),
            size(way.download),
        ]
        for way in ways
    ]
    *ours, theirs = ways
    goals = [
        ratio(f"install to first call: {way.name} ÷ supergateway", way.first, theirs.first, 1, "<")
        for way in ours
    ]
    head = ["", "install to first call", "once installed", "download"]
    return Result([table(head, rows)], goals)


def _build() -> Path:
    progress("building the packages")
    output(PERF.parent / "packaging/build", "--host", "--out", CACHE / "packages")
    return CACHE / "packages"


def _until_first_reply(bench: Bench, way: Way) -> float:
    target = Target(free_port())
    with Gateway(bench, way.name, way.command(target), target) as gateway:
        result = Session(target).ask("tools/call", {"name": "echo", "arguments": {"text": "hello"}})
        took = time.perf_counter() - gateway.started
    if result["content"][0]["text"] != "hello":
        raise Failure(f"{way.name}: echo gave {result}")
    return took


def _one(packages: Path, pattern: str) -> Path:
    found = list(packages.glob(pattern))
    if len(found) != 1:
        raise Failure(f"--packages: {packages} has {len(found)} files like {pattern}, not one")
    return found[0]


def _serve(bench: Bench, target: Target) -> list[str]:
    return ["standpipe", "serve", "--listen", target.address, "--", bench.program("echo")]


def _npx(cache: Path) -> list[str]:
    return [tool("npx"), "--yes", "--no-audit", "--no-update-notifier", f"--cache={cache}"]


def _our_npm(bench: Bench, packages: Path) -> Way:
    processor = output(tool("node"), "--print", "process.arch").strip()
    files = [_one(packages, f"standpipe-{name}*.tgz") for name in ["[0-9]", f"linux-{processor}-"]]
    cache = bench.path("npm")
    npx = [*_npx(cache), "--offline", *(f"--package={file}" for file in files)]
    download = sum(file.stat().st_size for file in files)
    return Way("npx standpipe", lambda target: npx + _serve(bench, target), cache, download)


def _our_wheel(bench: Bench, packages: Path) -> Way:
    tools, cache = bench.path("uv"), bench.path("uv-cache")
    output(sys.executable, "-m", "venv", tools)
    output(tools / "bin/pip", "install", f"uv=={UV}")
    wheel = _one(packages, f"*linux*_{output('uname', '-m').strip()}.whl")
    flags = ["--offline", f"--cache-dir={cache}", f"--python={sys.executable}", f"--from={wheel}"]
    uvx = [str(tools / "bin/uvx"), *flags]
    download = wheel.stat().st_size
    return Way("uvx standpipe", lambda target: uvx + _serve(bench, target), cache, download)


def _supergateway(bench: Bench) -> Way:
    cache, package = bench.path("npm"), f"supergateway@{peers.SUPERGATEWAY}"
    registry = output(tool("npm"), "config", "get", "registry").strip()
    npx = [*_npx(cache), f"--registry={registry}"]
    progress(f"downloading {package}")
    output(*npx, package, "--help")
    # The cache also holds the registry's lists of versions, which are not counted.
    content = [path.read_bytes() for path in cache.glob("_cacache/content-v2/*/*/*/*")]
    download = sum(len(each) for each in content if each.startswith(b"\x1f\x8b"))

    def command(target: Target) -> list[str]:
        flags = f"--port {target.port} --outputTransport streamableHttp --stateful --logLevel none"
        child = f"exec {shlex.quote(bench.program('echo'))}"
        return [*npx, "--offline", package, *flags.split(), "--stdio", child]

    return Way(f"npx supergateway {peers.SUPERGATEWAY}", command, cache / "_npx", download)
