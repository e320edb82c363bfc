"""Loop files: what they mean, and how mistakes in them are reported."""

import pytest

from loopcron import config
from loopcron.config import starter
from loopcron.errors import LoopcronError
from loopcron.loop import Check, Limits, Price

WHOLE = """\
goal = '''Today's brief on Zo\u00eb's watchlist
is in briefs/'''
checks = ["test -s briefs/$LOOPCRON_DATE.md", ["pytest", "-q"], { run = "curl x", network = true, timeout = "30s" }]
protect = ["tests/**"]
env = ["BROKER_TOKEN"]
workspace = "."

[execute]
prompt = { file = "how.md" }
model = "claude-opus-5-6"
permissions = "auto"
network = true
base_url = "http://localhost:11434"
price = { input = 0, output = 0.5 }

[verify]
command = ["./judge"]

[limits]
rounds = 5
usd = 2
timeout = "1h 30m"
steps = 20

[notify]
urls = []
"""


def test_only_the_goal_is_required(world):
    loop = config.load(world.loop('goal = "g"'))
    worker, judge = loop.roles
    assert (worker.model, worker.permissions, worker.network) == ("claude-sonnet-5-6", "auto", False)
    assert (judge.model, judge.permissions) == ("claude-haiku-5-5", "read")
    assert (loop.limits, loop.workspace) == (Limits(3, 1, 300, 200, 5), world.project)


def test_every_key(world):
    world.write("how.md", "Be brief.\n")
    loop = config.load(world.loop(WHOLE))
    stage = loop.stages[0]
    assert stage.checks[1:] == (Check(("pytest", "-q")), Check("curl x", network=True, timeout=30))
    assert (stage.worker.prompt, stage.worker.price, stage.judges[0].command) == (
        "Be brief.",
        Price(0, 0.5),
        ("./judge",),
    )
    assert (loop.limits, loop.env, loop.protect) == (Limits(5, 2, 5400, 20, 10), ("BROKER_TOKEN",), ("tests/**",))


def test_a_file_saved_on_windows_means_the_same(world):
    files = {world.write("how.md", "Be\nbrief.\n"), world.loop(WHOLE)}
    clean = config.load(world.path)
    for file in files:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert config.load(world.path) == clean


def test_short_forms(world):
    world.write("goal.md", "From a file.")
    loop = config.load(world.loop("goal = { file = 'goal.md' }\nexecute = 'How.'\nverify = { file = 'goal.md' }"))
    assert [loop.goal, *(role.prompt for role in loop.roles)] == ["From a file.", "How.", "From a file."]


def test_paths_are_relative_to_the_file_wherever_the_workspace_is(world):
    world.script("agent.sh", "touch done")
    world.write("repo/keep", "")
    world.loop("""
        goal = "g"
        workspace = "repo"
        protect = ["repo/tests/**"]
        checks = ["test -f done"]
        verify = false
        execute.command = ["./agent.sh"]
    """)
    assert "/tests/**" in config.load(world.path).protect
    world.cli("run", world.path, cwd=world.root)
    assert (world.project / "repo/done").exists()


