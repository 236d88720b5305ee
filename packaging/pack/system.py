"""The tarball and the .deb, which both lay the programs out as /usr is."""

import gzip
import tarfile
from pathlib import Path

from .project import (
    CRATE,
    OLDEST_GLIBC,
    PACKAGING,
    ROOT,
    VERSION,
    Target,
    copy,
    copy_man_pages,
    run,
    write,
)

_CONTROL = """\
Package: standpipe
Version: {version}
Architecture: {architecture}
Maintainer: The standpipe developers
Installed-Size: {kibibytes}
Depends: libc6 (>= {glibc})
Recommends: ca-certificates
Section: net
Priority: optional
Description: gateway for MCP servers and other stdio programs
 {description}.
"""


def _lay_out(prefix: Path, programs: Path, licences: Path, native: Path, zsh: str) -> None:
    """`native` is a standpipe that runs on this machine."""
    copy(programs, prefix / "bin")
    copy(licences, prefix / "share/doc/standpipe")
    copy_man_pages(prefix / "share/man")
    for name in ["README.md", "docs", "deploy"]:
        copy(ROOT / name, prefix / "share/doc/standpipe" / name)
    for shell, path in [
        ("bash", "bash-completion/completions/standpipe"),
        ("fish", "fish/vendor_completions.d/standpipe.fish"),
        ("zsh", f"zsh/{zsh}/_standpipe"),
    ]:
        write(prefix / "share" / path, run(native, "completions", shell))


def tarball(
    target: Target, programs: Path, licences: Path, native: Path, stage: Path, level: int
) -> Path:
    name = f"standpipe-{VERSION}-{target.triple}"
    _lay_out(stage / name, programs, licences, native, zsh="site-functions")
    path = stage / f"{name}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=level) as archive:
        # An entry for a directory would change the mode of the user's own, or replace a link to it.
        for file in sorted(it for it in (stage / name).rglob("*") if it.is_file()):
            archive.add(file, file.relative_to(stage), filter=_owned_by_root)
    return path


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mtime = int(entry.mtime)
    return entry


def deb(
    target: Target, programs: Path, licences: Path, native: Path, stage: Path, level: int
) -> Path:
    root = stage / "root"
    usr = root / "usr"
    _lay_out(usr, programs, licences, native, zsh="vendor-completions")
    for page in list(usr.glob("share/man/*/*")):
        write(page.with_name(f"{page.name}.gz"), gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()
    unit = (ROOT / "deploy/standpipe.service").read_text(encoding="utf-8")
    write(usr / "lib/systemd/system/standpipe.service", unit.replace("/usr/local/bin", "/usr/bin"))
    copy(ROOT / "deploy/standpipe.socket", usr / "lib/systemd/system/standpipe.socket")
    copy(PACKAGING / "deb/sysusers.conf", usr / "lib/sysusers.d/standpipe.conf")
    copy(PACKAGING / "deb/copyright", usr / "share/doc/standpipe/copyright")

    # A pre-release sorts before its release by a tilde.
    version = VERSION.replace("-", "~")
    control = _CONTROL.format(
        version=version,
        architecture=target.debian,
        kibibytes=sum(path.stat().st_size // 1024 + 1 for path in root.rglob("*")),
        glibc=OLDEST_GLIBC,
        description=CRATE["description"].replace(": ", ":\n "),
    )
    files = sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file())
    write(root / "DEBIAN/md5sums", run("md5sum", *files, cwd=root))
    write(root / "DEBIAN/control", control)
    for script in ["postinst", "prerm", "postrm"]:
        copy(PACKAGING / "deb" / script, root / "DEBIAN" / script)
    path = stage / f"standpipe_{version}_{target.debian}.deb"
    # Every dpkg reads gzip.
    run("dpkg-deb", "--root-owner-group", "-Zgzip", f"-z{level}", "--build", root, path)
    return path
