"""The other gateways: installed from their registries, and run as fast as they fairly can be."""

import json
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .bench import CACHE, Bench, output, progress, tool
from .client import Target
from .gateway import Gateway, free_port

RUST, SUPERGATEWAY, NPM, PYPI = "0.6.0", "4.0.0", "6.7.19", "0.13.0"
EVERYTHING = "2026.8.31"

_MODULES = CACHE / "npm" / "node_modules"


def install() -> None:
    # `dist` is the profile of the crate's own released binaries. Its optional features are
    # exporters and authenticators, which could only cost it memory here.
    crate = ["mcp-proxy", "--version", RUST, "--locked", "--no-default-features", "--profile=dist"]
    packages = [
        f"supergateway@{SUPERGATEWAY}",
        f"mcp-proxy@{NPM}",
        f"@modelcontextprotocol/server-everything@{EVERYTHING}",
    ]
    # uvicorn uses its faster loop and parser when they are there.
    wheels = [f"mcp-proxy=={PYPI}", "mcp==1.30.0", "uvloop==0.24.0", "httptools==0.9.0"]
    cargo, npm, pypi = CACHE / "cargo", CACHE / "npm", CACHE / "pypi"
    install_each(
        {
            cargo: [[tool("cargo"), "install", *crate, "--root", str(cargo)]],
            npm: npm_install(npm, packages),
            pypi: pip_install(pypi, wheels),
        }
    )


def npm_install(directory: Path, packages: Sequence[str]) -> list[list[str]]:
    return [[tool("npm"), "install", "--prefix", str(directory), "--no-audit", *packages]]


def pip_install(directory: Path, wheels: Sequence[str]) -> list[list[str]]:
    return [
        [sys.executable, "-m", "venv", str(directory)],
        [str(directory / "bin" / "pip"), "install", *wheels],
    ]


def install_each(installations: Mapping[Path, list[list[str]]]) -> None:
    """Runs the commands for each directory in which they have not yet succeeded."""
    for directory, commands in installations.items():
        stamp, wanted = directory / "installed", shlex.join(commands[-1][1:])
        if not stamp.exists() or stamp.read_text() != wanted:
            progress(f"installing in {stamp.parent}")
            for command in commands:
                output(*command)
            stamp.write_text(wanted)


def everything() -> list[str]:
    return [tool("node"), str(_MODULES / ".bin" / "mcp-server-everything"), "stdio"]


def rust(bench: Bench, child: Sequence[str]) -> Gateway:
    target = replace(Target(free_port()), path="/", tool="child/echo")
    config = f"""
        proxy = {{ name = "peer", listen = {{ host = "127.0.0.1", port = {target.port} }} }}
        observability = {{ log_level = "error" }}
        [[backends]]
        name = "child"
        transport = "stdio"
        command = {json.dumps(child[0], ensure_ascii=False)}
        args = {json.dumps(child[1:], ensure_ascii=False)}
    """
    program = CACHE / "cargo" / "bin" / "mcp-proxy"
    command = [str(program), "--config", str(bench.file("proxy.toml", config))]
    return Gateway(bench, f"Rust mcp-proxy {RUST}", command, target)


def _supergateway(bench: Bench, child: Sequence[str]) -> Gateway:
    target = Target(free_port())
    # Without --stateful it starts a child for every request.
    flags = f"--port {target.port} --outputTransport streamableHttp --stateful --logLevel none"
    program = _MODULES / ".bin" / "supergateway"
    command = [str(program), *flags.split(), "--stdio", f"exec {shlex.join(child)}"]
    return Gateway(bench, f"supergateway {SUPERGATEWAY}", command, target)


def _npm(bench: Bench, child: Sequence[str]) -> Gateway:
    target = Target(free_port())
    flags = f"--host 127.0.0.1 --port {target.port} --server stream --no-eventStore --no-modern"
    command = [str(_MODULES / ".bin" / "mcp-proxy"), *flags.split(), "--", *child]
    return Gateway(bench, f"npm mcp-proxy {NPM}", command, target)


def _pypi(bench: Bench, child: Sequence[str]) -> Gateway:
    target = Target(free_port())
    flags = f"--host 127.0.0.1 --port {target.port} --log-level ERROR"
    command = [str(CACHE / "pypi" / "bin" / "mcp-proxy"), *flags.split(), "--", *child]
    return Gateway(bench, f"PyPI mcp-proxy {PYPI}", command, target)


ALL: list[Callable[[Bench, Sequence[str]], Gateway]] = [rust, _supergateway, _npm, _pypi]
