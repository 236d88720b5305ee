"""The licences of a binary package: ours, and those of everything that is linked into it.

`python3 -m pack.notices DIRECTORY` writes them for the host's target.
"""

import json
import re
import sys
from collections import defaultdict
from importlib import metadata
from pathlib import Path

from .project import ROOT, Failure, Target, copy, host, run, write

_LICENCE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
_HEADING = """\
standpipe contains the software below. THIRD-PARTY-RUST.html has the notices of
Rust's standard library, which it also contains."""


def gather(target: Target, directory: Path, zig: bool) -> None:
    for ours in ROOT.glob("LICENSE-*"):
        copy(ours, directory / ours.name)
    sysroot = Path(run("rustc", "--print", "sysroot").strip())
    copy(sysroot / "share/doc/rust/COPYRIGHT-library.html", directory / "THIRD-PARTY-RUST.html")

    components = _crates(target)
    if zig:
        # The linker adds zig's runtime routines.
        files = metadata.files("ziglang") or []
        components["zig"] = [Path(it.locate()) for it in files if str(it) == "ziglang/LICENSE"]
    users = defaultdict(list)
    for name, paths in components.items():
        if not paths:
            raise Failure(f"{name} is linked in, and comes with no licence file")
        for text in sorted({path.read_text(encoding="utf-8").strip() for path in paths}):
            users[text].append(name)
    parts = ["\n".join(["=" * 80, *names, "-" * 80, text]) for text, names in users.items()]
    write(directory / "THIRD-PARTY.txt", "\n\n".join([_HEADING, *parts]) + "\n")


def _crates(target: Target) -> dict[str, list[Path]]:
    """The licence files of each crate that is linked in, with those of the C that it bundles."""
    tree = "cargo tree --locked --edges normal,no-proc-macro --prefix none --target"
    linked = {tuple(line.split()[:2]) for line in run(*tree.split(), target.triple).splitlines()}
    listing = "cargo metadata --locked --format-version 1 --filter-platform"
    found = {}
    for crate in json.loads(run(*listing.split(), target.triple))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
            found[f"{crate['name']} {crate['version']} ({crate['license']})"] = [
                path for path in files if path.is_file() and _LICENCE.match(path.name)
            ]
    return found


if __name__ == "__main__":
    gather(host(), Path(sys.argv[1]), zig=False)
