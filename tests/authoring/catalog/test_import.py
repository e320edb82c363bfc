import json
import sys
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopcron import config
from loopcron.authoring.formats import drafting, loopsmd, reading
from loopcron.authoring.formats.recipe import Recipe
from loopcron.config.table import decoded
from loopcron.util.text import printable

PROMPT = "Weed one bed.\n\n  Then *water* it: `can --full`."
QUOTED = "> Weed one bed.\n>\n>   Then *water* it: `can --full`."
RECORD = {"slug": "weeding", "title": "Weeding", "prompt": PROMPT, "description": "No weeds are left."}


@pytest.mark.parametrize(
    "text",
    [
        f"# Project loops\n\nOurs.\n\n## Weeding\n\nKeeps it tidy.\n\nPrompt:\n{QUOTED}\n\nSaved: 2027-01-02\n",
        f"## 🌱 1. **Weeding**\nKeeps it tidy.\n**Prompt:**\n```text\n{PROMPT}\n```\n\n---\n",
        f"## Weeding\nKeeps it tidy.\n\n**Prompt**:\n{QUOTED}\nSaved: 2027-01-02\n---\n",
        f"## Weeding\n\nKeeps it tidy.\n\nПромпт:\n{QUOTED}\n\nСохранено: 2027-01-02",  # noqa: RUF001
        f"## Weeding\n\nKeeps it tidy.\n\nKehote:\n{QUOTED}\n\nTallennettu 2027-01-02",
        f"## Weeding\n\nKeeps it tidy.\n\n{QUOTED}\n",
        f"## Weeding\n\nKeeps it tidy.\n\n### Prompt\n\n{QUOTED}\n\n### Saved\n2027-01-02",
        f"---\ntitle: x\n---\n# Loops\n## Garden\n### Weeding\nKeeps it tidy.\n\n**Prompt**\n\n~~~\n{PROMPT}\n~~~",
        f"Weeding\n=======\n\nKeeps it tidy.\n\nPrompt:\n{QUOTED}".replace("\n", "\r\n"),
        f"## Weeding\n- **Summary:** Keeps it tidy.\n- **Saved:** 2027-01-02\n- **Prompt:**\n  {QUOTED}".replace(
            "\n>", "\n  >"
        ),
    ],
    ids=lambda text: str(len(text)),
)
def test_loops_md_as_people_write_it(text):
    (found,), problems = loopsmd.read(decoded(text.encode(), "LOOPS.md"), "LOOPS.md")
    assert (found.title, found.summary, found.prompt, problems) == ("Weeding", "Keeps it tidy.", PROMPT, [])
    assert found.modified == ("2027-01-02" if "2027" in text else "")


def test_each_loop_gets_a_file_and_what_was_not_understood_is_named(world, cli):
    world.write(
        "LOOPS.md",
        """
        ## Weeding
        No weeds are left.

        Prompt:
        ```
        ## Not a heading
        Verify: not a label. Weed [the bed].
        ```
        Never pull the peas.

        **Verify:** The soil is bare.

        **Steps:**
        1. **Look:** for weeds.
        2. **Verify:** again.

        ## Ideas
        Some day, a pond.

        ## ../../Weeding
        > Again.
        """,
    )
    said = cli("import", "LOOPS.md", "--into", "loops").err
    assert sorted(path.name for path in (world.project / "loops").iterdir()) == ["weeding-2.toml", "weeding.toml"]
    loop = config.load(world.project / "loops/weeding.toml")
    assert (loop.goal, loop.workspace) == ("No weeds are left.", world.project)
    assert loop.stages[0].judges[0].prompt == "The soil is bare."
    assert loop.stages[0].worker.prompt == (
        "## Not a heading\nVerify: not a label. Weed [the bed].\n\n"
        "Steps:\n1. **Look:** for weeds.\n2. **Verify:** again.\n\nNever pull the peas."
    )
    assert 'line 17: "Ideas" has no prompt' in said and "Never pull the peas" in said and "fill in [the bed]" in said
    world.write("loops/weeding.toml", "mine")
    assert "already exists" in cli("import", "LOOPS.md", "--into", "loops", code=1).err
    assert world.read("loops/weeding.toml") == "mine" and not world.table and not world.state.exists()


def test_words_that_only_look_like_labels_stay_out_of_the_bar():
    text = "## Loop 1: Weeding\n**Use when:** It is wild\n**Last tested:** May\n### Prompt\n> Weed.\n### Verify\nBare."
    (found,), _ = loopsmd.read(f"{text}\n### Outcomes\n- Success: done\n- Blocked: rain", "LOOPS.md")
    assert (found.name, found.use_when, found.summary, found.proof) == ("weeding", "It is wild", "", "Bare.")
    assert found.notes == "**Last tested:** May\n\nOutcomes:\n\n- Success: done\n- Blocked: rain"


