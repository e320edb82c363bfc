import json
import os
import shlex
import tomllib
from xml.etree import ElementTree

import pytest
import yaml

from loopcron import config
from loopcron.cli import commands
from support.browser import Browser
from support.world import KEY

MINE = """
# Title: Weeding
# Use when: The beds are overgrown.
# Keywords: weeds, beds, garden
goal = "No bed has weeds"
checks = ["test -f bare"]
execute = "Pull them by the root."
"""
THEIRS = {"number": "041", "slug": "mow", "title": "Mow", "prompt": "Mow [the lawn] to {{HEIGHT}}. See [x](y), `[z]`."}


def names(cli, *arguments):
    return [found["name"] for found in json.loads(cli("catalog", "search", *arguments, "--json").out)]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("tests fail intermittently", "flaky-tests"),
        ("keep my dependency fresh", "dependencies"),
        ("docs sync", "docs-drift"),
        ("Vulnerability", "security-scan"),
        ("find bugs", "bug-hunt"),
        ("review my code", "code-review"),
    ],
)
def test_search_puts_the_fitting_loop_first(cli, query, best):
    assert names(cli, query)[0] == best


def test_search_covers_saved_loops_and_named_catalogs(world, cli):
    assert "None of the" in cli("catalog", "search", "weeding", "lawn").out
    world.loop(MINE)
    cli("catalog", "save")
    world.write("c.json", json.dumps({"loops": [THEIRS]}))
    assert names(cli, "weeding", "lawn", "--catalog", "c.json") == ["weeding", "mow"]
    assert "weeding            Weeding (LOOPS.md)" in cli("catalog").out
    assert "--fail-under 90" in cli("catalog", "show", "coverage").out


def test_init_asks_for_the_blanks_alone_and_overwrites_nothing(world, cli):
    world.write("reviewed.sh", "mine")
    said = cli("init", "--from", "coverage", "--set", "90=75", input='my "lib"; ls\n')
    assert said.err.strip() == "Which folder holds the code? [src]"
    loop = config.load(world.path)
    assert 'my "lib"; ls' in shlex.split(loop.stages[0].checks[0].run) and 'my "lib"; ls/**' in loop.protect
    assert "75%" in loop.goal and "--fail-under 75" in loop.stages[0].checks[0].run
    assert "already exists" in cli("init", "--from", "fix-tests", code=1).err and config.load(world.path) == loop
    assert "Your own reviewed.sh stayed" in cli("init", "b", "--from", "Code review", "--agent", "codex").err
    assert world.read("reviewed.sh") == "mine"
    assert config.load(world.project / "b.toml").stages[0].judges[0].agent == "codex"
    assert 'Did you mean "coverage"' in cli("init", "c", "--from", "covrage", code=1).err
    assert '"src", "90"' in cli("init", "c", "--from", "coverage", "--set", "x=1", code=1).err
    assert not world.table


def test_init_protects_the_tests_that_the_project_has(world, cli):
    world.write("lib/a.test.js", "")
    world.write("spec/b.js", "")
    cli("init", "--from", "fix-tests", input="npm test\n")
    loop = config.load(world.path)
    assert {"*.test.*", "spec/**"} <= set(loop.protect) and loop.stages[0].checks[0].run == "npm test"
    cli("lint", "--strict")


def test_a_later_change_to_the_source_is_noticed(world, cli):
    world.write("c.json", json.dumps([THEIRS]))
    cli("init", "--from", "mow", "--catalog", "c.json", "--set", "HEIGHT=4 cm", input="the verge\n")
    cli("init", "b", "--from", "bug-hunt")
    assert config.load(world.path).goal == "Mow the verge to 4 cm. See [x](y), `[z]`."
    assert cli("catalog", "check").out.count("is as it was") == 2
    world.write("c.json", json.dumps([THEIRS | {"prompt": "Use a scythe."}]))
    assert "has changed" in cli("catalog", "check", code=1).out
    assert "loop.toml came from mow" in cli("catalog", "search", "x").err
    world.write("c.json", "[]")
    assert "no longer there" in cli("catalog", "check", code=1).out


def test_a_saved_loops_published_source_is_watched_too(world, cli):
    world.write("LOOPS.md", "## Ours\n> Mow.\n\nSource: [Mow](https://example.org/mow/), modified 2026-06-01")
    for day, code in (("2026-06-01", 0), ("2026-06-02", 1)):
        world.write("c.json", json.dumps([THEIRS | {"url": "https://example.org/mow/", "modified": day}]))
        assert "LOOPS.md came from mow" in cli("catalog", "check", "--catalog", "c.json", code=code).out


def test_a_prompt_file_is_saved_by_its_text(world, cli):
    world.write("goal.md", "No bed has weeds")
    world.loop('goal = { file = "goal.md" }')
    cli("catalog", "save", "--title", "Beds")
    cli("import", "LOOPS.md", "--into", world.root / "elsewhere")
    assert config.load(world.root / "elsewhere/beds.toml").goal.startswith("No bed has weeds")


