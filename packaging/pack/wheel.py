"""The wheel. maturin compiles as it packs, so the other packages take their programs from it."""

import json
import os
import zipfile
from pathlib import Path

from .project import (
    OLDEST_GLIBC,
    OLDEST_MACOS,
    PACKAGING,
    PROGRAMS,
    ROOT,
    Target,
    copy,
    copy_man_pages,
    run,
    write,
)


def build(target: Target, licences: Path, stage: Path, debug: bool) -> Path:
    copy(licences, stage)
    copy_man_pages(stage / "standpipe.data/data/share/man")
    # With --manifest-path, maturin would look for pyproject.toml beside the crate.
    manifest = json.dumps(str(ROOT / "Cargo.toml"), ensure_ascii=False)
    project = (PACKAGING / "pyproject.toml").read_text(encoding="utf-8")
    write(stage / "pyproject.toml", f"{project}manifest-path = {manifest}\n")

    environment = dict(os.environ)
    if debug:
        flags = "--profile dev --compatibility linux --auditwheel skip --compression-level 1"
    elif target.is_mac:
        flags = f"--profile dist --zig --target {target.triple} --auditwheel skip"
        environment["MACOSX_DEPLOYMENT_TARGET"] = OLDEST_MACOS
        environment["CARGO_ENCODED_RUSTFLAGS"] = f"-Lframework={PACKAGING / 'frameworks'}"
    else:
        # The audit fails if a program needs a newer glibc, or a library that systems may lack.
        flags = f"--profile dist --zig --target {target.triple} --auditwheel check"
        flags += f" --compatibility manylinux_{OLDEST_GLIBC.replace('.', '_')}"
    run("maturin", "build", "--locked", "--out", "out", *flags.split(), cwd=stage, env=environment)
    [wheel] = (stage / "out").glob("*.whl")
    return wheel


def extract_programs(wheel: Path, directory: Path) -> None:
    name_and_version = "-".join(wheel.name.split("-")[:2])
    with zipfile.ZipFile(wheel) as archive:
        for name in PROGRAMS:
            write(directory / name, archive.read(f"{name_and_version}.data/scripts/{name}"), 0o755)
