"""Every reader, on seeded random input: it gives a loop or a clear refusal, and how a file was saved does not count."""

import copy
import errno
import json

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from loopcron import config
from loopcron.authoring import lint, show
from loopcron.authoring.catalog import adapting
from loopcron.authoring.discover import candidates, requests
from loopcron.authoring.formats import drafting, loopsmd, loopy, reading
from loopcron.authoring.formats.recipe import Recipe, Script
from loopcron.errors import LoopcronError

quick = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
thorough = settings(max_examples=150)

ODD = ["", " ", "x", "Zo\u00eb", "a\nb", "\0", "\ud800", "../x", "~", "5m", "[a]", "{{A}}", "true", "judge", "x" * 300]
VALUES = st.recursive(
    st.sampled_from([*ODD, None, True, False, 0, -1, 3, 0.5, 1e30, 10**400, float("nan")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["file", "run", "id", "x"]), inner),
    max_leaves=3,
)
LOOP = {
    "goal": "No bed has weeds",
    "protect": ["tests/**"],
    "context": ["notes.md", {"run": ["ls"], "timeout": "5s"}],
    "execute": {"prompt": "Dig.", "web": {"allow": ["example.com"]}, "price": {"input": 1, "output": 2}},
    "stages": [
        {"name": "a", "goal": "Plan", "checks": ["test -s a", {"judge": "Fine"}, {"person": "Go?"}], "revisions": 1},
        {"verify": [{"name": "b", "model": "m"}, {"command": ["./c"]}], "agree": "majority", "reviewers": ["Look"]},
    ],
    "limits": {"usd": 2, "rounds": 4, "timeout": "5m", "tokens": 1000},
    "notify": {"urls": ["ntfy://a"], "deliver": "a.md"},
    "mcp": {"a": {"command": ["a"], "env": ["A"], "execute": ["b"]}},
    "knowledge": {"folder": "knowledge", "domain": "beds"},
    "workspace": ".",
    "readable": ["docs"],
}
GATE = {"members": ["b"], "verdict_policy": "revise_until_clean", "verdict_source": "b", "criteria": ["a", "c"]}
SPEC = {
    "version": 1,
    "meta": {"name": "Beds", "description": "Tidy"},
    "goal": {
        "statement": "Zo\u00eb's bed\nis bare",
        "context_sources": [{"file": "a.md"}, {"cmd": ["ls"]}],
        "verification": [
            {"id": "a", "type": "programmatic", "check": ["ls"], "expect": "exit_zero"},
            {"id": "c", "type": "judge", "rubric": "No row is wild"},
        ],
    },
    "host": {"cli": "codex", "invoke": ["codex", "exec"], "timeout_sec": 60},
    "council": [{"id": "b", "role": "judge", "invoke": ["claude", "-p"]}],
    "gates": {"plan_gate": GATE | {"max_revisions": 1}, "delivery_gate": GATE | {"max_revisions": 2}},
    "loop_control": {"max_iterations": 2, "budget": {"usd": 4, "tokens": 9, "wall_clock_min": 5}},
    "privacy": {"egress": [{"to": "b", "redact": ["*.pem"]}]},
    "observability": {"run_log": "log.md"},
    "workspace": {"dir": "out"},
}
RECIPE = Recipe("beds", "B\u00e9ds", "x", "Bare.", "Bare.", "Wild.", "Dig\nand rake.", "Look.", ("A", "B"))
CATALOG = loopy.catalog([RECIPE._replace(toml='goal = "Bare"', scripts=(Script("a.sh", "true\n"),))], name="", base="")
DOMAIN = "---\ntitle: B\u00e9ds\ncadence: daily 8am\n---\n# Beds\n## Charter\nNo weeds.\n\nDig.\n## Backlog\n- North\n"
LINES = [
    *loopsmd.entry(RECIPE).split("\n"),
    *DOMAIN.split("\n"),
    "```",
    "Loop file:",
    "Loop script: a",
    "goal = 1",
    "=",
]


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, item in inner for place in [(*path, key), *places(item, (*path, key))]]


