"""The tarball, the .deb and the checksums."""

import gzip
import hashlib
import os
import platform
import shutil

import pytest


def test_every_package_has_its_checksum(packages):
    listed = dict(line.split()[::-1] for line in (packages / "SHA256SUMS").read_text().splitlines())
    files = [path for path in packages.iterdir() if path.name != "SHA256SUMS"]
    assert listed == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def test_the_tarball(user, packages):
    processor = platform.machine().replace("arm64", "aarch64")
    [tarball] = packages.glob(f"*-{processor}-*-{platform.system().lower()}*.tar.gz")
    prefix = user.home / "prefix"
    prefix.mkdir()
    (prefix / "share").mkdir(mode=0o700)
    user.run("tar", "-xzf", tarball, "-C", prefix, "--strip-components=1")
    assert (prefix / "share").stat().st_mode & 0o777 == 0o700
    assert "rustls" in (prefix / "share/doc/standpipe/THIRD-PARTY.txt").read_text()
    user.uses(prefix / "bin")


@pytest.mark.skipif(not shutil.which("dpkg"), reason="not a Debian system")
def test_the_deb(user, packages):
    [deb] = packages.glob(f"*_{user.run('dpkg', '--print-architecture').strip()}.deb")
    root = user.home / "root"
    for directory in ["etc", "var/lib/dpkg"]:
        (root / directory).mkdir(parents=True)
    user.env["PATH"] += ":/usr/sbin:/sbin"
    dpkg = ["fakeroot"] * (os.geteuid() != 0) + ["dpkg", f"--root={root}", "--log=/dev/null"]
    # The scratch root has no shell and no libc6.
    dpkg += ["--force-script-chrootless", "--force-depends"]
    user.run(*dpkg, "--install", deb)
    assert user.run(*dpkg, "--verify", "standpipe") == ""

    assert (root / "etc/passwd").read_text().startswith("standpipe:")
    unit = (root / "usr/lib/systemd/system/standpipe.service").read_text()
    assert "\nExecStart=/usr/bin/standpipe serve" in unit
    assert "\nExecStop=/usr/bin/standpipe stop" in unit
    assert "\nListenStream=" in (root / "usr/lib/systemd/system/standpipe.socket").read_text()
    standpipe, share = root / "usr/bin/standpipe", root / "usr/share"
    page = gzip.decompress((share / "man/man1/standpipe.1.gz").read_bytes())
    assert page.decode() == user.run(standpipe, "manual")
    for shell, path in [
        ("bash", "bash-completion/completions/standpipe"),
        ("fish", "fish/vendor_completions.d/standpipe.fish"),
        ("zsh", "zsh/vendor-completions/_standpipe"),
    ]:
        assert (share / path).read_text() == user.run(standpipe, "completions", shell)
    user.uses(root / "usr/bin")

    user.run(*dpkg, "--purge", "standpipe")
    assert not standpipe.exists()
