"""Who pays: chosen once, shown, and never changed by a key that happens to be around."""

import pytest

from agents.clis.rig import lent
from loopcron import config
from loopcron.agents.clis.codex import Codex
from loopcron.errors import Blocked
from loopcron.events import Notice
from loopcron.loop import Role
from loopcron.sandbox.process import ProcessResult
from loopcron.scheduler import variables
from loopcron.state import entries
from support.api import say
from support.world import KEY

FINISH = [lent("write", path="done", content="yes"), say("Wrote it.")]
KEYS = dict.fromkeys(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY"), KEY)


def fire(world):
    return world.fire(world.clock() + 3660)


def test_a_stray_key_never_reaches_a_cli_on_a_subscription(world, server, cli):
    world.env |= KEYS | dict.fromkeys(("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"), "http://127.0.0.1:9")
    cli.loop()
    shown = world.cli("add", "@hourly", "--until", "forever", "--backend", "crontab").stdout
    assert "bills your subscription" in shown and "not hard" in shown and "at most" not in shown
    assert KEY not in entries.variables(world.folder).values()
    variables.change([world.folder], cli.key_name, KEY)  # as for a built-in judge beside it
    server.worker = [*FINISH]
    assert fire(world).outcome == "met" and {request.key for request in server.requests} == {cli.token}

    (world.project / "done").unlink()
    cli.log_out()
    for exit in (fire(world), world.run()):
        assert exit.outcome == "blocked" and "is not logged in" in exit.reason
    with pytest.raises(Blocked, match="is not logged in"):
        world.add("@hourly")
    assert len(server.requests) == 2 and KEY not in cli.seen.read_text()


def test_a_login_that_now_bills_a_key_stops_the_entry(world, server, cli):
    cli.loop()
    world.add("@hourly")
    cli.log_in_with_key()
    exit = fire(world)
    assert exit.outcome == "blocked" and "was added for your subscription" in exit.reason and not server.requests


@pytest.mark.parametrize(
    ("words", "login"),
    [("access token", "subscription"), ("workload identity", "stored-key"), ("Bedrock AWS access keys", "stored-key")],
)
def test_a_login_that_is_billed_by_the_token_is_not_called_a_subscription(words, login):
    assert Codex(Role(agent="codex"), {}, lambda *_: ProcessResult(0, "", f"Logged in using {words}")).login() == login


def test_without_a_login_a_key_is_used_and_then_stays_the_source(world, server, cli):
    cli.log_out()
    cli.loop()
    exit = world.run()
    assert (exit.outcome, exit.usd) == ("blocked", 0) and "is not logged in" in exit.reason
    world.env[cli.key_name] = KEY
    server.worker = [*FINISH, *FINISH]
    assert world.run().outcome == "met" and any(cli.key_name in notice.text for notice in world.seen(Notice))

    (world.project / "done").unlink()
    world.add("@hourly")
    cli.log_in()
    del world.env[cli.key_name]
    assert fire(world).outcome == "met" and {request.key for request in server.requests} == {KEY}


def test_the_loop_file_can_name_the_key(world, server, cli):
    world.env["WORK_KEY"] = KEY
    cli.loop('api_key_env = "WORK_KEY"')
    world.add("@hourly")
    del world.env["WORK_KEY"]
    server.worker = [*FINISH]
    assert fire(world).outcome == "met" and {request.key for request in server.requests} == {KEY}


def test_what_a_login_needs_is_kept_for_firings(world, server, claude, codex):
    claude.log_out()
    moved = codex.home.rename(world.home / "elsewhere")
    logins = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-setup-token-0123", "CODEX_HOME": str(moved)}
    world.env |= logins | {"http_proxy": "http://127.0.0.1:9"}
    world.loop('goal = "It is done"\n[execute]\nagent = "claude"\n[verify]\nagent = "codex"\nconsent = true\n')
    world.add("@hourly")
    for name in (*logins, "http_proxy"):
        del world.env[name]
    server.worker, server.judge = [*FINISH], [codex.verdict(False), codex.verdict(True)]
    assert fire(world).outcome == "met" and world.read("done")
    assert [request.key for request in server.requests[:2]] == [codex.token, "dummy-setup-token-0123"]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_remote_backend_is_refused_with_the_reason(world, name):
    loop = config.load(world.loop(f'goal = "x"\n[execute]\nagent = "{name}"\n'))
    with pytest.raises(Blocked, match="runs only on this machine"):
        variables.to_keep(loop, world.env | KEYS, {}, machine=False)


def test_a_missing_cli_is_blocked(world):
    world.env["PATH"] = str(world.bin)
    world.loop('goal = "x"\n[execute]\nagent = "codex"\n[verify]\nagent = "codex"\n')
    exit = world.run()
    assert exit.outcome == "blocked" and "npm install -g @openai/codex" in exit.reason


def test_init_shows_the_agents_and_writes_the_choice_down(world, claude, codex):
    def chosen(name, *options, **how):
        shown = world.cli("init", name, *options, **how).stdout
        return shown, {(role.agent, role.model) for role in config.load(world.project / name).roles}

    claude.log_out()
    shown, roles = chosen("a.toml")
    assert roles == {("codex", "gpt-6.2-sol"), ("codex", "gpt-6-luna")}
    assert "not logged in: run `claude auth login`" in shown and "logged in; bills your subscription" in shown
    assert {agent for agent, _ in chosen("b.toml", env={"ANTHROPIC_API_KEY": KEY})[1]} == {"anthropic"}
    assert {agent for agent, _ in chosen("c.toml", "--agent", "claude")[1]} == {"claude"}


def test_other_loops_import_none_of_this(world):
    world.chore("touch done")
    for arguments in (("add", "@hourly", "--until", "forever", "--backend", "crontab"), ("run",)):
        imported = world.cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert "loopcron.agents" in imported and "agents.clis" not in imported
