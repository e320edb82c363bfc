import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from jsonschema import Draft202012Validator

import loopcron
import support
from loopcron import config
from loopcron.agents.tools.toolbox import RECORDS, RESULT_SIZE
from loopcron.errors import LoopcronError
from loopcron.events import ToolUsed
from loopcron.extensions.mcp.tools import LONGEST_NAME, names_for
from loopcron.util.stop import Stop
from support import mcp_quirky
from support.api import say, steps, use, verdict
from support.world import until

SERVER = str(Path(support.__file__).with_name("mcp_server.py"))
QUIRKY = str(Path(support.__file__).with_name("mcp_quirky.py"))
TOKEN = "open-sesame-please"
ADD = ("add", "0 8 * * *", "--until", "forever", "--backend", "crontab")
DONE = use("write", path="done", content="")
LOOK = use("glob", pattern="*.toml")


def shop(world, keys="", top="verify = false", command=None):
    command = json.dumps(command or [sys.executable, SERVER, str(world.root / "log")])
    reach = keys if "url" in keys else f"command = {command}\n{keys}"
    world.loop(f"goal = 'g'\nchecks = ['test -f done']\n{top}\n[mcp.shop]\n{reach}")


def log(world, word):
    return [line.partition(" ")[2] for line in world.lines(world.root / "log") if line.startswith(word)]


def gone(pids):
    def alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return pids and not any(map(alive, pids))


