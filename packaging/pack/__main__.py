"""Builds a wheel, an npm package, a tarball and, for Linux, a .deb, for each target."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import macho, notices, npm, system, wheel
from .project import ROOT, TARGETS, Failure, Target, host, run, write


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("packaging/build", description=__doc__, allow_abbrev=False)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--host", action="store_true", help="only for this machine's target (default: for all)"
    )
    mode.add_argument(
        "--debug",
        action="store_true",
        help="only for this machine, from cargo's debug build: quick, and only fit for tests",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where they go, in place of the packages that are there "
        "(default: target/packages, or target/debug-packages with --debug)",
    )
    return parser.parse_args()


def packages(targets: list[Target], scratch: Path, debug: bool) -> Iterator[Path]:
    """The host must be the first target: its standpipe writes the completions for all."""
    native = scratch / targets[0].triple / "programs/standpipe"
    level = 1 if debug else 9
    yield npm.main(scratch / "npm")
    for target in targets:
        stage = scratch / target.triple
        programs, licences = stage / "programs", stage / "licences"
        notices.gather(target, licences, zig=not debug)
        built = wheel.build(target, licences, stage / "wheel", debug)
        wheel.extract_programs(built, programs)
        for program in sorted(programs.iterdir()):
            if target.is_mac:
                macho.check(program, target)
            print(f"{program.stat().st_size:>12,}  {program.name} for {target.triple}", flush=True)
        yield built
        yield npm.for_target(target, programs, licences, stage / "npm")
        yield system.tarball(target, programs, licences, native, stage / "tarball", level)
        if target.debian:
            yield system.deb(target, programs, licences, native, stage / "deb", level)


def main() -> None:
    options = parse()
    os.umask(0o022)
    out = options.out or ROOT / "target" / ("debug-packages" if options.debug else "packages")
    others = [] if options.host or options.debug else [it for it in TARGETS if it != host()]
    # Asked now, so that a missing one is not found after minutes of compiling.
    for tool in ["npm", "dpkg-deb"]:
        run(tool, "--version")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="standpipe-packages-") as scratch:
        made = sorted(packages([host(), *others], Path(scratch), options.debug))
        for suffix in ["whl", "tgz", "tar.gz", "deb"]:
            for old in out.glob(f"standpipe[-_]*.{suffix}"):
                old.unlink()
        for path in made:
            print(f"{path.stat().st_size:>12,}  {out / path.name}")
            shutil.move(path, out)
    write(out / "SHA256SUMS", run("sha256sum", *sorted(path.name for path in made), cwd=out))


try:
    main()
except (Failure, OSError) as failure:
    sys.exit(f"packaging/build: {failure}")
