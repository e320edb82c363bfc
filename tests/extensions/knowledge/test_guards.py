"""The base beside the rest of loopcron: the bar, stalls, approvals, undo, other loops and crashes."""

import os
import subprocess

import pytest

from loopcron.errors import LoopcronError
from loopcron.events import Notice
from loopcron.extensions.knowledge import base as storage
from support.api import refuse, say, steps, use
from support.cage import KINDS, Cage
from support.world import program, until

MEMORY = 'knowledge = "knowledge"'
CHARTER, SIGNAL = "knowledge/domains/project/README.md", "knowledge/signals/slow-export.md"
AGAIN = "echo 'SIGNAL: Export times out on large reports'"


def entries(world, name="LOG.md"):
    return [line for line in world.lines(name) if line.startswith("- ")]


def other_loop(world, name, worker, folder="../project/knowledge"):
    text = f"goal = 'Done'\nchecks = ['test -f done']\nverify = false\nknowledge = '{folder}'\n"
    return world.write(f"../{name}/loop.toml", f'{text}execute.command = """{worker}"""')


@pytest.mark.parametrize("kind", KINDS)
def test_a_sandboxed_worker_writes_to_the_base_only_by_remembering(world, api, base, kind):
    Cage(world, kind, root=os.getuid() == 0)
    world.loop(f"goal = 'Done'\nchecks = ['test -f done']\nverify = false\n{MEMORY}")
    names = (CHARTER, SIGNAL, "LOG.md", "knowledge/notes/new.md")
    before = [world.lines(name) for name in names]
    calls = use("shell", command=f"for f in {' '.join(names)}; do echo x | tee $f; done; mv knowledge k; touch done")
    for name in names:
        calls += use("write", path=name, content="x")
    remember = use("remember", kind="signal", title="Kept") + use("shell", command="cat knowledge/signals/kept.md")
    api.worker = steps(calls, remember, say("Done."))
    assert world.run().outcome == "met" and "Timelines" not in str(world.seen(Notice))
    assert "frequency: 1" in api.requests[-1].results[-1] and (base / "signals/kept.md").exists()
    assert all("is protected" in result for result in api.requests[-1].results[1:-2])
    assert [[line for line in world.lines(name) if "| met:" not in line] for name in names] == before


@pytest.mark.parametrize("exists", [True, False])
def test_an_unconfined_worker_that_writes_its_charter_is_held(world, base, exists):
    if not exists:
        (world.project / CHARTER).unlink()
    world.chore(f"echo 'Anything goes' > {CHARTER}; touch done", top=MEMORY)
    for _ in range(2):
        exit = world.run()
        assert exit.outcome == "waiting" and CHARTER in exit.reason


def test_a_new_charter_starts_a_new_attempt_and_a_new_backlog_does_not(world, base):
    world.chore("true", top=MEMORY, extra="[limits]\nrounds = 1")
    rounds = [world.run().rounds]
    for old, new in (("refunds", "invoices"), ("domain created", "more"), ("kindly", "fast")):
        world.write(CHARTER, world.read(CHARTER).replace(old, new))
        rounds.append(world.run().rounds)
    assert rounds == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "damage", [f"sed -i /first.report/d {SIGNAL}; sed -i /billing/d LOG.md", "rm -r LOG.md knowledge/signals"]
)
def test_what_an_unconfined_worker_takes_from_a_timeline_is_put_back(world, base, damage):
    signal, log = world.read(SIGNAL), entries(world)
    world.chore(f"{damage}; touch done", top=MEMORY)
    assert world.run().outcome == "met" and "Timelines only grow" in world.seen(Notice)[0].text
    assert world.read(SIGNAL) == signal and entries(world)[1:] == log


def test_writing_signals_is_no_progress_and_trips_no_protection(world, base):
    worker = f"echo SIGNAL: Fault $LOOPCRON_ROUND; {AGAIN}"
    world.chore(worker, top=MEMORY + "\nprotect = ['*.md']", extra="[limits]\nrounds = 9")
    assert world.run()[:3:2] == ("stalled", 2) and len(list(base.glob("signals/fault-*"))) == 2


def test_another_loops_entries_void_no_approval(world, base):
    world.loop(f"goal = 'Done'\nchecks = [{{ person = 'Well?' }}]\nverify = false\n{MEMORY}\nexecute.command = 'true'")
    assert world.run().outcome == "waiting"
    assert world.run(other_loop(world, "other", f"{AGAIN}; touch done")).outcome == "met"
    world.cli("approve", "--yes")
    assert world.run().outcome == "met" and len(entries(world)) == 2


