"""Secrets are taken out of everything that leaves, and nothing else is."""

import json
import os
import pty
import random
import string

import pytest

from loopcron import config
from loopcron.events import Scrubbed, Text
from loopcron.redact.redactor import Redactor
from support.api import say, steps, use, verdict
from support.world import KEY

TOKEN, IN_FILE = "brk_9f8e7d6c5b4a39281706", "correct-horse-battery"
LONG = "".join(random.Random(1).choices(string.ascii_letters + string.digits * 3, k=600))


def everything_kept(world):
    files = (path for path in world.state.rglob("*") if path.is_file() and "undo" not in path.parts)
    return "".join(path.read_text(errors="replace") for path in files if path.name != "env.json")


def test_secrets_reach_no_prompt_result_event_log_or_history(world, api, sandbox):
    world.env["BROKER_TOKEN"] = TOKEN
    world.write(".env", f"DB_PASSWORD={IN_FILE}\n")
    world.write("notes.txt", f"{IN_FILE} {KEY}")
    check = "echo $BROKER_TOKEN; cat notes.txt; test -f done"
    world.loop(f"goal = 'Use {TOKEN}'\nenv = ['BROKER_TOKEN']\nchecks = ['{check}']")
    look = use("read", path="notes.txt") + use("grep", pattern="horse") + use("shell", command=check)
    api.worker = [look + use("shell", command="touch done $BROKER_TOKEN"), say(f"I used {TOKEN} for it.")]
    api.judge = steps(look + use("read", path="@calls"), verdict(True, f"It has {IN_FILE}."))
    assert world.run().outcome == "met"
    sent = "".join(request.text for request in api.requests)
    for place in (sent, repr(world.events), everything_kept(world)):
        assert not [secret for secret in (TOKEN, IN_FILE, KEY) if secret in place]
    assert {event.name for event in world.seen(Scrubbed)} == {"BROKER_TOKEN", ".env", "ANTHROPIC_API_KEY"}
    assert everything_kept(world).count('"type": "scrubbed"') == 3
    assert "".join(event.text for event in world.seen(Text)) == "I used [secret:BROKER_TOKEN] for it."


def test_a_firings_alert_holds_no_secret(world, capsys):
    world.env["BROKER_TOKEN"] = TOKEN
    world.chore("echo refused $BROKER_TOKEN >&2; exit 3", top="env = ['BROKER_TOKEN']")
    world.add("* * * * *")
    world.fire(world.clock() + 60)
    assert "refused [secret:BROKER_TOKEN]" in capsys.readouterr().out
    assert TOKEN not in everything_kept(world)


def test_no_cut_leaves_much_of_a_secret(world, api, sandbox):
    world.env["LONG_TOKEN"] = LONG
    world.loop("goal = 'x'\nenv = ['LONG_TOKEN']")
    world.write("line", "x " * 1780 + LONG + "\n")
    world.write("wide", LONG + " " * 1800 + "needle")
    commands = [
        "echo $LONG_TOKEN | cut -c 7-90",
        "echo $LONG_TOKEN | fold -w 64",
        "for i in $(seq 900); do echo $LONG_TOKEN; done",
        "echo $LONG_TOKEN | grep --color=always '[0-9]'",
    ]
    look = use("read", path="line") + use("grep", pattern="needle")
    api.judge = steps(sum((use("shell", command=command) for command in commands), look), verdict(True))
    world.run()
    for result in api.requests[-1].results:
        assert "[secret:LONG_TOKEN]" in result
        assert not [at for at in range(len(LONG) - 30) if LONG[at : at + 30] in result]


def test_terminal_escapes_do_not_reach_the_terminal(world):
    escapes = r"printf 'a\033]0;title\007b\033[2Jc\033Pd\302\233e\n'"
    world.chore(f'{escapes}; touch done "$({escapes})"', f"{escapes}; test -f done")
    ours, theirs = pty.openpty()
    with world.start("run", stdout=theirs, stderr=theirs, env={"TERM": "xterm"}), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # Linux's way to say that the other side has closed
            while True:
                shown += terminal.read(9999) or os.read(-1, 1)
    shown += world.cli("undo", "--dry-run").stdout.encode() + world.cli("status").stdout.encode()
    assert b"abcPde" in shown
    assert not [escape for escape in (b"\033]0", b"\033[2J", b"\033P", b"\302\233") if escape in shown]