@pytest.mark.parametrize(
    "lines",
    [
        'execute = { file = "a.md" }',
        'execute.file = "a.md"',
        '[execute]\nfile = "a.md"',
        "execute.prompt.file = 'a.md'",
    ],
)
def test_a_saved_prompt_file_stays_the_prompt_of_its_role(world, cli, lines):
    world.write("a.md", "Dig.\nThen rake.")
    world.loop(f'goal = "No bed has weeds"\nlimits.rounds = 7\n{lines}\n[verify]\nprompt = {{ file = "a.md" }}')
    cli("catalog", "save", "--title", "Beds")
    cli("import", "LOOPS.md", "--into", world.root / "elsewhere")
    loop = config.load(world.root / "elsewhere/beds.toml")
    assert ([role.prompt for role in loop.roles], loop.limits.rounds) == (["Dig.\nThen rake."] * 2, 7)


SCRIPT = "#!/bin/sh\ncat <<END\n```\n## Not a loop\n\tbare\nEND\n"


@pytest.mark.parametrize("source", ["LOOPS.md", "public/catalog.json"])
def test_scripts_travel_with_a_loop_and_are_written_only_on_a_yes(world, cli, monkeypatch, source):
    world.script("tools/bare.sh", SCRIPT)
    (world.project / "scan").write_bytes(b"\x7fELF\0")
    world.write("secrets/open.sh", "echo hush")
    world.loop(MINE.replace('"test -f bare"', '"tools/bare.sh", "./scan", "sh secrets/open.sh"'))
    said = cli("catalog", "save")
    assert "with tools/bare.sh" in said.out and "needs scan, secrets/open.sh" in said.err
    assert "text of tools/bare.sh" in cli("catalog", "export", "--site", "public").out
    assert "hush" not in world.read(source) and "Not a loop" in world.read("public/loops/weeding.html")
    (other := world.root / "other/tools").mkdir(parents=True)
    monkeypatch.chdir(other.parent)
    assert SCRIPT in cli("import", world.project / source, "--into", "no").err and not any(other.iterdir())
    cli("import", world.project / source, "--into", "yes", input="y\n")
    assert (other / "bare.sh").read_text() == SCRIPT and os.access(other / "bare.sh", os.X_OK)
    assert "Your own" not in cli("import", world.project / source, "--into", "again", input="y\n").err
    (other / "bare.sh").write_text("mine")
    assert "Your own tools/bare.sh stayed" in cli("import", world.project / source, input="y\n").err
    assert (other / "bare.sh").read_text() == "mine"


def test_a_script_is_saved_without_secrets_and_written_only_within_the_project(world, cli):
    world.write("bare.sh", f"curl -H 'x-api-key: {KEY}'")
    world.loop(MINE.replace("test -f bare", "sh bare.sh"))
    assert "bare.sh holds a secret" in cli("catalog", "save", code=1).err
    (world.project / "out").symlink_to(world.tmp)
    for name, code in (("../a.sh", 1), (".git/hooks/pre-commit", 1), (str(world.tmp / "a.sh"), 1), ("out/a.sh", 0)):
        world.write("c.json", json.dumps([THEIRS | {"loopcron": {"scripts": {name: "true"}}}]))
        assert name in cli("import", "c.json", input="y\n", code=code).err
    assert not any(world.tmp.iterdir()) and not (world.home / "a.sh").exists()


def test_lint_finds_the_blanks_that_import_left(world, cli):
    world.write("c.json", json.dumps([THEIRS]))
    cli("import", "c.json")
    found = json.loads(cli("lint", "mow.toml", "--json").out)["findings"]
    assert [each["message"].split(" looks")[0] for each in found if each["code"] == "placeholder"] == [
        "[the lawn]",
        "{{HEIGHT}}",
    ]


def test_a_header_is_read_however_it_is_spaced(world, cli):
    world.path.write_text("\n#title : Weeding\n\n  #  Use  When:\u00a0Overgrown. \ngoal = 'Bare'", encoding="utf-8")
    cli("catalog", "save")
    saved = json.loads(cli("catalog", "show", "weeding", "--json").out)
    assert (saved["title"], saved["use_when"]) == ("Weeding", "Overgrown.")


def test_save_appends_and_the_loop_comes_back(world, cli):
    world.loop(MINE)
    (saved := world.project / "LOOPS.md").write_bytes(before := b"# Ours\r\n\r\n## Mow\r\n> Mow it.")
    cli("catalog", "save")
    after = saved.read_bytes()
    assert after.startswith(before) and after.count(b"\n") == after.count(b"\r\n")
    assert "already has" in cli("catalog", "save", code=1).err and saved.read_bytes() == after
    assert "Warning" not in cli("import", "LOOPS.md", input="y\n").err
    assert tomllib.loads(world.read("weeding.toml")) == tomllib.loads(MINE)
    saved.write_text("## Mow\n````\nMow it.")
    assert "ends inside a code block" in cli("catalog", "save", code=1).err


