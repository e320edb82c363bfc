"""Unchanged evidence needs no model, and no change that the judge would have seen survives a replay."""

import os
import random
import subprocess

import pytest

from loopcron.events import Judged
from loopcron.util import tree
from loopcron.util.times import DAY
from support.api import say, steps, use, verdict
from support.world import at, program

pytestmark = pytest.mark.usefixtures("sandbox")
READ = use("read", path="a.txt")
LOOK = steps(READ, verdict(True, "a.txt is right."))


def asked(world, api, **options):
    """Whether a run called the model."""
    before = len(api.requests)
    assert world.run(**options).outcome == "met"
    assert world.seen(Judged)[-1].replayed == (len(api.requests) == before)
    return len(api.requests) > before


def test_a_replay_makes_no_request_and_never_imports_the_sdk(world, api):
    world.loop("goal = 'g'\nchecks = ['test -s a.txt']")
    api.worker, api.judge = [use("write", path="a.txt", content="right"), say("Done.")], LOOK
    looked = world.json("run") and world.json("status")["model_looked"]
    again = world.cli("run", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "verdict: ok (replayed). a.txt is right." in again.stdout and len(api.requests) == 4
    assert "loopcron.engine.rounds" in again.stderr
    assert not any(f" {name}\n" in again.stderr for name in ("anthropic", "genai_prices", "pydantic"))
    status = world.json("status")
    assert (status["verdicts"][-1]["replayed"], status["model_looked"]) == (True, looked)
    assert "(replayed)" in (shown := world.cli("status").stdout) and "a model last looked" in shown
    world.cli("run", "--rejudge")
    assert len(api.requests) == 6


def test_a_test_runners_timing_is_not_evidence_but_its_counts_are(world, api):
    world.loop("goal = 'g'\nchecks = ['echo $(cat count) passed in 0.$(date +%N)s']")
    world.write("count", "12")
    api.judge = LOOK
    assert [asked(world, api), asked(world, api)] == [True, False]
    world.write("count", "11")
    assert asked(world, api)


def test_a_failing_verdict_is_replayed_too(world, api):
    world.loop("goal = 'g'")
    api.judge = steps(READ, verdict(False, "a.txt is missing."))
    assert [world.run(max_rounds=0).outcome for _ in range(3)] == ["yielded"] * 3
    assert len(api.requests) == 2


@pytest.mark.parametrize(
    ("settings", "looks"),
    [
        ("", []),
        ("", [READ + use("now")]),
        ("verify.network = true", [use("shell", command="true")]),
        ("verify.permissions = 'bypass'", [use("shell", command="true")]),
    ],
    ids=["nothing", "the clock", "the network", "an unconfined shell"],
)
def test_what_cannot_be_observed_again_safely_is_always_judged_anew(world, api, settings, looks):
    world.loop(f"goal = 'g'\n{settings}")
    api.judge = steps(*looks, verdict(True))
    assert [asked(world, api), asked(world, api)] == [True, True]


@pytest.mark.parametrize("permissions", ["read", "auto"])
def test_repeated_commands_write_nothing_and_leave_nothing_for_the_next_judge(world, api, permissions):
    world.loop(f"goal = 'g'\nverify.permissions = '{permissions}'")
    world.write("a.txt", "1")
    api.judge = steps(use("shell", command="echo x >> trace; cat trace a.txt"), verdict(True))
    assert [asked(world, api), asked(world, api)] == [True, False]
    world.write("a.txt", "2")
    assert asked(world, api) and api.requests[-1].results == ["x\n2"]
    assert not (world.project / "trace").exists()


def test_a_damaged_record_only_costs_a_call(world, api):
    world.loop("goal = 'g'")
    api.judge = LOOK
    asked(world, api)
    next((world.folder / "evidence").iterdir()).write_text('{"version": 1, "verdict": {"ok": tr')
    assert asked(world, api)


@pytest.mark.parametrize("seed", range(4))
def test_a_replay_never_survives_a_change_that_the_judge_would_have_seen(world, api, seed):
    """The oracle is the judge itself: after each replay it is forced to look, and must be shown what it saw before."""
    rng = random.Random(seed)
    names = ["a.txt", "b.txt", "docs/c.md", "docs/d.md", "unseen/e.dat"]
    looks = [READ, use("glob", pattern="docs/*"), use("grep", pattern="7", glob="*.md"), use("shell", command="cat b*")]
    api.judge = steps(*rng.sample(looks, 3), verdict(True))
    settings = {"goal": "g", "verify.prompt": "bar", "verify.model": "claude-haiku-5-5"}
    world.now = at("2027-01-01T12:00")

    def rewrite_in_disguise():
        path = world.project / rng.choice(names)
        before = path.stat() if path.exists() else None
        world.write(path, str(rng.randrange(10)))
        if before:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def pass_time():
        world.now += rng.choice([60, DAY])

    changes = [
        *[rewrite_in_disguise] * 5,
        lambda: (world.project / rng.choice(names)).unlink(missing_ok=True),
        lambda: world.write(".gitignore", rng.choice(["", "d.md"])),
        lambda: world.write("../check-output", str(rng.randrange(2))),
        lambda: settings.update({rng.choice(["goal", "verify.prompt"]): rng.choice(["one", "two"])}),
        lambda: settings.update({"verify.model": rng.choice(["claude-haiku-5-5", "claude-sonnet-5-6"])}),
        pass_time,
    ]

    def counts(name):
        return (world.project / name).exists() and not (name == "docs/d.md" and world.lines(".gitignore"))

    def shown():
        return (
            {key: api.requests[-1].body[key] for key in ("model", "system", "tools")},
            api.requests[-1].prompt,
            api.requests[-1].results,
            {name: world.read(name) for name in (*names, ".gitignore", "loop.toml") if counts(name)},
        )

    replays, last = 0, None
    for _ in range(30):
        rng.choice(changes)()
        lines = [f"{key} = '{value}'" for key, value in settings.items()]
        world.loop("\n".join([*lines, "checks = [{ run = 'cat ../check-output; true', sandbox = false }]"]))
        if asked(world, api):
            assert shown() != last, "the model was asked about the same evidence and the same files"
        else:
            replays += 1
            assert asked(world, api, rejudge=True) and shown() == last
        last = shown()
    assert 3 <= replays <= 25


def test_long_and_coloured_output_of_a_test_runner_is_replayed(world, api):
    world.script(
        "suite", r"seq -f 'test t%g ... ok' 900 | shuf; printf '\033[32m900 passed\033[m in 0.%ss' $(date +%N)"
    )
    world.loop("goal = 'g'\nchecks = ['./suite']")
    api.judge = steps(use("shell", command="./suite"), verdict(True))
    assert [asked(world, api), asked(world, api)] == [True, False]
    assert api.requests[-1].results[0].endswith("\n900 passed in _")


def test_any_change_to_a_file_that_is_not_ignored_ends_a_replay(world, api, monkeypatch):
    monkeypatch.setattr(tree, "UNSETTLED_NS", 0)  # so that stamps are trusted, as they are for older files
    world.loop("goal = 'g'")
    world.write(".gitignore", "*.log")
    tracked, other, link = world.write("kept.log", "1"), world.project / "pkg/b.py", world.project / "link"
    for words in (["init", "-q"], ["add", "--force", "kept.log"]):
        subprocess.run([program("git"), *words], cwd=world.project, env=world.env, check=True)

    def edit_in_disguise():
        before = other.stat()
        other.write_text("2")
        os.utime(other, ns=(before.st_atime_ns, before.st_mtime_ns))

    changes = {
        "added": lambda: world.write(other, "1"),
        "edited with the same size and time": edit_in_disguise,
        "mode": lambda: other.chmod(0o700),
        "renamed": lambda: other.rename(world.project / "c.py"),
        "deleted": (world.project / "c.py").unlink,
        "linked": lambda: link.symlink_to("here"),
        "linked elsewhere": lambda: (link.unlink(), link.symlink_to("away")),
        "tracked, though a rule ignores it": lambda: tracked.write_text("2"),
    }
    api.judge = LOOK
    asked(world, api)
    for name, change in changes.items():
        change()
        assert [asked(world, api), asked(world, api)] == [True, False], name


def test_times_and_ignored_or_hidden_files_end_no_replay(world, api):
    world.loop("goal = 'g'")
    world.write(".gitignore", "*.log")
    other = world.write("b.txt", "same")
    api.judge = LOOK
    asked(world, api)
    other.unlink()
    for name, text in {"b.txt": "same", "new.log": "1", ".env": "A=1", "__pycache__/a.pyc": "1"}.items():
        world.write(name, text)
    assert not asked(world, api)


def test_loopcrons_own_output_ends_no_replay(world, api):
    world.loop("goal = 'g'")
    api.judge = LOOK
    with open(world.project / "run.out", "a") as log:
        assert world.start("run", stdout=log, stderr=log).wait() == 0
    assert not asked(world, api)


def test_a_pass_stands_once_the_records_of_the_work_are_gone(world, api):
    world.loop("goal = 'g'\nchecks = ['test -s a.txt']")
    api.worker = [use("write", path="a.txt", content="right"), say("Done.")]
    api.judge = steps(use("read", path="@diff") + use("read", path="@calls"), verdict(True))
    asked(world, api)
    for name in ("work.diff", "calls.log"):
        (world.folder / name).unlink(missing_ok=True)
    assert not asked(world, api)