@pytest.mark.parametrize(
    "goal", ['say "hi"', "back\\slash\nand a line", "'''\"\"\"\n[limits]\nusd = 999", "\u65e5 \x1b"]
)
def test_a_goal_given_on_the_command_line_stays_text(world, goal):
    loop = config.parse(starter.from_options(goal, [goal], network=False), world.path)
    assert (loop.goal, loop.stages[0].checks[0].run, loop.limits) == (goal, goal, Limits())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "`goal` is missing"),
        ("goal = ' '", "`goal` must be some text"),
        ("goal = 5", "`goal` must be some text"),
        ("goal = g", "not valid TOML: Invalid value (at line 1, column 8)"),
        ("goal = \u201cg\u201d", "curly quotes"),
        ('goal = "C:\\Users\\me"', "backslash"),
        ("Goal = 'g'", 'Did you mean "goal"?'),
        ("goal = { file = 'gone.md' }", "gone.md, which does not exist"),
        ("goal = 'g'\ncheks = []", '`cheks` is not a known key. Did you mean "checks"?'),
        ("goal = 'g'\nrounds = 2", "Put it under [limits]"),
        ("goal = 'g'\n[limits]\nchecks = []", "Move it to the top"),
        ("goal = 'g'\n[limits]\nround = 2", '`limits.round` is not a known key. Did you mean "rounds"?'),
        ("goal = 'g'\nlimits = 3", "`limits` must be a table"),
        ("goal = 'g'\nlimits.rounds = true", "`limits.rounds` must be a whole number"),
        ("goal = 'g'\nlimits.rounds = 0", "1 or more"),
        ("goal = 'g'\nlimits.usd = '$1'", "`limits.usd` must be a number of dollars"),
        ("goal = 'g'\nlimits.usd = nan", "`limits.usd` must be"),
        ("goal = 'g'\nlimits.usd_per_day = inf", "`limits.usd_per_day` must be"),
        ("goal = 'g'\nlimits.timeout = 300", 'such as "90s"'),
        ("goal = 'g'\nlimits.timeout = '5 moons'", '"5 moons" is not a duration'),
        ("goal = 'g'\nchecks = 'pytest'", "`checks` must be a list"),
        ("goal = 'g'\nchecks = ['ok', []]", "`checks[2].run` must be"),
        ("goal = 'g'\nchecks = [{ network = true }]", "`checks[1].run` is missing"),
        ("goal = 'g'\nverify = false", "nothing could decide"),
        ("goal = 'g'\nexecute.network = 'false'", "true or false"),
        ("goal = 'g'\nexecute.permissions = 'bypas'", 'Did you mean "bypass"?'),
        ("goal = 'g'\nexecute = { command = 'x', model = 'm' }", "does not go with `command`"),
        ("goal = 'g'\nexecute.base_url = 'localhost:11434'", "an address"),
        ("goal = 'g'\nexecute.price = { input = 1 }", "`execute.price.output` is missing"),
        ("goal = 'g'\nenv = ['TOKEN=hunter2']", "names of variables"),
        ("goal = 'g'\nworkspace = '~'", "far more than one chore"),
        ("goal = 'g'\nworkspace = '/'", "far more than one chore"),
        ("goal = 'g'\nworkspace = 'gone'", "not a folder"),
        ("goal = 'g'\nprotect = ['../x']", "outside the workspace"),
        (b"goal = 'caf\xe9'", "Save it as UTF-8"),
        ("goal = 'g'".encode("utf-16"), "Save it as UTF-8"),
        pytest.param("#" * 1_000_001, "larger than 1,000,000 bytes", id="huge"),
    ],
)
def test_a_mistake_gets_one_message_with_its_place_and_nothing_is_written(world, text, cause):
    world.path.write_bytes(text if isinstance(text, bytes) else text.encode())
    result = world.cli("run", code=1)
    assert cause in result.stderr and str(world.path) in result.stderr and "hunter2" not in result.stderr
    assert (result.stderr.count("\n"), result.stdout, world.state.exists()) == (1, "", False)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("loop.toml", "goal = 'g'\nchecks = ['x']\nverify = 'false'", "true or false, without quotes"),
        ("loop.toml", "goal = 'g'\nverify = False", "in lower case"),
        ("loop.toml", 'goal = "g"\nprotect = ["src\\tests"]', "Use / in paths"),
        ("loop.toml", "goal = 'g'\nlimits.usd = 0,50\n", "with a point"),
        ("loop.toml", "goal = 'g'\nlimits.usd = " + "9" * 5000, "not valid TOML"),
        ("loop.toml", 'goal = "two\nlines"', "several lines"),
        ("loop.toml", "goal = 'g'\nschedule = 'daily'", "`loopcron add`"),
        ("loop.toml", "```toml\ngoal = 'g'\n```", "Remove the ``` lines"),
        ("loop.toml", b"\xef\xbb\xbf\n\ngoal = 'caf\xe9'", "not UTF-8 text, at line 3"),
        ("loop.py", "loop = 1".encode("utf-16-le"), "UTF-16"),
        ("loop.yaml", "version:\u00a01\ngoal: g", "no-break"),
        ("loop.json", '{\n"version": 1,\n}', "last comma"),
        ("loop.json", "\n", "is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_slip_in_typing_or_saving_is_named(world, name, text, cause):
    (path := world.project / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(LoopcronError) as refusal:
        config.load(path)
    assert cause in str(refusal.value)