def test_undo_keeps_what_another_loop_wrote_during_the_round(world, base):
    other = other_loop(world, "other", f"{AGAIN}; echo SIGNAL: New; touch done")
    world.chore(f"python -m loopcron run {other}; touch done", top=MEMORY)
    assert world.run().outcome == "met"
    world.cli("undo", "--yes")
    assert not (world.project / "done").exists() and (base / "signals/new.md").exists()
    assert "frequency: 3" in world.read(SIGNAL) and len(entries(world)) == 3


def test_loops_with_different_workspaces_and_homes_write_at_once(world, base):
    names, wait = "abcd", "touch ready; until [ -f ../go ]; do sleep 0.01; done"
    worker = f"{wait}; seq 20 | sed 's/^/SIGNAL: Fault /'; touch done"
    homes = {name: {"LOOPCRON_HOME": str(world.root / name)} for name in names}
    runs = [world.start("run", other_loop(world, name, worker), env=homes[name]) for name in names]
    until(lambda: all((world.home / name / "ready").exists() for name in names), 90)
    (world.home / "go").touch()
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0] * 4
    signals = list(base.glob("signals/fault-*"))
    assert len(signals) == 20 and sorted(line.split(" | ")[1] for line in entries(world)[:-1]) == [*names]
    assert all("frequency: 4" in path.read_text() and len(entries(world, path)) == 4 for path in signals)


def test_a_killed_run_gets_its_line_and_its_timelines_back(world, base):
    damage = f"sed -i /first.report/d {SIGNAL}; touch began; sleep 60"
    world.chore(f"if [ -f began ]; then touch done; else {damage}; fi", top=MEMORY)
    with world.start("run") as run:
        until((world.project / "began").exists, 90)
        run.kill()
    assert [world.run().outcome for _ in range(2)] == ["met", "met"]
    assert [line.split(" | ")[2][:6] for line in entries(world)] == ["met: 1", "killed", "looked"]
    assert "first report" in world.read(SIGNAL)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("name", ["slow-export.md", "LOG.md"])
def test_a_crash_at_any_write_loses_nothing_and_repeats_nothing(world, base, monkeypatch, name, after):
    def write(path, text, real=storage.write):
        if path.name != name or after:
            real(path, text)
        if path.name == name:
            raise Killed

    world.chore(f"{AGAIN}; echo SIGNAL: New; echo >> work", check="test $(wc -l < work) = 2", top=MEMORY)
    world.now = 1_800_000_000
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(storage, "write", write)
        world.run()
    world.now += 120
    assert [world.run().outcome for _ in range(2)] == ["met", "met"]
    assert "frequency: 3" in world.read(SIGNAL) and "frequency: 1" in world.read("knowledge/signals/new.md")
    assert [line[-1] for line in entries(world)[:-1]] == (["1"] if name == "LOG.md" else ["2", "1"])


def test_a_round_that_never_began_gets_no_line(world, api, sandbox, base):
    world.loop(f"goal = 'Done'\nchecks = ['false']\nverify = false\n{MEMORY}")
    api.worker = lambda request: refuse(401, "authentication_error")
    assert world.run().outcome == "blocked" and len(entries(world)) == 1


def test_a_base_that_cannot_be_written_stops_the_next_round_and_loses_nothing(world, base, monkeypatch):
    def full(path, text):
        raise LoopcronError("The disk is full.")

    world.chore(f"{AGAIN}; echo >> work", top=MEMORY, extra="[limits]\nrounds = 1")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "write", full)
        assert world.run().outcome == "rounds" and "not up to date" in world.seen(Notice)[0].text
        assert world.run(fresh=True).outcome == "error" and len(world.lines("work")) == 1
    (world.project / "done").touch()
    assert world.run().outcome == "met" and "frequency: 3" in world.read(SIGNAL) and len(entries(world)) == 2


def test_a_git_loop_shares_a_base_outside_its_repository(world):
    def git(*words):
        return subprocess.check_output([program("git"), *words], cwd=world.project, env=os.environ, text=True)

    world.chore("echo SIGNAL: Seen; touch done", top="knowledge = '../kb'\ngit = { branch = 'chore', remote = false }")
    (world.home / ".gitconfig").write_text("[user]\nname = T\nemail = t@example.org\n")
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        git(*words)
    assert world.run().outcome == "met" and git("diff", "--name-only", "main", "chore") == "done\n"
    assert not git("status", "--porcelain") and "[[seen]]" in entries(world, "../kb/LOG.md")[0]
