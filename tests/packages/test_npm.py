"""The npm packages, by each way of installing them."""

import json
import signal
from urllib.parse import quote

import pytest


def before_launch(user, script):
    """Has every Node that the user starts run this first."""
    user.env["NODE_OPTIONS"] = f"--import=data:text/javascript,{quote(script)}"


def is_script(path):
    return path.read_bytes().startswith(b"#!")


def test_a_global_install_puts_the_programs_in_their_launchers_place(user):
    prefix = user.home / "prefix"
    user.run("npm", "install", "--global", "--prefix", prefix, "standpipe")
    assert [is_script(path) for path in (prefix / "bin").iterdir()] == [False, False]
    [platform] = (prefix / "lib/node_modules/standpipe/node_modules").iterdir()
    assert "rustls" in (platform / "THIRD-PARTY.txt").read_text()
    user.uses(prefix / "bin")


def test_a_rebuild_leaves_the_programs_working(user):
    user.run("npm", "install", "standpipe")
    user.run("npm", "rebuild")
    assert not list(user.home.glob("node_modules/standpipe/*.new"))
    assert user.run("node_modules/.bin/standpipe", "--version").startswith("standpipe ")


def test_without_scripts_the_launcher_turns_into_the_program(user):
    user.run("npm", "install", "--ignore-scripts", "standpipe")
    assert is_script(user.home / "node_modules/.bin/standpipe")
    user.uses(user.home / "node_modules/.bin")


def test_npx(user):
    with user.serving("npx", "-y", "standpipe"):
        pass


@pytest.mark.parametrize("scripts", ["--ignore-scripts", "--allow-build=standpipe"])
def test_pnpm(user, scripts):
    user.run("pnpm", "add", scripts, "standpipe")
    with user.serving(user.home / "node_modules/.bin/standpipe") as process:
        assert user.program_of(process) == "standpipe"


def test_on_an_older_node_the_launcher_passes_everything_on(user):
    user.run("npm", "install", "--ignore-scripts", "standpipe")
    before_launch(user, "delete process.execve")
    standpipe = user.home / "node_modules/.bin/standpipe"
    with user.serving(standpipe) as process:
        assert user.program_of(process) != "standpipe"
        # A hang-up would end Node, and only makes standpipe reload.
        process.send_signal(signal.SIGHUP)
        opening = {"protocolVersion": "2025-11-25", "capabilities": {}}
        opening["clientInfo"] = {"name": "test", "version": "1"}
        request = {"jsonrpc": "2.0", "id": 7, "method": "initialize", "params": opening}
        reply = user.run(standpipe, "connect", process.url, stdin=json.dumps(request) + "\n")
        assert "result" in json.loads(reply.splitlines()[0])
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    with user.serving(standpipe) as process:
        process.send_signal(signal.SIGQUIT)
        assert process.wait(60) == -signal.SIGQUIT
    refused = user.attempt(standpipe, "--no-such-flag")
    assert (refused.returncode, "--no-such-flag" in refused.stderr) == (64, True)


def test_a_launcher_without_its_program_says_why(user):
    def complaint():
        done = user.attempt("node_modules/.bin/standpipe", "--version")
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (69, "", 1), done.stderr
        return done.stderr

    user.run("npm", "install", "--omit=optional", "standpipe")
    assert "without --omit=optional" in complaint()

    before_launch(user, "Object.defineProperty(process, 'platform', {value: 'freebsd'})")
    assert "no build for freebsd-" in complaint()

    musl = "process.report.getReport = () => ({header: {}})"
    before_launch(user, f"Object.defineProperty(process, 'platform', {{value: 'linux'}}); {musl}")
    assert "needs glibc" in complaint()


def test_a_program_of_another_version_is_refused(user):
    user.run("npm", "install", "--ignore-scripts", "standpipe")
    [manifest] = user.home.glob("node_modules/standpipe-*/package.json")
    manifest.write_text(json.dumps({"version": "0.0.0"}))
    done = user.attempt("node_modules/.bin/standpipe", "--version")
    assert (done.returncode, "is 0.0.0" in done.stderr) == (69, True)
