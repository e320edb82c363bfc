"""Whole runs, with curl in a real sandbox."""

import json
import sys

import pytest

from loopcron import testing
from loopcron.events import Checked, Notice
from support.api import say, steps, use, verdict
from support.cage import Cage
from support.world import program, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only bubblewrap enforces a list")

OWN_SERVER = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("status", urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/").status)
"""


@pytest.fixture(autouse=True)
def _curl(sandbox):
    program("curl")


def gate(world, *checks, worker="false"):
    """The result of each check, which is a command and its list."""
    tables = ", ".join(f"{{ run = {json.dumps(run)}, network = {json.dumps(hosts)} }}" for run, hosts in checks)
    world.loop(f"goal = 'g'\nverify = false\nchecks = [{tables}]\nexecute.network = {worker}\n")
    world.run(max_rounds=0)
    return world.seen(Checked)


def test_a_worker_is_told_its_hosts_and_what_was_refused(world, api, site):
    hosts = [f"a.test:{site.port}", site.address]
    world.loop(f"goal = 'g'\nverify = false\nchecks = ['grep hello got']\nexecute.network = {hosts}\n")
    line = f"curl -s http://a.test:{site.port}/ > got; curl -s https://b.test:{site.port}/"
    api.worker = steps(use("shell", command=line), say("Done."))
    assert world.run().outcome == "met"
    refusal = f"refused a connection to b.test:{site.port}"
    assert f"reaches only {', '.join(hosts)}" in json.dumps(api.requests[0].body["tools"])
    assert refusal in str(api.requests[-1].results)
    assert refusal in world.cli("history", "loop.toml", "last").stdout


@pytest.mark.parametrize("root", [True, False])
@pytest.mark.parametrize("name", ["bubblewrap", "bubblewrap-copy"])
def test_a_program_that_ignores_the_proxy_reaches_only_a_listed_loopback_port(world, site, other, name, root):
    direct = "curl -s --noproxy '*' http://"
    line = f"{direct}{site.address}; {direct}{other.address}; echo $?; grep -o '[a-z0-9]*:' /proc/net/dev | grep -x lo:"
    run = Cage(world, name, root=root).check({"run": line, "network": [site.address]})
    assert run.outputs == ["hello\n7\nlo:"]
    assert other.requests == []


def test_a_check_has_its_own_hosts_and_the_workers_but_not_another_checks(world, site, other):
    both = f"curl -sf http://{site.address} && curl -sf http://{other.address}"
    first, second = gate(world, (both, [other.address]), (both, False), worker=[site.address])
    assert first.ok
    assert not second.ok
    assert f"refused a connection to {other.address}" in second.output
    assert len(other.requests) == 1


def test_a_refusal_is_not_text_that_a_check_printed(world, site):
    check = f"{{ run = 'curl -so /dev/null http://b.test:{site.port}', network = ['a.test'], contains = 'b.test' }}"
    world.loop(f"goal = 'g'\nverify = false\nchecks = [{check}]\n")
    world.run(max_rounds=0)
    assert [check.ok for check in world.seen(Checked)] == [False]


def test_a_command_reaches_a_server_that_it_starts(world, site):
    world.write("own.py", OWN_SERVER)
    results = gate(world, ("python own.py", ["a.test"]), ("python own.py", [site.address]))
    assert ["status 200" in result.output for result in results] == [True, True]
    assert world.seen(Notice) == []


def test_what_a_command_sends_as_it_exits_arrives(world, site):
    line = f"printf 'GET /last HTTP/1.0\\r\\n\\r\\n' > /dev/tcp/127.0.0.1/{site.port}"
    gate(world, ([program("bash"), "-c", line], [site.address]))
    assert until(lambda: site.requests)[0][0] == "/last"


def test_the_users_proxy_is_used_and_its_password_is_not_shown(world, other):
    world.env["HTTP_PROXY"] = f"http://me:word-of-pass@{other.address}"
    (result,) = gate(world, ("curl -sf http://unknown.test/ && ! env | grep -q word-of-pass", ["unknown.test"]))
    assert result.ok
    assert len(other.requests) == 1


def test_context_commands_and_judges_take_lists_and_the_verdict_is_not_replayed(world, api, site):
    fetch = f"curl -s http://{site.address}"
    hosts = [site.address]
    world.loop(
        f"goal = 'g'\ncontext = [{{ run = '{fetch}', network = {hosts}, verify = true }}]\nverify.network = {hosts}"
    )
    api.judge = steps(use("shell", command=fetch), verdict(True))
    assert [world.run().outcome, world.run().outcome] == ["met", "met"]
    assert "hello" in api.requests[0].prompt
    assert "hello" in str(api.requests[1].results)
    assert len(api.requests) == 4


@pytest.mark.parametrize(
    ("chosen", "keys", "fix"),
    [
        ("landlock", "execute.network = ['a.test']", "Unset LOOPCRON_SANDBOX"),
        ("none", "verify.network = ['a.test']", "Unset LOOPCRON_SANDBOX"),
        ("landlock", "stages = [{ goal = 'a' }, { execute.network = ['a.test'] }]", "Only bubblewrap"),
        ("bubblewrap", "execute = { permissions = 'bypass', network = ['a.test'] }", 'permissions = "auto"'),
        ("bubblewrap", "execute = { command = 'touch ran', network = ['a.test'] }", 'permissions = "auto"'),
        ("bubblewrap", "checks = [{ run = 'touch ran', sandbox = false, network = ['a.test'] }]", "sandbox = true"),
        ("landlock", "setup = [{ run = 'touch ran', network = ['a.test'] }]", "Only bubblewrap"),
        ("bubblewrap", "context = [{ run = 'touch ran', sandbox = false, network = ['a.test'] }]", "sandbox = true"),
    ],
)
def test_a_list_that_cannot_be_enforced_blocks_before_any_spend(world, api, chosen, keys, fix):
    world.env["LOOPCRON_SANDBOX"] = chosen
    world.loop(f"goal = 'g'\n{keys}\n")
    ending = world.run()
    assert ending.outcome == "blocked"
    assert fix in ending.reason
    assert api.requests == []
    assert not (world.project / "ran").exists()


@pytest.mark.parametrize("command", [("add", "daily 8am", "--until", "forever", "--backend", "crontab"), ("doctor",)])
def test_add_and_doctor_say_so_too(world, command):
    world.env["LOOPCRON_SANDBOX"] = "landlock"
    world.chore("true", extra="permissions = 'auto'\nnetwork = ['a.test']")
    done = world.cli(*command, code=None)
    assert done.returncode
    assert "Only bubblewrap can enforce" in " ".join((done.stdout + done.stderr).split())
    assert world.table == b""


def test_setup_has_only_its_list_and_without_one_has_everything(world, site, other):
    both = f"curl -sf http://{site.address} && curl -sf http://{other.address}"
    listed = f"{{ run = '{both}', network = {[site.address]} }}"
    world.loop(f"goal = 'g'\nverify = false\nchecks = ['true']\nsetup = ['{both}', {listed}]\n")
    ending = world.run()
    assert ending.outcome == "blocked"
    assert f"refused a connection to {other.address}" in ending.reason
    assert len(site.requests) == 2
    assert len(other.requests) == 1


def test_a_scripted_loop_keeps_its_lists(world, site, other):
    setup = f"{{ run = 'curl -sf http://{site.address}', network = {[site.address]} }}"
    check = f"! curl -sf http://{other.address}"
    world.loop(f"goal = 'g'\nverify = false\nchecks = ['{check}']\nsetup = [{setup}]\nexecute.network = ['a.test']\n")
    with testing.scripted(world.path, testing.ScriptedAgent()) as loop:
        list(loop.run())
    assert len(site.requests) == 1
    assert other.requests == []