@pytest.mark.parametrize("verb", ["save", "export --record r.json --author Us", "export loop.toml --site public"])
@pytest.mark.parametrize(
    "line",
    [
        f'verify = "Use {KEY}"',
        'verify = { file = "bar.md" }',
        "# the gate's code is sesame-opens-it",
        'notify = { urls = ["slack://T1abcdef23/B4ghijkl56/Xy7mnopqr89stuv"] }',
    ],
)
def test_a_secret_is_never_saved_or_exported(world, cli, monkeypatch, verb, line):
    monkeypatch.setenv("GATE_PASSWORD", "sesame-opens-it")
    world.write(".env", "DB_PASSWORD=turnip-turnip-7")
    world.write("bar.md", "Log in with turnip-turnip-7.")
    world.loop(MINE + line)
    said = cli("catalog", *verb.split(), code=1).err
    assert "holds a secret" in said and not any(word in said for word in (KEY, "turnip", "sesame", "Xy7"))
    assert sorted(path.name for path in world.project.iterdir()) == [".env", "bar.md", "loop.toml"]


def test_a_record_is_written_after_a_check_for_overlap(world, cli):
    world.loop(MINE)
    cli("catalog", "save")
    twin = {"slug": "twin", "title": "Twin", "prompt": "Pull weeds by the roots, until no bed has them."}
    world.write("c.json", json.dumps([THEIRS, twin]))
    export = ("catalog", "export", "--record", "r.json", "--author", "Us", "--catalog", "c.json")
    assert "of its words with twin" in cli(*export, code=1).err and not (world.project / "r.json").exists()
    world.write("c.json", json.dumps([THEIRS]))
    cli(*export)
    record = json.loads(world.read("r.json"))
    assert (record["number"], record["slug"], record["related"]) == ("042", "weeding", ["mow"])
    assert record["verifyDetail"] == "`test -f bare` succeeds." and "Pull them by the root." in record["prompt"]
    assert "already exists" in cli(*export, code=1).err
    world.loop('goal = "Something else"')
    assert "`useWhen` has 0 characters" in cli(*export, code=1).err


def test_the_site(world, cli):
    world.loop(MINE.replace("overgrown.", "<img src=x onerror=document.title=1> & wild."))
    cli("catalog", "save")
    export = ("catalog", "export", "--site", "public", "--built-in", "--url", "https://example.org/l")
    cli(*export)
    assert "not an empty folder" in cli(*export, code=1).err
    site, count = world.project / "public", len(names(cli))
    listed = json.loads(world.read("public/catalog.json"))
    feed = ElementTree.parse(site / "feed.xml").findall("{*}entry/{*}link")
    assert {link.get("href") for link in feed} == {loop["url"] for loop in listed["loops"]} and len(feed) == count
    assert "[Weeding](https://example.org/l/loops/weeding.html)" in world.read("public/llms.txt")
    cli("init", "b", "--from", "weeding", "--catalog", "public/catalog.json", input="y\n")
    assert tomllib.loads(world.read("b.toml")) == tomllib.loads(MINE)
    shown = "[...document.querySelectorAll('.cards a')].filter(a => a.checkVisibility()).map(a => a.textContent)"
    with Browser(world.root) as browser:
        colours = set()
        for page, scheme in (("loops/weeding.html", "light"), ("loops/coverage.html", "dark"), ("index.html", "dark")):
            browser.show(site / page, width=380, scheme=scheme)
            colours.add(browser.value("getComputedStyle(document.body).backgroundColor"))
            assert browser.value("[document.images.length, document.documentElement.scrollWidth]") == [0, 380]
            assert not browser.seen("Log.entryAdded")
            assert all(sent["request"]["url"][:5] in "file:data:" for sent in browser.seen("Network.requestWillBeSent"))
        assert len(colours) == 2 and len(browser.value(shown)) == count
        for typed, expected in (("FLAKY tests", ["Flaky tests"]), ("garden", ["Weeding"]), ("zebra", [])):
            browser.value("document.getElementById('search').focus(), document.getElementById('search').select()")
            browser.call("Input.insertText", text=typed)
            assert browser.value(shown) == expected


def test_the_skill_goes_where_agents_look_and_keeps_an_edit(world, cli, monkeypatch):
    cli("skill", "install")
    claude, shared = (world.home / folder / "skills/loopcron/SKILL.md" for folder in (".claude", ".agents"))
    text = claude.read_text()
    assert shared.read_text() == text and yaml.safe_load(text.split("---")[1])["name"] == "loopcron"
    shared.write_text("mine")
    assert "Up to date" in cli("skill", "install", code=1).out and shared.read_text() == "mine"
    cli("skill", "install", "--force")
    cli("skill", "install", "--project", "--agent", "cursor")
    assert shared.read_text() == text == world.read(".agents/skills/loopcron/SKILL.md")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(world.root / "elsewhere"))
    assert "elsewhere/skills/loopcron" in cli("skill", "install", "--agent", "claude").out
    for words in (part.split()[1:] for part in text.split("`")[1::2] if part.startswith("loopcron ")):
        if command := commands.get_command(None, words[0]):
            options = [name for parameter in command.params for name in parameter.opts]
            assert all(word in options for word in words if word.startswith("--"))
