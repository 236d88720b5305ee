"""The targets, and what every kind of package says about the project and takes from it."""

import platform
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

PACKAGING = Path(__file__).resolve().parent.parent
ROOT = PACKAGING.parent
CRATE = tomllib.loads((ROOT / "Cargo.toml").read_text(encoding="utf-8"))["package"]
VERSION: str = CRATE["version"]
PROGRAMS = sorted(source.stem for source in (ROOT / "src/bin").glob("*.rs"))
MAN_PAGES = sorted((ROOT / "man").glob("*.[1-8]"))

OLDEST_GLIBC = "2.17"
OLDEST_MACOS = "11.0"


class Failure(Exception):
    """A package cannot be made, or would be wrong."""


@dataclass(frozen=True)
class Target:
    triple: str
    node_os: str
    node_cpu: str
    debian: str | None = None

    @property
    def is_mac(self) -> bool:
        return self.node_os == "darwin"


TARGETS = [
    Target("x86_64-unknown-linux-gnu", "linux", "x64", debian="amd64"),
    Target("aarch64-unknown-linux-gnu", "linux", "arm64", debian="arm64"),
    Target("aarch64-apple-darwin", "darwin", "arm64"),
    Target("x86_64-apple-darwin", "darwin", "x64"),
]


def host() -> Target:
    system, machine = platform.system(), platform.machine()
    for target in TARGETS:
        if system == "Linux" and target.triple == f"{machine}-unknown-linux-gnu":
            return target
    raise Failure(f"packages are built on x86-64 or arm64 Linux, and this is {machine} {system}")


def run(*command: str | Path, cwd: Path = ROOT, env: dict[str, str] | None = None) -> str:
    """Runs a command to its end and gives its output. Its stderr is ours."""
    try:
        done = subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, check=False)
    except FileNotFoundError:
        raise Failure(f"{command[0]} is not installed: see docs/releasing.md") from None
    if done.returncode != 0:
        raise Failure(f"{shlex.join(map(str, command))}: exit status {done.returncode}")
    return done.stdout.decode()


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def copy(source: Path, destination: Path) -> None:
    """Copies a file or a tree, with modes that do not depend on the checkout's umask."""
    if source.is_dir():
        for entry in source.iterdir():
            copy(entry, destination / entry.name)
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    destination.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)


def copy_man_pages(directory: Path) -> None:
    for page in MAN_PAGES:
        copy(page, directory / f"man{page.suffix[1:]}" / page.name)
