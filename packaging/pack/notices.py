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
_COPYRIGHT = re.compile(r"Copyright \(c\) .*")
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
        components["zig"] = [it.read_text("utf-8") for it in files if str(it) == "ziglang/LICENSE"]
    users = defaultdict(list)
    for name, texts in components.items():
        if not texts:
            raise Failure(f"{name} is linked in, and comes with no licence file")
        for text in sorted({text.strip() for text in texts}):
            users[text].append(name)
    parts = ["\n".join(["=" * 80, *names, "-" * 80, text]) for text, names in users.items()]
    write(directory / "THIRD-PARTY.txt", "\n\n".join([_HEADING, *parts]) + "\n")


def _crates(target: Target) -> dict[str, list[str]]:
    """The licences of each crate that is linked in, with those of the C that it bundles."""
    tree = "cargo tree --locked --edges normal,no-proc-macro --prefix none --target"
    linked = {tuple(line.split()[:2]) for line in run(*tree.split(), target.triple).splitlines()}
    listing = "cargo metadata --locked --format-version 1 --filter-platform"
    found = {}
    for crate in json.loads(run(*listing.split(), target.triple))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
            texts = [
                it.read_text("utf-8") for it in files if it.is_file() and _LICENCE.match(it.name)
            ]
            if not texts and crate["license"] == "MIT" and crate["authors"]:
                texts = [_mit_licence(crate["authors"], files)]
            found[f"{crate['name']} {crate['version']} ({crate['license']})"] = texts
    return found


def _mit_licence(authors: list[str], files: list[Path]) -> str:
    """For a crate that has no file of it: its authors, the notices in its source, and the terms."""
    source = "\n".join(it.read_text("utf-8") for it in files if it.suffix == ".rs")
    notices = [f"Copyright (c) {author}" for author in authors] + _COPYRIGHT.findall(source)
    title, terms = _COPYRIGHT.split((ROOT / "LICENSE-MIT").read_text("utf-8"))
    return title + "\n".join(notices) + terms


if __name__ == "__main__":
    gather(host(), Path(sys.argv[1]), zig=False)