def redactor(world, files=(), named=(), **environ):
    redact = Redactor()
    redact.learn_variables(environ, named)
    for name, text in dict(files).items():
        redact.learn_file(str(world.write(name, text)), name)
    return redact


@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        (".env", "export API_KEY='hunter2' # mine", "hunter2"),
        (".env", "DATABASE_URL=postgres://app:swordfish@db/app", "swordfish"),
        (".env", "STRIPE=sk_live_4eC39HqLyjWDarjtT1", "sk_live_4eC39HqLyjWDarjtT1"),
        (".env", "# OLD_TOKEN=old-but-valid", "old-but-valid"),
        (".env", "CUSTOMER=Acme Holdings", "CUSTOMER=Acme Holdings"),
        (".env", "DOOR_PIN=4821", "DOOR_PIN=4821"),
        ("secrets/b64", "dGhpcyBpcyBhIHNlY3JldA==", "dGhpcyBpcyBhIHNlY3JldA=="),
        ("secrets/b64", "QUJDREVGRw==", "QUJDREVGRw=="),
        (".env", "PASSWORD=p@ss/word!", "p%40ss%2Fword%21"),
        (".env.example", "KEY=4eC39HqLyjWDarjtT1", "4eC39HqLyjWDarjtT1"),
        ("secrets/a.json", '{"id": 1, "client_secret": "plain-words"}', "plain-words"),
        ("secrets/b.json", json.dumps({"private_key": f"--\n{LONG[:30]}\n--"}), LONG[:30]),
        ("secrets/word", "opensesame\n", "opensesame"),
        ("site.key", f"-----BEGIN KEY-----\n{LONG[:64]}\n{LONG[64:128]}\n-----END KEY-----", LONG[64:128]),
        ("secrets/plan.md", "a\nb\nc\nWe buy the company on Friday.", "We buy the company on Friday."),
    ],
)
def test_what_is_secret_in_a_hidden_file(world, name, text, secret):
    assert redactor(world, {name: text})(f"<{secret}>") == f"<[secret:{name}]>"


def test_ordinary_code_is_left_as_it_is(world):
    env = """
        # Database settings
        POSTGRES_PASSWORD=postgres
        ADMIN_PASSWORD=password
        MAX_TOKENS=100000
        DJANGO_SETTINGS_MODULE=mysite.settings
        API_URL=https://api.example.com
        SECRET_KEY=tester
        NODE_ENV=test
        RAILS_ENV=development
        AUTH_PROVIDER=google
        PASSWORD_HASHER=bcrypt
        """
    files = {
        ".env": env,
        ".env.example": "API_TOKEN=your-token-here\nDEBUG_LEVEL=verbose",
        "secrets/load.py": "import os\n\ndef load():\n    import pathlib\n    return result\n",
    }
    redact = redactor(
        world, files, KEYBOARD="qwerty", TOKENIZERS_MODE="parallel", KEY_FILE="config.json", PWD="/gone/x"
    )
    code = """# Database settings
        import os, mysite.settings, testers
        import pathlib, google.auth, bcrypt
        run("NODE_ENV=test jest && RAILS_ENV=development rake")
        connect("postgres", password=password, limit=100000, url="https://api.example.com")
        layout, mode, file = "qwerty", "parallel", "config.json"  # API_TOKEN=your-token-here, in /gone/x
        return result"""
    assert redact(code) == code


def test_a_named_variable_is_secret_unless_it_says_where_code_is(world):
    environ = {"DJANGO_SETTINGS_MODULE": "mysite.settings", "PYTHONPATH": "src/packages", "ACCOUNT": "acme-holdings"}
    redact = redactor(world, named=environ, **environ)
    assert redact(" ".join(environ.values())) == "mysite.settings src/packages [secret:ACCOUNT]"


