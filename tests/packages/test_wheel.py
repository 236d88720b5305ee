"""The wheel, by each way of installing it."""

import sys


def test_pip(user, packages):
    venv = user.home / "venv"
    user.run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    user.run(*pip, "install", "--find-links", packages, "standpipe")
    assert (venv / "share/man/man5/standpipe.5").is_file()
    [notices] = venv.glob("lib/*/site-packages/standpipe-*/licenses/THIRD-PARTY.txt")
    assert "rustls" in notices.read_text()
    user.uses(venv / "bin")


def test_uvx(user, packages):
    with user.serving("uvx", "--no-index", "--find-links", packages, "standpipe"):
        pass


def test_pipx(user, packages):
    user.run("pipx", "install", f"--pip-args=--no-index --find-links={packages}", "standpipe")
    assert (user.home / ".local/share/man/man1/standpipe.1").is_file()
    user.uses(user.home / ".local/bin")
