"""From a machine that does not have the gateway to its first reply."""

import hashlib
import json
import platform
import shlex
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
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


def _serve(bench: Bench, target: Target) -> list[str]:
    return ["serve", "--listen", target.address, "--", bench.program("echo")]


def _npx(
    bench: Bench, name: str, package: str, registry: str, arguments: Callable[[Target], list[str]]
) -> Way:
    """Fills a new cache from the registry, so that the timed installations need no network."""
    cache = bench.path("npm")
    options = ["--yes", "--no-audit", "--no-update-notifier", f"--registry={registry}"]
    npx = [tool("npx"), *options, f"--cache={cache}"]
    progress(f"downloading {package}")
    output(*npx, package, "--help")
    # The cache also holds the registry's lists of versions, which are not counted.
    content = [path.read_bytes() for path in cache.glob("_cacache/content-v2/*/*/*/*")]
    download = sum(len(each) for each in content if each.startswith(b"\x1f\x8b"))
    offline = [*npx, "--offline", package]
    return Way(name, lambda target: offline + arguments(target), cache / "_npx", download)


def _our_npm(bench: Bench, packages: Path) -> Way:
    site, target, version = bench.path("registry"), Target(free_port()), ""
    site.mkdir()
    for path in packages.glob("*.tgz"):
        manifest = json.loads(output("tar", "-xzOf", path, "package/package.json"))
        name, version = manifest["name"], manifest["version"]
        digest = hashlib.sha1(path.read_bytes()).hexdigest()
        manifest["dist"] = {"tarball": f"http://{target.address}/{path.name}", "shasum": digest}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
        (site / name).write_text(json.dumps(listing), encoding="utf-8")
        (site / path.name).symlink_to(path)
    if not (site / "standpipe").exists():
        raise Failure(f"--packages: {packages} has no npm package of standpipe")
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(site)]
    with Gateway(bench, "the registry", [*server, str(target.port)], target):
        registry, serve = f"http://{target.address}/", partial(_serve, bench)
        return _npx(bench, "npx standpipe", f"standpipe@{version}", registry, serve)


def _our_wheel(bench: Bench, packages: Path) -> Way:
    wheel = next(packages.glob(f"*linux*_{platform.machine()}.whl"), None)
    if wheel is None:
        raise Failure(f"--packages: {packages} has no wheel for this machine")
    tools, cache = bench.path("uv"), bench.path("uv-cache")
    output(sys.executable, "-m", "venv", tools)
    output(tools / "bin/pip", "install", f"uv=={UV}")
    flags = ["--offline", f"--cache-dir={cache}", f"--python={sys.executable}", f"--from={wheel}"]
    uvx = [str(tools / "bin/uvx"), *flags, "standpipe"]
    download = wheel.stat().st_size
    return Way("uvx standpipe", lambda target: uvx + _serve(bench, target), cache, download)


def _supergateway(bench: Bench) -> Way:
    def arguments(target: Target) -> list[str]:
        flags = f"--port {target.port} --outputTransport streamableHttp --stateful --logLevel none"
        return [*flags.split(), "--stdio", f"exec {shlex.quote(bench.program('echo'))}"]

    version = peers.SUPERGATEWAY
    registry = output(tool("npm"), "config", "get", "registry").strip()
    name = f"npx supergateway {version}"
    return _npx(bench, name, f"supergateway@{version}", registry, arguments)