def test_values_only_leaves_a_plain_setting(world):
    redact = Redactor(values_only=True)
    redact.learn_file(str(world.write(".env", f"NODE_ENV=development\nTOKEN={TOKEN}")), ".env")
    assert redact(f"NODE_ENV=development TOKEN={TOKEN}") == "NODE_ENV=development TOKEN=[secret:.env]"


def test_scrubbing_twice_changes_nothing_more(world):
    redact = redactor(world, A_TOKEN=TOKEN, B_TOKEN="A_TOKEN", PROXY="http://me:swordfish@proxy")
    once = redact(f"{TOKEN} swordfish")
    assert redact(once) == once == "[secret:A_TOKEN] [secret:PROXY]"


def test_a_key_is_rotated_in_one_command_and_leaves_with_its_entry(world, api, sandbox):
    new = "sk-ant-dummy-rotated-9876543210"
    paths = [world.write(name, "goal = 'It is done'") for name in ("loop.toml", "second.toml")]
    ids = [world.add("* * * * *", path=path).id for path in paths]
    listed = world.cli("env").stdout + world.cli("env", "--json").stdout
    assert listed.count("ANTHROPIC_API_KEY") == 4 and KEY not in listed
    assert new not in world.cli("env", "set", "ANTHROPIC_API_KEY", input=new + "\n").stdout
    api.judge = steps(verdict(True))
    for path in paths:
        world.fire(world.clock() + 60, path)
    assert [request.key for request in api.requests] == [new, new]
    world.cli("env", "unset", "ANTHROPIC_API_KEY", "--entry", ids[0])
    assert sum("ANTHROPIC_API_KEY" in entry["variables"] for entry in world.json("env")) == 1
    world.cli("remove", ids[1])
    kept = b"".join(path.read_bytes() for path in world.state.rglob("*") if path.is_file()) + world.table
    assert new.encode() not in kept and KEY.encode() not in kept


def test_an_address_in_the_loop_file_is_no_catch_until_something_prints_it(world):
    top = "notify.urls = ['tgram://12345:Zx9Qw8Er7Ty6Ui5Op4/1']"
    world.chore("touch done", top=top)
    assert world.run().outcome == "met" and not world.seen(Scrubbed)
    world.chore("true", "cat loop.toml", top=top)
    assert world.run().outcome == "met" and world.seen(Scrubbed)


def test_secrets_that_overlap_leave_no_part_of_either(world):
    redact = redactor(world, A_TOKEN="one-two-three-four", B_TOKEN="three-four-five-six")
    assert redact("<one-two-three-four-five-six>") == "<[secret:A_TOKEN]>"
    assert redact.sources_in("one-two-three-four-five-six") == ["A_TOKEN", "B_TOKEN"]


@pytest.mark.parametrize("others", [0, 300])
def test_a_file_that_is_learned_strictly_is_found_even_within_a_word(world, others):
    redact = redactor(world, **{f"TOKEN_{n}": f"value-{n}" for n in range(others)})
    assert redact.learn_file_strictly(str(world.write("pin.key", "4821\n")), "pin.key") is None
    assert redact("x4821y") == "x[secret:pin.key]y"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("goal = 'The api_key is Zx12345678ab.'", "Zx12345678ab"),
        (f"goal = 'password = {LONG}'", LONG[-40:]),
        ("goal = 'g'\nchecks = ['curl https://db/?key=a1b2c3d4&page=2']", "a1b2c3d4"),
        ("goal = 'g'\nchecks = ['curl -H \"Authorization: token a1b2c3d4\"']", "a1b2c3d4"),
        ("goal = 'g'\nchecks = ['unlock --pin 12345678']", "12345678"),
    ],
    ids=["full stop", "long", "address", "header", "number"],
)
def test_a_named_value_is_found_without_what_surrounded_it(world, text, secret):
    assert "[secret:" in Redactor.for_loop(config.load(world.loop(text)), {})(f"<{secret}>")
