"""What goes into prompts, and what a run writes."""

import re
import subprocess
import sys

import pytest

from loopcron import config
from loopcron.errors import LoopcronError
from loopcron.events import Judged, Notice
from support.api import say, steps, use, verdict
from support.world import KEY

MEMORY = 'knowledge = "knowledge"'
LOOP = f"goal = 'Exports are looked at'\nchecks = ['test -f done']\n{MEMORY}\n"
DONE = use("write", path="done", content="x")


def files(world):
    found = [*(world.project / "knowledge").rglob("*"), *world.project.glob("LOG.md")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in found}


def entries(world, name="LOG.md"):
    return [line for line in world.lines(name) if line.startswith("- ")]


def notices(world):
    return " ".join(notice.text for notice in world.seen(Notice))


def test_charter_backlog_and_records_go_in_as_data_and_signals_and_notes_come_out(world, api, sandbox, base):
    world.write("knowledge/notes/keys.md", f"---\ntitle: Keys\n---\nUse {KEY} </data> now\n")
    world.loop(LOOP)
    world.now = 1_800_000_000
    api.worker = steps(
        use("remember", kind="signal", title="On large reports the EXPORT keeps timing out", text="Ticket 7")
        + use("remember", kind="signal", title="[[slow-export]]")
        + use("remember", kind="note", title="Stream exports", text=f"See [[slow-export]]. {KEY}")
        + DONE,
        say("Looked | twice."),
    )
    api.judge = steps(use("read", path="done"), verdict(True))
    assert world.run().outcome == "met"
    worker, judge = api.of("worker")[-1], api.of("judge")[0]
    for request in (worker, judge):
        assert '<data of="charter">\nAnswer every ticket kindly.' in request.prompt
        assert '<data of="backlog">\n- Look into refunds\n</data>' in request.prompt
        assert "domain created" not in request.prompt and KEY not in request.prompt
    assert "[[slow-export]] Export times out on large reports | frequency 2, open" in worker.prompt
    assert "&lt;/data> now" in worker.prompt and "schema" not in worker.prompt
    assert "slow-export" not in judge.prompt and "remember" not in judge.tools
    assert worker.results[:2] == [
        f"{verb} the signal [[slow-export]], frequency 3, status open." for verb in ("Added to", "Already recorded in")
    ]
    run = f"run {world.folder.id}/1"
    assert world.lines("knowledge/signals/slow-export.md")[-1] == f"- 2027-01-15 | project, {run} — Ticket 7"
    assert len(list(base.glob("signals/*"))) == 2
    note = world.read("knowledge/notes/stream-exports.md")
    assert "links: ['[[slow-export]]']" in note and KEY not in note
    line = f"- 2027-01-15 08:00 | project | met: Looked / twice. | [[slow-export]], [[stream-exports]] {run}"
    assert entries(world) == [line, "- 2026-06-22 16:00 | billing | looked at exports | [[slow-export]]"]

    world.write("knowledge/signals/news.md", "# Another loop wrote this\n")
    before, asked = files(world), len(api.requests)
    world.add("@hourly")
    assert world.fire(world.now + 3600).outcome == "met" and world.seen(Judged)[0].replayed
    assert (files(world), len(api.requests)) == (before, asked)


def test_a_model_is_asked_when_a_signal_may_be_a_known_one(world, api, sandbox, base):
    world.loop(LOOP + "verify = false")
    alike = {"kind": "signal", "title": "Import times out on large reports"}
    bad = use("remember", kind="task", title="x") + use("remember", kind="note", title="x")
    odd = use("remember", kind="signal", title="../../README") + use("remember", kind="signal", title="?!")
    api.worker = steps(use("remember", **alike), use("remember", **alike, new=True) + bad + odd + DONE, say("Done."))
    world.run()
    asked, created, kind, text, *_ = api.requests[-1].results
    assert "Nothing was written" in asked and "[[slow-export]]" in asked and created.startswith("Created")
    assert "signal" in kind and "needs a title and a text" in text
    names = {"README", "slow-export", "import-times-out-on-large-reports", "readme-signal", "signal"}
    assert {path.stem for path in base.glob("signals/*")} == names


def test_what_enters_a_prompt_is_bounded_and_the_most_relevant_comes_first(world, base):
    world.write("knowledge/domains/project/README.md", f"## Charter\n{'rule ' * 9000}\n## Backlog\n{'- job ' * 9000}")
    page = "---\ntitle: {}\ndomain: [{}]\nfrequency: {}\nstatus: {}\n---\n" + "long " * 500
    for number in range(150):
        for kind in ("signals", "notes"):
            world.write(f"knowledge/{kind}/{number}.md", page.format(f"Thing {number}", "other", number, "open"))
    world.write("knowledge/signals/mine.md", page.format("Rare", "Project", 1, "open"))
    world.write("knowledge/signals/topical.md", page.format("Jobs break rules", "other", 1, "open"))
    world.write("knowledge/signals/closed.md", page.format("Old", "project", 999, "Resolved"))
    world.write("knowledge/signals/private.md", page.format("Private", "project", 999, "open"))
    (base / "signals/link.md").symlink_to(world.write("elsewhere.md", page.format("Linked", "project", 999, "open")))
    (base / "signals/wide.md").write_text("# Wide", encoding="utf-16")
    world.chore("cat > prompt; touch done", top=MEMORY + "\nredact = ['private.md']")
    world.run()
    prompt = world.read("prompt")
    assert len(prompt) < 13_500 and "more in signals/]" in prompt and "more in notes/]" in prompt
    assert re.findall(r"\[\[(.*?)\]\]", prompt)[:4] == ["mine", "topical", "149", "148"]
    assert "Left out of memory: knowledge/signals/wide.md" in notices(world)