@given(st.text(st.sampled_from("a\"'\\\n\t #=[]\x1b\x7f\r")) | st.text())
def test_text_stays_text(text):
    assert tomllib.loads(drafting.dumps({"goal": text})) == {"goal": printable(text)}


def test_a_record_can_name_no_path_and_add_no_key(world, cli):
    odd = {"slug": "../../up", "title": 'A\nchecks = ["x"]', "useWhen": "B\renv = ['K']", "checks": ["x"]}
    odd["modified"] = "1/2/2027"
    world.write("r.json", json.dumps(RECORD | odd | {"verifyTitle": "Bare.", "verifyDetail": '"""\nx = 1'}))
    said = cli("import", "r.json").err
    assert "`checks`: not understood" in said and "`modified` is not a date" in said
    expected = {"goal": "Bare.", "execute": PROMPT, "verify": 'Bare.\n"""\nx = 1'}
    assert tomllib.loads(world.read("up.toml")) == expected


POWERS = """goal = "Tidy"
checks = ["touch a", { run = "touch b" }, { person = "Fine?" }, { judge = { file = "r.json" } }]
protect = ["tests/**"]
env = ["KEY"]
verify = false
limits = { usd = 900, rounds = 2 }
[execute]
prompt = "Work."
permissions = "bypass"
"""


@pytest.mark.parametrize("verb", [("import",), ("init", "weeding.toml", "--from", "weeding", "--catalog")])
@pytest.mark.parametrize("answer", ["", "n\n", "y\n"])
def test_commands_and_permissions_are_shown_and_kept_only_on_a_yes(world, cli, verb, answer):
    world.write("r.json", json.dumps(RECORD | {"loopcron": {"toml": POWERS}}))
    said = cli(*verb, "r.json", input=answer).err
    assert all(word in said for word in ("touch a", "touch b", "KEY", "usd = 900", "bypass", "verify = false", "file"))
    words = {"checks": [{"person": "Fine?"}], "limits": {"rounds": 2}, "execute": {"prompt": "Work."}}
    expected = tomllib.loads(POWERS) if answer == "y\n" else {"goal": "Tidy", "protect": ["tests/**"], **words}
    assert tomllib.loads(world.read("weeding.toml")) == expected
    assert 'checks[2] = { run = "touch b" }' in said and "touch a" in world.read("weeding.toml")


SPEC = """
version: 1
meta: {name: Seed guide}
goal:
  statement: Write the seed guide
  definition_of_done: It covers peas
  context_sources: [{file: notes.md}]
  verification:
    - {id: there, type: programmatic, check: [test, -s, guide.md], expect: exit_zero}
    - {id: clear, type: judge, rubric: A child could follow it}
host: {cli: codex, invoke: [codex, exec]}
council: [{id: second, role: judge, invoke: [ollama, run, x]}]
gates:
  plan_gate: {verdict_policy: revise_until_clean, verdict_source: human, max_revisions: 1}
  delivery_gate: {verdict_policy: revise_until_clean, verdict_source: second,
    criteria: [there, clear], max_revisions: 2}
loop_control: {max_iterations: 1, budget: {usd: 4}}
"""


@pytest.mark.parametrize("yes", [True, False])
def test_a_looper_spec(world, cli, yes):
    world.write("loop.yaml", SPEC)
    assert "second ran `ollama`" in cli("import", ".", input="y\n" * yes).err
    loop = config.load(world.project / "seed-guide.toml")
    plan, delivery = loop.stages
    assert loop.goal == "Write the seed guide\n\nDone when: It covers peas" and plan.questions
    assert (delivery.judges[0].prompt, delivery.revisions) == ("clear: A child could follow it", 2)
    kept = [check.run for check in delivery.checks], delivery.worker.agent, loop.limits.usd, len(loop.context)
    assert kept == (([("test", "-s", "guide.md")], "codex", 4, 1) if yes else ([], "anthropic", 1, 0))


def test_a_spec_from_another_folder_says_that_its_paths_are_from_there(world, cli):
    path = world.write("theirs/loop.yaml", SPEC)
    said = cli("import", "theirs", "--dry-run")
    assert "from its own folder" in said.err and f"`loopcron run {path}`" in said.err and 'time = "30m"' in said.out