@st.composite
def damaged(draw, sound):
    """With one value replaced."""
    holder = values = copy.deepcopy(sound)
    *path, last = draw(st.sampled_from(places(sound)))
    for key in path:
        holder = holder[key]
    holder[last] = draw(VALUES if draw(st.integers(0, 3)) else st.just("x"))  # a plain word fits many places
    return values


def unless_refused(read, *names):
    """What `read` returns, or None if it refuses. A refusal must name one of `names`."""
    try:
        return read()
    except (LoopcronError, OSError) as problem:
        assert isinstance(problem, LoopcronError) or problem.errno == errno.ENAMETOOLONG
        message = str(problem)
        assert any(name in message for name in names) or "x" * 300 in message, message
        return None


def look_at(loop, text=None):
    lint.findings(loop, text, "@hourly")
    assert show.markdown(show.outline(loop, "@hourly")) and show.brief(loop)


def loaded(path):
    loop = unless_refused(lambda: config.load(path), path.name)
    if loop:
        look_at(loop)
    return loop


def adapted(recipe, path, answer):
    draft = unless_refused(lambda: adapting.draft(recipe, path, lambda *_: answer), recipe.name)
    if not draft:
        return None
    path.write_text(draft.text, encoding="utf-8")
    assert drafting.values_of(draft.text, recipe.name)
    loop = loaded(path)
    assert loop or recipe.toml or recipe.knowledge, "a recipe that is only prose always makes a loop"
    return loop


def imported(path):
    """The loops that `import` makes of a file, with a yes and with a no."""
    found = unless_refused(lambda: reading.read(str(path)), path.name)
    recipes, problems = found or ([], [])
    assert all(path.name in problem for problem in problems)
    made = next(folder for folder in path.parents if "knowledge" not in folder.parts) / "made.toml"
    return [loop for recipe in recipes for answer in (True, False) if (loop := adapted(recipe, made, answer))]


def as_record(text):
    return json.dumps({"slug": "beds", "prompt": "b", "loopcron": {"toml": text}})


def share(results):
    """Of the inputs, those that were accepted."""
    return sum(map(bool, results)) / len(results)


def test_any_loop_file_loads_and_imports_or_is_refused(world):
    loop = loaded(world.write("loop.toml", drafting.dumps(LOOP)))
    assert (loop.goal, loop.limits.rounds, len(loop.stages)) == ("No bed has weeds", 4, 2)
    granted, withheld = imported(world.write("r.json", as_record(drafting.dumps(LOOP))))
    assert granted.stages == loop.stages
    assert (withheld.goal, withheld.servers, withheld.stages[0].checks) == (loop.goal, (), ())
    loads, imports = [], []

    @thorough
    @given(damaged(LOOP))
    @example(LOOP | {"limits": {"rounds": 10**400}})
    def fuzz(values):
        try:
            text = drafting.dumps(values)
        except ValueError:  # TOML has no null
            return
        loads.append(loaded(world.write("loop.toml", text)))
        imports.append(imported(world.write("r.json", as_record(text))))
        assert imports[-1] or not loads[-1], "what loads can be imported"

    fuzz()
    assert 0.05 < share(loads) < 0.8
    assert share(imports) > 0.5


@pytest.mark.parametrize("name", ["loop.yaml", "loop.resolved.json"])
def test_any_spec_loads_and_imports_or_is_refused(world, name):
    path = world.write(name, json.dumps(SPEC))
    assert [loop.goal for loop in (loaded(path), *imported(path))] == [SPEC["goal"]["statement"]] * 3
    loads, imports = [], []

    @thorough
    @given(damaged(SPEC))
    @example(SPEC | {"workspace": {"dir": "\ud800"}})
    def fuzz(values):
        world.write(name, json.dumps(values))
        loads.append(loaded(path))
        if loads[-1]:
            imports.append(imported(path))

    fuzz()
    assert 0.05 < share(loads) < 0.8
    assert share(imports) > 0.5