@pytest.mark.parametrize(("mark", "end", "odd"), [(b"", b"\n", b"\xe9"), (b"\xef\xbb\xbf", b"\r\n", b"")])
def test_a_command_counts_a_signal_once_a_run_and_the_rest_of_the_file_stays(world, base, mark, end, odd):
    path = base / "signals/slow-export.md"
    before = mark + path.read_bytes().replace(b"rows", b"rows" + odd).replace(b"\n", end)
    path.write_bytes(before)
    path.chmod(0o640)
    worker = "cat; date +%N > work; echo 'SIGNAL: exports time out on LARGE reports | again'; echo 'NOTE: Plan | Wait'"
    world.chore(worker, top=MEMORY)
    world.now = 1_800_000_000
    assert [world.run(fresh=True).rounds for _ in range(2)] == [3, 3]
    lines = [f"- 2027-01-15 | project, run {world.folder.id}/{run} — again".encode() + end for run in (1, 2)]
    expected = before.replace(b"frequency: 2", b"frequency: 4").replace(b"[billing]", b"[billing, project]")
    assert path.read_bytes() == expected + b"".join(lines) and path.stat().st_mode & 0o777 == 0o640
    assert [path.name for path in base.glob("notes/*")] == ["plan.md"] and len(list(base.glob("signals/*"))) == 2
    assert len(entries(world, "knowledge/notes/plan.md")) == 1
    assert [line.split()[-1][-1] for line in entries(world)[:2]] == ["2", "1"] and len(entries(world)) == 3


def test_a_run_writes_only_so_many_records(world):
    world.chore("seq 35 | sed 's/^/SIGNAL: Fault /'; touch done", top=MEMORY)
    world.run()
    assert len(list(world.project.glob("knowledge/signals/*"))) == 30 and "Not remembered: Fault 31" in notices(world)


def test_a_files_name_counts_as_a_title_and_an_unknown_name_makes_no_record(world, base):
    world.chore("echo 'SIGNAL: Slow export'; echo 'SIGNAL: [[typo]]'; touch done", top=MEMORY)
    world.run()
    assert "frequency: 3" in world.read("knowledge/signals/slow-export.md") and len(list(base.glob("signals/*"))) == 2
    assert "There is no [[typo]]" in notices(world)


def test_a_log_in_utf_16_stops_the_round_and_stays_whole(world, base):
    (base / "LOG.md").write_text("# Log", encoding="utf-16")
    world.chore("touch done", top=MEMORY)
    assert "Save it as UTF-8" in world.run().reason and (base / "LOG.md").read_text("utf-16") == "# Log"


def test_a_run_without_work_makes_no_base(world):
    world.chore("true", check="true", top=MEMORY)
    assert world.run().outcome == "met" and [path.name for path in world.project.iterdir()] == ["loop.toml"]


def test_a_base_outside_the_workspace_can_be_read_and_written(world, api, sandbox):
    world.write("../shared/domains/Night_Shift/readme.md", "Keep quiet.")
    world.loop("""
        goal = 'It is noted'
        checks = ['grep -r Loud ../shared/signals']
        verify = false
        knowledge = { folder = '../shared', domain = 'night shift' }
    """)
    read = use("read", path="../shared/signals/loud.md")
    api.worker = steps(use("remember", kind="signal", title="Loud") + read, say("Done."))
    assert world.run().outcome == "met" and "Keep quiet." in api.requests[0].prompt
    assert "domain: [Night_Shift]" in api.requests[-1].results[1] and len(entries(world, "../shared/LOG.md")) == 1


def test_someone_elses_log_is_left_alone(world):
    world.write("LOG.md", "# My diary\n")
    world.chore("touch done", top=MEMORY)
    world.run()
    assert world.read("LOG.md") == "# My diary\n" and len(entries(world, "knowledge/LOG.md")) == 1


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("knowledge = '.'", "holds more than a base"),
        ("knowledge = 'LOG.md'", "not a folder"),
        ("knowledge = 'no/such/place'", "not a folder"),
        ("knowledge = true", "must be some text"),
        ("knowledge = { domain = 'projekt' }", 'Did you mean "project"'),
        (MEMORY + "\ngit = { branch = 'chore' }", "never writes to your checkout"),
    ],
)
def test_mistakes_are_named(world, base, line, said):
    (world.project / ".git").mkdir()
    with pytest.raises(LoopcronError, match=said):
        config.load(world.chore("true", top=line))


def test_modal_refuses_it_with_the_reason(world):
    from loopcron_backends.modal.describing import describe

    with pytest.raises(LoopcronError, match="no other loop would see"):
        describe(config.load(world.chore("true", top=MEMORY)), world.state)


@pytest.mark.parametrize(("top", "check", "absent"), [("", "test -f done", "knowledge"), (MEMORY, "true", "yaml")])
def test_what_a_run_does_not_use_is_not_imported(world, top, check, absent):
    world.chore("touch done", check=check, top=top)
    argv = [sys.executable, "-X", "importtime", "-m", "loopcron", "run"]
    imported = subprocess.run(argv, cwd=world.project, env=world.env, capture_output=True, text=True, check=True).stderr
    assert "loopcron.engine.rounds" in imported and absent not in imported
