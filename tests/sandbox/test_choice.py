"""Which sandbox is used is found by running it."""

import json
import os
import re
import sys

import pytest

from loopcron.sandbox import selection, visible
from support.api import steps, use, verdict
from support.cage import Cage
from support.world import program

WHERE = 'test "$PWD" = {project} && echo mounted || echo copy; touch junk'


@pytest.fixture
def bwrap(world, sandbox, monkeypatch):
    """Puts a script before the real bubblewrap, and returns the file that counts its starts."""
    real, trusted = program("bwrap"), visible.trusted_program

    def install(first=""):
        path = world.script(world.bin / "bwrap", f'echo >> {world.root}/starts\n{first}\nexec {real} "$@"')
        monkeypatch.setattr(
            visible, "trusted_program", lambda n, *rest: str(path) if n == "bwrap" else trusted(n, *rest)
        )
        return world.root / "starts"

    return install


def refusing(flag, message):
    return f'case " $* " in *" {flag} "*) echo "bwrap: {message}" >&2; exit 1;; esac'


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        (refusing("--overlay-src", "Unknown option --overlay-src"), "mounted"),
        (refusing("--unshare-net", "loopback: Failed RTM_NEWADDR"), "mounted"),
        (refusing("--unshare-user", "setting up uid map: Permission denied"), "copy"),
    ],
)
def test_the_next_kind_is_used_when_one_is_refused(world, bwrap, fault, place):
    Cage(world, "landlock", root=os.getuid() == 0)
    del world.env["LOOPCRON_SANDBOX"]
    bwrap(fault)
    world.chore("touch done", f"{WHERE.format(project=world.project)}; test -f done", "permissions = 'auto'")
    assert world.run().outcome == "met"
    assert {event.output for event in world.events if hasattr(event, "output")} == {f"{place}\n"}
    assert not (world.project / "junk").exists()


def test_a_replayed_verdict_starts_no_sandbox_that_it_does_not_use(world, api, bwrap):
    starts = bwrap()
    world.loop("goal = 'It is done'")
    api.judge = steps(use("glob", pattern="*"), verdict(True))
    for _ in range(3):
        assert world.run().outcome == "met"
    assert starts.read_text() == "\n"
    world.loop("goal = 'It is done'\nchecks = ['true']")
    world.run()
    assert starts.read_text() == "\n\n"


def test_a_sandbox_that_stops_working_runs_nothing_unconfined(world, api, bwrap):
    world.env["LOOPCRON_SANDBOX"] = "bubblewrap"
    world.loop("goal = 'It is done'")
    api.judge = steps(use("shell", command="touch ran"), verdict(True))
    assert world.run().outcome == "met"
    bwrap("echo 'bwrap: No permissions' >&2; exit 1")
    exit = world.run()
    assert (exit.outcome, "bwrap: No permissions" in exit.reason) == ("blocked", True)
    assert world.run().outcome == "met" and "shell" not in api.requests[-1].tools
    assert not (world.project / "ran").exists()


def test_a_bwrap_in_the_workspace_is_never_run(world, monkeypatch):
    planted = world.script("bin/bwrap", "true").parent
    (planted.parent / "away").symlink_to(world.script(world.home / "else/bwrap", "true").parent)
    monkeypatch.setattr(os, "defpath", "")
    assert visible.trusted_program("bwrap", f"{planted}:{planted.parent}/away:bin", world.project) is None
    assert visible.trusted_program("bwrap", str(world.home / "else"), world.project)


def test_add_tries_checks_in_the_sandbox_and_leaves_no_copy(world, kind):
    world.chore("true", "touch junk; echo not yet; false", "permissions = 'auto'")
    shown = world.cli("add", "@daily", "--until", "forever", "--backend", "crontab").stdout
    assert "fails now (exit 1; it ran offline)" in shown and "not yet" in shown
    assert os.listdir(world.project) == ["loop.toml"] and not (world.folder / "sandbox").exists()


def test_each_platform_has_its_own_fix(world):
    assert "apparmor_parser -r" in selection.fix("linux", apparmor=True)
    assert "install bubblewrap" in selection.fix("linux", apparmor=False)
    assert "WSL" in selection.fix("win32", apparmor=False) and "apt" not in selection.fix("darwin", apparmor=False)
    world.chore("true")
    world.env["LOOPCRON_SANDBOX"] = "landlok"
    assert 'Did you mean "landlock"' in world.run().reason