def test_any_catalog_imports_or_is_refused(world):
    assert [loop.goal for loop in imported(world.write("catalog.json", json.dumps(CATALOG)))] == ["Bare"] * 2
    imports = []

    @thorough
    @given(damaged(CATALOG))
    def fuzz(values):
        imports.append(imported(world.write("catalog.json", json.dumps(values))))

    fuzz()
    assert 0.5 < share(imports) < 1


@pytest.mark.parametrize(
    ("name", "sound", "goal"),
    [("LOOPS.md", loopsmd.entry(RECIPE), "Bare."), ("knowledge/domains/beds/README.md", DOMAIN, "No weeds.")],
    ids=["LOOPS.md", "domain"],
)
def test_any_markdown_is_read(world, name, sound, goal):
    assert [loop.goal for loop in imported(world.write(name, sound))] == [goal] * 2
    whole = sound.split("\n")
    imports = []

    @quick
    @given(st.lists(st.sampled_from(LINES), min_size=4, max_size=20), st.integers(0, len(whole)))
    def fuzz(lines, at):
        """The lines alone, and within a sound file."""
        for text in ("\n".join(lines), "\n".join([*whole[:at], *lines, *whole[at:]])):
            path = world.write(name, text)
            reading.read(str(path))  # Markdown is never refused as a whole
            imports.append(imported(path))

    fuzz()
    assert share(imports) > 0.2


@quick
@given(damaged([{"type": "user", "timestamp": "2027", "message": {"content": [{"text": "Weed the beds"}]}}]))
def test_a_damaged_line_of_a_transcript_costs_no_other(world, records):
    sound = {"type": "event_msg", "payload": {"type": "user_message", "message": "Mow the lawn"}}
    signs = requests([world.write("a.jsonl", "\n".join(map(json.dumps, [*records, sound])))])
    assert signs[-1].text == "Mow the lawn" and candidates(signs) == []


WORDS = st.text("aZ\u00e9\u65e5 \"'\\#>*`:[", min_size=1, max_size=12).map(lambda text: " ".join(f"Z{text}z".split()))
PROSE = st.lists(WORDS, min_size=1, max_size=3).map("\n".join)


@quick
@given(WORDS, PROSE, PROSE, PROSE)
def test_a_loop_comes_back_whole_from_loops_md_and_from_a_catalog(use_when, prompt, proof, script):
    own = {"use_when": use_when, "prompt": prompt, "toml": "goal = 'g'", "scripts": (Script("a/b.sh", f"{script}\n"),)}
    recipe = Recipe("beds", "Beds", "x", "Bare.", proof=proof, **own)
    assert loopsmd.read(loopsmd.entry(recipe), "x") == ([recipe], [])
    (back,), problems = loopy.read(json.loads(json.dumps(loopy.catalog([recipe], name="", base=""))), "x")
    assert back._asdict().items() >= own.items() and proof in back.proof and not problems


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("loop.toml", drafting.dumps(LOOP | {"goal": "Zo\u00eb's bed\nis bare"})),
        ("loop.py", 'from loopcron import Loop\nloop = Loop("""Zo\u00eb\'s bed\nis bare""")\n'),
        ("loop.yaml", yaml.safe_dump(SPEC, allow_unicode=True)),
        ("loop.resolved.json", json.dumps(SPEC, indent=1, ensure_ascii=False)),
        ("catalog.json", json.dumps(CATALOG, indent=1, ensure_ascii=False)),
        ("LOOPS.md", loopsmd.entry(RECIPE)),
        ("knowledge/domains/beds/README.md", DOMAIN),
    ],
    ids=lambda value: value[:16],
)
def test_line_ends_and_a_byte_order_mark_change_nothing(world, name, text):
    path = world.write(name, text)

    def read():
        return config.load(path) if path.suffix in (".toml", ".py") else reading.read(str(path)).recipes[0]

    plain = read()
    for mark, end in (("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r")):
        path.write_bytes(f"{mark}{text}\n\n".replace("\n", end).encode())
        assert read() == plain
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(LoopcronError, match="Save it as UTF-8"):
        read()
