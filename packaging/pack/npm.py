"""The npm packages: one with the programs for each target, and `standpipe`, which depends on them."""

import json
from pathlib import Path

from .project import (
    CRATE,
    MAN_PAGES,
    PACKAGING,
    PROGRAMS,
    ROOT,
    TARGETS,
    VERSION,
    Target,
    copy,
    run,
    write,
)

_LAUNCHER = '#!/usr/bin/env node\nrequire("../launch.cjs").launch("{name}");\n'


def for_target(target: Target, programs: Path, licences: Path, stage: Path) -> Path:
    copy(programs, stage / "bin")
    copy(licences, stage)
    fields = {
        "name": _name(target),
        "description": f"The programs of the package standpipe, for {target.triple}",
        "os": [target.node_os],
        "cpu": [target.node_cpu],
        **({} if target.is_mac else {"libc": ["glibc"]}),
        # Yarn would otherwise keep the programs in a zip file.
        "preferUnplugged": True,
    }
    return _pack(stage, fields)


def main(stage: Path) -> Path:
    copy(PACKAGING / "npm", stage)
    for path in [ROOT / "README.md", *ROOT.glob("LICENSE-*"), *MAN_PAGES]:
        copy(path, stage / path.relative_to(ROOT))
    for name in PROGRAMS:
        write(stage / "bin" / name, _LAUNCHER.format(name=name), 0o755)
    fields = {
        "name": "standpipe",
        "description": CRATE["description"],
        "keywords": CRATE["keywords"],
        "type": "commonjs",
        "engines": {"node": ">=18"},
        "bin": {name: f"bin/{name}" for name in PROGRAMS},
        "man": [f"man/{page.name}" for page in MAN_PAGES],
        "scripts": {"postinstall": "node install.cjs"},
        "optionalDependencies": {_name(target): VERSION for target in TARGETS},
    }
    return _pack(stage, fields)


def _name(target: Target) -> str:
    return f"standpipe-{target.node_os}-{target.node_cpu}"


def _pack(stage: Path, fields: dict[str, object]) -> Path:
    shared = {key: CRATE[key] for key in ["version", "license", "repository"] if key in CRATE}
    write(stage / "package.json", json.dumps(fields | shared, indent=2) + "\n")
    printed = run("npm", "pack", "--loglevel=error", "--no-update-notifier", cwd=stage)
    return stage / printed.split()[-1]