def lent(request):
    return [name for name in request.tools if name.startswith("shop__")]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    argv = [sys.executable, SERVER, str(tmp_path_factory.mktemp("shop") / "log"), "http"]
    with subprocess.Popen(argv, env={"SHOP": TOKEN}, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.kill()


@pytest.fixture
def remote(world, url):
    """The keys for a server that is running already, which saves a test the start."""
    world.env["SHOP"] = TOKEN
    return f"url = '{url}'\nheaders = {{ Authorization = 'Bearer $SHOP' }}\n"


def test_a_worker_calls_a_stdio_server_that_ends_with_the_run(world, api, sandbox):
    world.env |= {"SHOP": TOKEN, "OTHER": "not for it"}
    shop(world, "env = ['SHOP']")
    api.worker = [
        use("shop__order", item="tea", self=2) + use("shop__spawn") + use("shell", command="echo ${SHOP:-none}"),
        sum((use("shop__variable", name=name) for name in ("OTHER", "ANTHROPIC_API_KEY")), say("Looking.")),
        use("shop__variable", name="SHOP", times=20_000) + DONE,
        say("Done."),
    ]
    assert world.run().outcome == "met"
    *results, flood, _ = api.requests[-1].results
    assert results == ["ordered", "spawned", "none", "unset", "unset"] and log(world, "ordered") == ["2 tea"]
    assert "[secret:SHOP]" in flood and "sesame" not in flood and len(flood) < RESULT_SIZE + 100
    assert ToolUsed("worker", "shop__order", '{"item": "tea", "self": 2}') in world.events
    assert "shop__order" in (world.folder / RECORDS["@calls"]).read_text()
    assert len(log(world, "started")) == 1 and gone(log(world, "started") + log(world, "child"))


def test_every_page_of_tools_and_every_kind_of_result_over_http(world, api, remote):
    shop(world, remote)

    def odd_names(request):
        return sum((use(name) for name in lent(request)[-3:]), use("shop__variable", name="SHOP"))

    kinds = use("shop__picture") + use("shop__stock") + use("shop__refuse") + use("shop__price", wrong=1)
    api.worker = [odd_names, kinds + DONE, say("Done.")]
    assert world.run().outcome == "met"
    names, (*plain, picture, stock, refused, wrong, _) = lent(api.requests[0]), api.requests[-1].results
    assert len(set(names)) == 12 and all(re.fullmatch(r"[\w-]{1,48}", name) for name in names)
    assert plain == ["[secret:SHOP]", "dotted", "plain", "long"]
    assert picture == "[image/png, about 3,000 bytes, not shown]\n[link to menu: shop://menu]\n[shop://hours]\n9 to 5"
    assert (stock, refused) == ('{"tea": 7}', "sold out") and "item" in wrong
    failed = [block.get("is_error", False) for block in api.requests[-1].body["messages"][-1]["content"]]
    assert failed == [False, False, True, True, False]


def quirky(world, api, calls, era="old"):
    shop(world, "timeout = '20s'", command=[sys.executable, QUIRKY, era])
    api.worker = [calls + DONE, say("Done.")]
    assert world.run().outcome == "met"
    return api.requests[-1].results[:-1]


@pytest.mark.parametrize("era", ["old", "new"])
def test_a_server_that_knows_only_one_greeting_is_given_that_one(world, api, era):
    assert quirky(world, api, use("shop__echo", text="hello"), era) == ["hello"]


def test_no_answer_is_lost_to_a_stray_print_half_an_emoji_or_a_summary(world, api):
    calls = use("shop__echo", text="a", stray="Working...") + use("shop__echo", text="cut", half=True)
    calls += use("shop__echo", text="Found 2.", data={"ids": [4, 5]})
    calls += use("shop__echo", text='{ "ids": [4] }', data={"ids": [4]})
    assert quirky(world, api, calls) == ["a", "cut?", 'Found 2.\n{"ids": [4, 5]}', '{ "ids": [4] }']


def test_what_the_api_would_refuse_in_a_schema_moves_to_the_description(world, api):
    assert quirky(world, api, use("shop__echo", **{"text": "a", "$filter": "b"})) == ["a"]
    (tool,) = (tool for tool in api.requests[0].body["tools"] if tool["name"] == "shop__echo")
    Draft202012Validator.check_schema(tool["input_schema"])
    assert tool["input_schema"] == {"type": "object", "properties": {"text": {"type": "string"}}}
    rest = json.loads(tool["description"].partition("must also match: ")[2])
    assert [*rest["properties"]] == ["$filter", "point", "days"] and rest["required"] == ["text", "$filter"]
    assert rest["anyOf"] and rest["definitions"]


@pytest.mark.parametrize("status", [404, 400])
def test_a_server_that_forgot_its_session_is_greeted_again_next_round(world, api, status):
    with mcp_quirky.over_http(status) as (url, sessions):

        def after_a_restart(request):
            sessions.clear()
            return use("shop__echo", text="lost") + use("write", path="progress", content="")

        shop(world, f"url = '{url}'")
        api.worker = [after_a_restart, say("It broke."), use("shop__echo", text="back") + DONE, say("Done.")]
        assert world.run().outcome == "met"
    assert f"HTTP {status}" in api.requests[1].results[0] and api.requests[-1].results[0] == "back"


def test_names_stay_unique_however_they_collide():
    pairs = [("a", "b__c"), ("a__b", "c"), ("a", "x.y"), ("a", "x y"), ("a", "x_y"), ("a", "mine"), ("a", "é" * 99)]
    names = names_for(pairs, ["a__mine"])
    assert len({*names, "a__mine"}) == 8 and "a__x_y" in names and max(map(len, names)) <= LONGEST_NAME


def test_a_judge_gets_no_tool_unless_named_and_hears_a_failed_check(world, api, remote):
    shop(world, remote + "execute = ['pr*']", top="")
    api.worker = [use("shop__order", item="tea") + DONE, say("Done.")]
    api.judge = [verdict(False), use("shop__price", item="tea"), verdict(True)]
    assert world.run().outcome == "met"
    assert [request.who for request in api.requests[:2]] == ["judge", "worker"]
    assert lent(api.requests[1]) == ["shop__price"] and not lent(api.requests[-1])
    assert all("There is no tool" in api.of(who)[-1].results[0] for who in ("worker", "judge"))


def test_a_judge_that_called_a_server_is_never_replayed(world, api, remote):
    shop(world, remote + "verify = ['price']", top="")
    world.write("done", "")
    api.judge = steps(LOOK + use("shop__price", item="tea"), verdict(True))
    assert world.run().usd > 0 and world.run().usd > 0
    assert lent(api.requests[0]) == ["shop__price"] and api.requests[-1].results[1] == "tea costs 3"
    api.judge = steps(LOOK, verdict(True))
    world.run()
    world.env["SHOP"] = "so that a connection would be refused"
    assert world.run()[::3] == ("met", 0)


@pytest.mark.parametrize("top", ["verify = false", ""])
def test_a_firing_whose_goal_holds_starts_no_server(world, api, top):
    shop(world, top=top)
    world.write("done", "")
    api.judge = steps(LOOK, verdict(True))
    assert world.run().outcome == world.run().outcome == "met" and not log(world, "started")


@pytest.mark.parametrize("checks", ["checks = ['false']", ""])
@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ("command = ['no-such-server']", "no-such-server: not found"),
        ("command = 'echo bad key $SHOP >&2; exit 2'\nenv = ['SHOP']", "status 2: bad key [secret:SHOP]"),
        ("command = 'cat > /dev/null'\ntimeout = '1s'", "no answer in 1s"),
        ("command = 'cat'\nenv = ['UNSET']", "UNSET is not set"),
    ],
)
def test_a_server_that_does_not_start_blocks_before_any_spend(world, api, checks, keys, why):
    world.env["SHOP"] = TOKEN
    world.loop(f"goal = 'g'\n{checks}\n[mcp.shop]\n{keys}")
    exit = world.run()
    assert exit.outcome == "blocked" and why in exit.reason and not api.requests