# sandbox-exec cannot run here. This stand-in confines nothing: it insists on the syntax, and keeps the profile.
_SANDBOX_EXEC = """#!{python} -IS
import json, os, re, sys
flag, profile, *rest = sys.argv[1:]
parameters = {{}}
while rest[0] == "-D":
    name, value = rest[1].split("=", 1)
    assert name not in parameters and os.path.realpath(value) == value or not value.startswith({root!r})
    parameters[name], rest = value, rest[2:]
assert flag == "-p" and set(re.findall(r'\\(param "(\\w+)"\\)', profile)) == set(parameters)
with open({root!r} + "/profiles", "a") as file:
    print(json.dumps([profile, parameters]), file=file)
os.execv(rest[0], rest)
"""
_OPERATIONS = r"default|signal|system-socket|mach-lookup|sysctl-read|ipc-posix-sem|process-(exec|fork|info\*)|" + (
    r"network-(outbound|inbound|bind)|file-(read|write)(\*|-data|-metadata|-unlink)"
)
_FILTER = r'\((literal|subpath) ("/[\w/.]*"|\(param "\w+"\))\)|\(target same-sandbox\)|' + (
    r'\((global-name|sysctl-name-prefix|remote ip|local ip) "[\w.*:]+"\)'
)


def allows(profile, parameters, operation, path=None):
    """Reads a profile strictly. The last rule that matches decides."""
    version, *rules = re.split(r"\n(?=\()", profile)
    assert (version, rules[0]) == ("(version 1)", "(deny default)")
    answer = False
    for rule in rules:
        parts = re.fullmatch(rf"\((allow|deny)((?: (?:{_OPERATIONS}))+)(?P<filters>(?:\s+(?:{_FILTER}))*)\)", rule)
        assert parts, rule
        named = any(operation.startswith(word.rstrip("*")) for word in parts[2].split())
        places = re.findall(r'\((literal|subpath) (?:\(param )?"([^"]+)"', parts["filters"])
        places = [(how, parameters.get(name, name)) for how, name in places]
        here = any(str(path) == at or (how == "subpath" and str(path).startswith(at + "/")) for how, at in places)
        if named and (here or not parts["filters"] or (path is None and " ip " in parts["filters"])):
            answer = parts[1] == "allow"
    return answer


@pytest.mark.parametrize("network", [False, True])
def test_the_macos_profile(world, network):
    world.project = project = world.home / 'x") (allow default) ;\\ é=\n'
    world.path, world.env["LOOPCRON_SANDBOX"] = project / "loop.toml", "sandbox-exec"
    world.script(world.bin / "sandbox-exec", _SANDBOX_EXEC.format(python=sys.executable, root=str(world.root)))
    for name in ("app/.env", "app/tests/t.py", ".git/config", "../.ssh/id", "../.pyenv/version"):
        world.write(name, "x")
    execute = f"permissions = 'auto'\nnetwork = {str(network).lower()}"
    world.chore("touch done", "touch junk; test -f done", execute, "protect = ['app/tests/**']")
    assert world.run().outcome == "met" and not (project / "junk").exists()
    *_, worker, check = map(json.loads, (world.root / "profiles").read_text().splitlines())
    for profile in (worker, check):
        assert str(world.root) not in profile[0]
        assert allows(*profile, "network-outbound") == network
        assert not allows(*profile, "network-outbound", world.tmp / "socket")
        for path in (project / "app/.env", world.home / ".ssh/id", world.folder / "state.json"):
            assert not allows(*profile, "file-read-data", path) and not allows(*profile, "file-write-data", path)
        for path in (world.path, project / "app/tests/new", project / ".git/config", world.home / ".pyenv/version"):
            assert allows(*profile, "file-read-data", path) and not allows(*profile, "file-write-data", path)
        assert not allows(*profile, "file-write-unlink", project / "app")
    assert [allows(*profile, "file-write-data", project / "app/new") for profile in (worker, check)] == [True, False]
