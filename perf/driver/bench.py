"""What every scenario is given: the options, the programs and a place for temporary files."""

import argparse
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

PERF = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("STANDPIPE_PERF_CACHE", PERF / "cache")).resolve()
CORES = len(os.sched_getaffinity(0))

_serial = itertools.count()


class Failure(Exception):
    """A measurement could not be made, or a reply was wrong."""


@dataclass(frozen=True)
class Bench:
    standpipe: Path
    programs: Path
    """The directory of this crate's binaries."""
    scratch: Path
    seconds: int = 1
    rounds: int = 1
    smoke: bool = False
    profile: bool = False
    abuses: tuple[str, ...] = ()
    """Those of `neighbours` to run, if not all."""
    packages: Path | None = None
    """Those that `install` installs, if they are not to be built."""

    def program(self, name: str) -> str:
        return str(self.programs / name)

    def path(self, name: str) -> Path:
        """A path in the scratch directory that nothing else uses."""
        return self.scratch / f"{next(_serial)}-{name}"

    def file(self, name: str, content: str) -> Path:
        path = self.path(name)
        path.write_text(content, encoding="utf-8")
        return path

    def sized(self, full: int, smoke: int) -> int:
        return smoke if self.smoke else full

    def for_peers(self) -> "Bench":
        """Fewer and longer turns, since the slowest peer makes under a thousand calls a second."""
        return replace(self, seconds=self.seconds * self.sized(2, 1), rounds=(self.rounds + 2) // 3)


def tool(name: str) -> str:
    """The path of a program that the benchmark needs."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        raise Failure(f"{name} is not installed: see Requirements in perf/README.md")
    return path


def output(*command: str | Path) -> str:
    """Runs a command to its end and gives what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise Failure(f"{words}: exit status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--standpipe",
        type=Path,
        metavar="PATH",
        help="the binary to measure (default: this checkout's, built as the packages are)",
    )
    parser.add_argument(
        "--no-save", action="store_true", help="print the figures, and leave the READMEs alone"
    )


def prepare(standpipe: Path | None, scratch: Path) -> Bench:
    """Builds what is needed, and readies this process to run many others."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # So that contestants are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if standpipe is not None and not standpipe.is_file():
        raise Failure(f"--standpipe: {standpipe} is not a file")
    binary = standpipe.resolve() if standpipe else _build(PERF.parent, "dist") / "standpipe"
    return Bench(binary, _build(PERF, "release"), scratch)


def _build(crate: Path, profile: str) -> Path:
    manifest = ["--locked", "--manifest-path", str(crate / "Cargo.toml")]
    progress(f"building {crate}")
    # A profiler needs the symbols.
    unstripped = ["--config", f"profile.{profile}.strip=false"]
    output(tool("cargo"), "build", "--profile", profile, *unstripped, *manifest)
    metadata = output(tool("cargo"), "metadata", "--no-deps", "--format-version=1", *manifest)
    return Path(json.loads(metadata)["target_directory"]) / profile