def test_so_does_a_wrong_token_a_wrong_tool_or_a_missing_package(world, api, remote, monkeypatch):
    def blocked():
        exit = world.run()
        return exit.outcome == "blocked" and not api.requests and exit.reason

    shop(world, remote + "execute = ['prize']")
    assert '`mcp.shop.execute` names "prize"' in blocked() and 'Did you mean "price"?' in blocked()
    world.env["SHOP"] = "wrong-token"
    assert "HTTP 401" in blocked()
    world.env["SHOP"] = "two\r\nHost: lines"
    assert "SHOP holds characters" in blocked()
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "pip install 'mcp" in blocked()


def test_add_tries_servers_and_keeps_their_variables_for_them_alone(world, api, remote):
    shop(world, remote + "verify = ['order', 'price']", top="")
    refused = world.cli(*ADD, code=6, env={"SHOP": "wrong-token"})
    assert "HTTP 401" in refused.stderr and not world.table
    added = world.cli(*ADD)
    assert "Judges may call order, which" in added.stdout + added.stderr
    del world.env["SHOP"]
    api.worker, api.judge = [use("shop__price", item="tea") + DONE, say("Done.")], [verdict(False), verdict(True)]
    assert (
        world.fire(world.clock() // 86400 * 86400 + (8 if world.clock() % 86400 < 28800 else 32) * 3600 + 5)[0] == "met"
    )
    assert api.of("worker")[-1].results[0] == "tea costs 3"
    kept = [path.name for path in world.state.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    assert kept == ["env.json"]


def test_a_slow_call_is_cancelled_and_a_dead_server_starts_again_next_round(world, api, sandbox):
    shop(world, "timeout = '1h'", top="verify = false\nlimits = { timeout = '3s' }")

    def first(request):
        world.loop(world.read("loop.toml").replace("'3s'", "'5m'"))  # only this round is to time out
        return use("write", path="progress", content="") + use("shop__wait")

    def after_the_timeout(request):
        until(lambda: log(world, "cancelled"))
        return use("shop__crash") + use("shop__price", item="tea")

    api.worker = [
        first,
        after_the_timeout,
        say("It broke."),
        use("shop__price", item="tea") + DONE,
        say("."),
    ]
    assert world.run()[:3:2] == ("met", 3)
    crashed, stopped = api.requests[2].results
    assert "status 3: out of tea" in crashed and "look before you repeat it" in crashed and "has stopped" in stopped
    assert api.requests[-1].results[0] == "tea costs 3" and len(log(world, "started")) == 2


def test_a_stop_does_not_wait_for_a_call(world, api):
    shop(world, "timeout = '1h'")
    api.worker, stop = [use("shop__wait")], Stop()
    threading.Thread(target=lambda: until(lambda: log(world, "waiting")) and stop.cancel("Stopped")).start()
    assert world.run(stop=stop).outcome == "cancelled" and gone(log(world, "started"))


def test_the_whole_tree_ends_when_the_run_is_killed(world, api):
    shop(world)
    api.worker = [use("shop__spawn") + use("shop__wait")]
    with world.start("run") as run:
        until(lambda: log(world, "waiting"), 60)
        run.send_signal(signal.SIGKILL)
    until(lambda: gone(log(world, "started") + log(world, "child")))


def test_a_worker_cannot_change_the_code_that_a_server_runs(world, api, sandbox):
    shutil.copy(SERVER, world.project / "server.py")
    shop(world, command=["python", "server.py", str(world.root / "log")])
    planted = use("write", path="anyio.py", content="raise SystemExit('planted')")
    rewrite = use("write", path="server.py", content="") + use("shell", command="true > server.py")
    api.worker = [planted + rewrite + use("shop__crash"), say("."), use("shop__price", item="tea") + DONE, say(".")]
    assert world.run().outcome == "met" and api.requests[-1].results[0] == "tea costs 3"
    assert world.read("server.py") == Path(SERVER).read_text() and (world.project / "anyio.py").exists()


def test_npx_does_not_start_where_a_worker_can_plant_a_package(world, api):
    world.script(world.bin / "npx", 'echo "$PWD" "$@" >&2; exit 1')
    shop(world, command=["npx", "-y", "files", "./docs"])
    assert f"{world.home} -y files {world.project}/docs" in world.run().reason


def test_the_library_takes_servers(world, api, url, monkeypatch):
    monkeypatch.chdir(world.project)
    servers = {"shop": {"url": "$SHOP_URL", "headers": {"Authorization": "Bearer ${SHOP}"}, "execute": ["price"]}}
    api.worker = [use("shop__price", item="tea") + DONE, say("Done.")]
    loop = loopcron.Loop("g", checks=["test -f done"], verify=False, mcp=servers)
    assert loop.run(environ=world.env | {"SHOP": TOKEN, "SHOP_URL": url}).wait().outcome == "met"
    assert api.requests[-1].results[0] == "tea costs 3"


def test_modal_gets_the_package_and_refuses_a_server_on_this_machine(world):
    from loopcron_backends.modal import app, describing

    shop(world, "url = 'http://localhost:8000/mcp'")
    loop = config.load(world.path)
    assert any(name.startswith("mcp==") for name in app.pip_packages(loop))
    with pytest.raises(LoopcronError, match="shop is on this machine"):
        describing.describe(loop, world.state)


def test_a_loop_that_uses_none_of_this_imports_none_of_it(world, api):
    world.loop("goal = 'g'\nchecks = ['test -f done']")
    api.worker, api.judge = [DONE, say("Done.")], [verdict(True)]
    imported = re.findall(r"\| +(\S+)$", world.cli("run", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr, re.M)
    assert "loopcron.agents.conversation" in imported
    web = "loopcron.agents.providers.anthropic.web"
    assert not {"mcp", "loopcron.extensions.mcp", "loopcron.agents.sources", web} & set(imported)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[mcp]\ncommand = 'x'", "such as .mcp.github."),
        ("[mcp.a]", "not both"),
        ("[mcp.a]\nurl = 'example.com'", "must be an address"),
        ("[mcp.a]\nurl = 'https://a.example'\nenv = ['T']", "Send a token with headers"),
        ("[mcp.a]\ncommand = 'x'\nenv = { T = 'hunter2' }", "list of names(?!.*hunter2)"),
        ("[mcp.a]\nurl = 'https://a.example'\nheaders = { A = \"b\\nc\" }", "plain ASCII"),
        ("[mcp.a]\ncommand = 'x'\nexecute = []", "nobody could use"),
        ("execute = { command = 'w' }\n[mcp.a]\ncommand = 'x'", "your own program"),
        ("verify = { command = 'j' }\n[mcp.a]\ncommand = 'x'\nverify = ['t']", "no judge is a model"),
    ],
)
def test_mistakes_are_named(world, text, problem):
    with pytest.raises(LoopcronError, match=problem):
        config.load(world.loop(f"goal = 'g'\n{text}"))