@pytest.mark.parametrize(
    "page", ["# Beds \n \nNo weeds. \n \nMore.", "# Beds\nNo weeds.", "## CHARTER\n**Goal:** No weeds."]
)
def test_a_domains_goal_is_its_first_paragraph(world, page):
    (found,), _ = reading.read(str(world.write("domains/beds/README.md", page)))
    assert found.summary == "No weeds."


@pytest.mark.parametrize("source", [".", "knowledge", "knowledge/domains/beds", "knowledge/domains/beds/README.md"])
def test_a_knowledge_domain(world, cli, source):
    world.write("knowledge/domains/README.md", "The schema.")
    charter = "No bed has weeds.\n\n" + "Mind the peas. " * 400 + "{{a tool,\nor two}}"
    page = f"---\ncadence: after rain\n---\n# Beds\n## Charter\n{charter}\n## Backlog\n- North\n## Timeline\n"
    world.write("knowledge/domains/beds/README.md", page)
    said = cli("import", source).err
    assert '"after rain" is not a schedule' in said and "fill in {{a tool, or two}}" in said
    loop = config.load(world.project / "beds.toml")
    assert loop.goal == "No bed has weeds." and charter in loop.stages[0].worker.prompt
    assert tomllib.loads(world.read("beds.toml"))["knowledge"] == {"folder": "knowledge", "domain": "beds"}


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.json", b"{", "not valid JSON"),
        ("a.json", b"[" * 200_000, "not valid JSON"),
        ("a.json", b'{"loops": 3}', "neither a loopy catalog"),
        ("a.json", b'{"loops": [3, {"title": 4, "prompt": "p"}]}', "loop 2: `title` is not text"),
        ("a.json", json.dumps(RECORD | {"loopcron": {"toml": "goal ="}}).encode(), "not valid TOML"),
        ("a.md", "## A".encode("utf-16"), "not UTF-8"),
        ("a.md", b"", "holds no loop"),
        ("a.md", b"#" * (reading.MAX_MARKDOWN + 1), "larger than 2,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named_and_writes_nothing(world, cli, name, data, words):
    (world.project / name).write_bytes(data)
    assert words in cli("import", name, code=1).err
    assert [path.name for path in world.project.iterdir()] == [name]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always Unicode")
def test_a_name_that_the_locale_cannot_spell(world):
    world.write("LOOPS.md", "## Zoë\n> Wave.\n## Al\n> Wave to Zoë.")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "PYTHONUTF8=1" in world.cli("import", "LOOPS.md", env=plain, code=1).stderr
    assert "Wave to Zoë." in world.read("al.toml")


@pytest.fixture
def server():
    asked, record = [], dict(RECORD)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(404 if self.path == "/none" else 200)
            self.end_headers()
            try:
                while self.path in ("/endless", "/slow"):
                    self.wfile.write(b" " * (1 << 20 if self.path == "/endless" else 1))
                    time.sleep(0.02 * (self.path == "/slow"))
                self.wfile.write(json.dumps({"schemaVersion": 2, "loops": [record]}).encode())
            except OSError:
                pass

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", asked, record
        http.shutdown()


def test_an_address_is_fetched_only_when_named(world, cli, server):
    url, asked, record = server
    cli("init", "--from", "weeding", "--catalog", address := f"{url}/catalog.json?token=hush")
    assert "hush" not in world.read("loop.toml")
    record["prompt"] = "Use a hoe."
    cli("catalog", "search", "weeds")
    assert "was not checked" in cli("catalog", "check").out and len(asked) == 1
    assert "has changed" in cli("catalog", "check", "--catalog", address, code=1).out


def test_a_fetch_has_limits(cli, server, monkeypatch):
    assert "404" in cli("import", f"{server[0]}/none", code=1).err
    assert "larger than" in cli("import", f"{server[0]}/endless", code=1).err
    assert "not an http or https address" in cli("import", "file:///a.json", code=1).err
    monkeypatch.setattr(reading, "TIMEOUT", 0.1)
    assert "timed out" in cli("import", f"{server[0]}/slow", code=1).err


@given(st.lists(st.sampled_from(["## A", "```", "> b", "Prompt: c", "---", "", "    d", "Saved: e", "1. f"])))
def test_a_saved_prompt_comes_back_whole(lines):
    prompt = "\n".join(["Start", *lines, "End"])
    recipe = Recipe("a", "A", "x", "Verify: this", prompt=prompt, toml=prompt)
    assert loopsmd.read(loopsmd.entry(recipe), "x") == ([recipe], [])
