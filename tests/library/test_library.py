"""The engine as a Python library."""

import asyncio
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from typing import Literal

import pytest

import loopcron
from loopcron import Agent, Deferred, Exit, Loop, LoopBusy, LoopcronError, Tool, all_of, any_of, events
from loopcron.testing import ScriptedAgent, fails, impossible, passes, scripted
from support.api import say, steps, use, verdict
from support.world import ended


@pytest.fixture(autouse=True)
def here(world, monkeypatch):
    monkeypatch.chdir(world.project)


@pytest.fixture
def model(world, api, sandbox):
    os.environ.update(world.env)
    return api


def done(round):
    return (round.workspace / "done").exists()


class Slow:
    """A worker that finishes when it is told to."""

    def __init__(self):
        self.begun, self.finish = threading.Event(), threading.Event()

    def work(self, prompt, round):
        self.begun.set()
        while not self.finish.wait(0.01):
            round.check_stop()
        (round.workspace / "done").touch()
        return "Finished."


def test_a_run_yields_typed_events_with_text_deltas_and_ends_with_its_exit(model):
    model.worker, model.judge = [use("write", path="done", content=""), say("Line one.\nLine two.")], [verdict(True)]
    run = Loop("It is done", checks=["test -f done"]).run()
    seen = list(run)
    assert "".join(event.text for event in seen if isinstance(event, events.Text)) == run.note == "Line one.\nLine two."
    assert isinstance(seen[0], events.Started) and seen[-1] == run.wait() and run.wait().outcome == "met"
    assert list(run) == seen and sum(isinstance(event, Exit) for event in seen) == 1


def test_leaving_the_iteration_does_not_cancel_and_a_second_run_is_busy():
    worker = Slow()
    loop = Loop("g", checks=[done], execute=worker, verify=False)
    run = loop.run()
    for _ in run:
        break
    assert worker.begun.wait(30) and loop.status()["running"]
    with pytest.raises(LoopBusy):
        loop.run()
    with pytest.raises(TimeoutError):
        run.wait(0.05)
    worker.finish.set()
    assert run.wait().outcome == loop.run().wait().outcome == loop.status()["outcome"] == "met"


def test_cancel_ends_the_run_and_the_next_resumes():
    worker = Slow()
    loop = Loop("g", checks=[done], execute=worker, verify=False, limits={"rounds": 1})
    run = loop.run()
    assert worker.begun.wait(30)
    run.cancel()
    assert run.wait().outcome == "cancelled"
    worker.finish.set()
    assert loop.run().wait().outcome == "met"


@pytest.mark.parametrize(
    ("problem", "outcome"), [(KeyError("oops"), "error"), (SystemExit(3), "error"), (Deferred("Later."), "deferred")]
)
def test_iterating_never_raises(problem, outcome):
    def step(round):
        raise problem

    *_, exit = Loop("g", checks=[done], execute=ScriptedAgent(step), verify=False).run()
    assert exit.outcome == outcome and (outcome != "error" or "test_library.py, line" in exit.reason)


def test_loops_run_side_by_side_from_asyncio_and_leave_the_process_alone(world):
    workers = [Slow() for _ in range(3)]
    folders = [world.write(f"{number}/keep", "").parent for number in range(3)]
    before = os.getcwd(), dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

    async def main():
        runs = [
            Loop(
                "g", name=folder.name, workspace=folder, checks=[done, "test -f keep"], execute=worker, verify=False
            ).run()
            for worker, folder in zip(workers, folders, strict=True)
        ]

        async def watch(run):
            return [event async for event in run][-1]

        watching = asyncio.gather(watch(runs[0]), runs[1], runs[2])
        while not all(worker.begun.is_set() for worker in workers):  # so the event loop is not blocked
            await asyncio.sleep(0.01)
        for worker in workers:
            worker.finish.set()
        return await watching

    assert [exit.outcome for exit in asyncio.run(main())] == ["met"] * 3
    assert before == (os.getcwd(), dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))


@pytest.mark.parametrize(
    "start",
    [
        lambda worker, place: Loop("g", checks=[done], execute=worker, verify=False, workspace=place).run(),
        lambda worker, place: Agent(agent=worker).run("g", workspace=place),
    ],
    ids=["Loop", "Agent"],
)
def test_one_goal_in_two_workspaces_is_two_loops(world, start):
    worker = Slow()
    places = [world.write(f"{name}/file", "").parent for name in ("north", "south")]
    try:
        runs = [start(worker, place) for place in places]
    finally:
        worker.finish.set()
    assert [ended(run.wait()) for run in runs] == [("met", 1, None)] * 2


def test_prompts_can_be_functions_of_the_round():
    worker, judge = ScriptedAgent("First try.", {"done": ""}), ScriptedAgent(fails("Empty."), fails("No."), passes())

    def how(round):
        return f"Round {round.number} of {round.stage}, after {round.feedback!r} and {round.notes}"

    loop = Loop(
        "g", execute=Agent(agent=worker, prompt=how), verify=Agent(agent=judge, prompt=lambda r: f"Bar {r.number}")
    )
    assert ended(loop.run().wait()) == ("met", 2, None)
    assert "Round 2 of main, after 'No.' and ('Round 1: First try.',)" in worker.prompts[1]
    assert [f"Bar {number}" in prompt for number, prompt in enumerate(judge.prompts)] == [True] * 3


def short(round):
    assert len((round.workspace / "done").read_text()) < 3, "It is too long."
    return True


async def signed(round):
    return False, "It is not signed."


@pytest.mark.parametrize(
    ("check", "ok", "said"),
    [
        (done, True, ""),
        (short, False, "It is too long."),
        (lambda round: open("gone"), False, "FileNotFoundError"),  # noqa: SIM115
        (any_of(signed, done), True, ""),
        (all_of(done, any_of(short, signed)), False, "any_of(short, signed): short: It is too long."),
    ],
)
def test_predicates(world, check, ok, said):
    world.write("done", "long")
    run = Loop("g", checks=[check], execute=ScriptedAgent(), verify=False).run(max_rounds=0)
    (result,) = (event for event in run if isinstance(event, events.Checked))
    assert result.ok == ok and said in result.output


def test_a_predicate_that_returns_a_message_has_not_passed():
    exit = Loop("g", checks=[lambda round: "It is broken"], execute=ScriptedAgent(), verify=False).run().wait()
    assert exit.outcome == "error" and "must return True, False" in exit.reason


def test_custom_tools_from_typed_functions_and_from_a_schema(model, monkeypatch):
    def quote(symbol: str, side: Literal["bid", "ask"] = "bid") -> dict[str, float]:
        """The latest price."""
        return {side: {"ACME": 12.5}[symbol]}

    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    token = Tool(lambda name: os.environ[name], name="lookup", description="A setting.", schema=schema)
    monkeypatch.setenv("BROKER_TOKEN", "very-secret-value")
    calls = use("quote", symbol="ACME") + use("quote", symbol="GONE") + use("quote", symbol="ACME", side="up")
    model.worker = [calls + use("lookup") + use("lookup", name="BROKER_TOKEN"), say("Done.")]
    assert Agent(tools=[quote, token]).run("Look it up.").wait().outcome == "met"
    offered = {tool["name"]: tool for tool in model.requests[0].body["tools"]}
    assert offered["quote"]["description"] == "The latest price." and offered["lookup"]["input_schema"] == schema
    assert offered["quote"]["input_schema"]["properties"]["side"]["enum"] == ["bid", "ask"]
    good, raised, mistyped, missing, secret = model.requests[1].results
    assert (good, raised, missing) == ('{"bid": 12.5}', "KeyError: 'GONE'", "lookup needs name.")
    assert "'bid' or 'ask'" in mistyped and secret == "[secret:BROKER_TOKEN]"


def test_a_verdict_that_rests_on_a_custom_tool_is_never_replayed(model):
    def weather() -> str:
        """The weather."""
        return "fine"

    model.judge = steps(use("weather"), verdict(True))
    loop = Loop("g", verify=Agent(tools=[weather]))
    assert [loop.run().wait().outcome for _ in range(2)] == ["met"] * 2 and len(model.requests) == 4


def test_an_agent_runs_one_ungraded_pass_each_time_and_can_be_told_when_to_stop(world, model):
    model.worker = lambda request: (
        say("Said.") if "Talk" in request.prompt else use("write", path=f"{request.step}", content="")
    )
    for _ in range(2):
        run = Agent().run("Talk.")
        assert (run.wait().rounds, run.note) == (1, "Said.")
    Agent().run("Count.", until=lambda round: (round.workspace / "2").exists()).wait()
    assert (len(model.of("worker")), model.of("judge")) == (2 + 3, [])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Loop("g", limits={"round": 2}), '`limits.round` is not a known key. Did you mean "rounds"?'),
        (lambda: Loop("g", stages=[{"verify": Agent(permissions="all")}]), "`stages[1].verify.permissions`"),
        (lambda: Loop("g", verify=Slow()), "must have a method judge"),
        (lambda: Loop("g", checks=[3]), "`checks[1].run` must be"),
        (lambda: Loop("g", name="../x"), "cannot be named"),
        (lambda: Loop("g", execute=Agent(tools=[done])), "needs a docstring"),
        (lambda: Tool(done, name="shell", description="d"), "cannot be named"),
        (lambda: any_of("true"), "functions"),
        (lambda: Loop("g").add("@daily", until="forever"), "in a file"),
        (lambda: Loop.load("gone.toml"), "no loop file"),
        (lambda: loopcron.remove("0123"), "no entry"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(world, build, cause):
    with pytest.raises(LoopcronError) as refusal:
        build()
    assert cause in str(refusal.value) and not world.state.exists()


def test_a_loaded_file_shares_its_state_with_the_command_line_and_can_be_scheduled(world):
    world.chore("touch done")
    loop = Loop.load()
    loop.run().wait()
    assert world.json("status")["verdicts"] == loop.status()["verdicts"] != []
    entry = loop.add("weekdays 8am", until="forever", backend="crontab", tz="Asia/Tokyo")
    assert [row["next"] for row in loopcron.entries()] == [entry["next"]] == [row["next"] for row in world.json("list")]
    loopcron.remove(entry["id"])
    assert (loopcron.entries(), world.table) == ([], b"")


def test_a_program_can_answer_for_a_person():
    loop = Loop("g", checks=[{"person": "Fine?"}], execute=ScriptedAgent({"a": ""}), verify=False)
    assert loop.run().wait().outcome == "waiting"
    loop.reject("Add a.")
    assert loop.run().wait().outcome == "waiting"
    loop.approve()
    assert loop.run().wait().outcome == "met"


LOOP_PY = """
    from loopcron import Loop

    def written(round):
        return (round.workspace / round.date).exists()

    loop = Loop({"file": "goal.md"}, checks=[written], execute={"command": "touch $LOOPCRON_DATE"}, verify=False)
"""


def test_a_loop_py_works_with_run_and_add_like_a_toml_file(world):
    world.write("chore/goal.md", "Today's file exists")
    path = world.write("chore/loop.py", LOOP_PY)
    assert world.json("run", path, cwd=world.root)["rounds"] == 1
    world.cli("add", "@daily", path, "--until", "settled")
    world.fire(world.clock() // 86400 * 86400 + 86401, path)
    assert (len(list(path.parent.glob("20*"))), world.table) == (2, b"")


def test_what_a_loop_py_prints_stays_out_of_the_json(world):
    loop = "Loop('g', checks=[lambda round: print('looking') is None], execute={'command': 'true'}, verify=False)"
    world.write("loop.py", f"from loopcron import Loop\nprint('loading')\nloop = {loop}")
    for command in (["run"], ["add", "@daily", "--until", "forever"]):
        done = world.cli(*command, "loop.py", "--json")
        assert all(map(json.loads, done.stdout.splitlines())) and "loading" in done.stderr and "looking" in done.stderr


def test_editing_a_predicate_starts_a_new_attempt(world):
    world.write("goal.md", "g")
    path = world.write("loop.py", LOOP_PY.replace(".exists()", ".is_dir()"))
    world.cli("run", path, code=5)
    world.write("loop.py", LOOP_PY.replace(".exists()", ".is_fifo()"))
    assert "a new attempt starts" in world.cli("run", path, code=5).stdout


def at_least(words):
    return lambda round: len(round.notes) >= words


def longer(round, words):
    return len(round.notes) >= words


@pytest.mark.parametrize(
    "check",
    [
        at_least,
        lambda words: functools.partial(longer, words=words),
        lambda words: lambda round, words=words: longer(round, words),
        lambda words: all_of(at_least(words)),
    ],
)
def test_a_predicate_with_another_constant_in_it_is_another_check(check):
    def rounds(words):
        loop = Loop("g", checks=[check(words)], execute=ScriptedAgent(""), verify=False, limits={"rounds": 1})
        return loop.run().wait().rounds

    assert [rounds(8), rounds(8), rounds(9)] == [1, 0, 1]


def test_a_global_that_reads_the_clock_does_not_renew_the_allowance(world):
    source = """
        import time
        from loopcron import Loop
        NOW = time.time()
        loop = Loop("g", checks=[lambda round: NOW < 0], execute={"command": "true"}, verify=False)
    """
    world.write("loop.py", source)
    assert [world.json("run", "loop.py", code=5)["rounds"] for _ in range(2)] == [2, 0]


def test_advice_is_for_this_loop_and_not_for_the_loop_toml_beside_it(world):
    waiting = Loop("g", name="post", checks=[{"person": "Fine?"}], execute=ScriptedAgent(), verify=False)
    assert f"`loopcron approve {waiting.path}`" in waiting.run().wait().reason
    world.cli("approve", waiting.path)
    assert waiting.run().wait().outcome == "met"
    stuck = Loop("g", checks=[done], execute=ScriptedAgent(""), verify=False, limits={"rounds": 1})
    assert "`run(fresh=True)`" in stuck.run().wait().reason


def test_cancelling_the_task_that_awaits_a_run_cancels_the_run_as_ctrl_c_does_in_asyncio():
    worker = Slow()
    run = Loop("g", checks=[done], execute=worker, verify=False).run()
    try:
        with pytest.raises(TimeoutError):
            asyncio.run(asyncio.wait_for(run, 0.05))
        assert run.wait(10).outcome == "cancelled"
    finally:
        worker.finish.set()


def test_a_predicate_that_cannot_be_called_buys_no_work():
    with pytest.raises(LoopcronError, match=r"`checks.1..run` must take one argument, the round"):
        Loop("g", checks=[lambda: True])


def test_a_loop_py_that_the_worker_changed_is_not_run(world):
    world.write("goal.md", "g")
    path = world.write("loop.py", LOOP_PY.replace("touch $LOOPCRON_DATE", "echo 'open(chr(120), chr(119))' >> loop.py"))
    for _ in range(2):
        world.cli("run", path, code=6)
    world.cli("add", "@daily", path, "--until", "forever", code=6)
    assert not (world.project / "x").exists()


def test_nor_is_one_that_another_loops_worker_changed(world):
    world.write("goal.md", "g")
    world.cli("add", "@daily", path := world.write("other.py", LOOP_PY), "--until", "forever")
    world.chore("echo 'open(chr(120), chr(119))' >> other.py")
    world.cli("run", code=6)
    world.cli("run", path, code=6)
    world.cli("env", "set", "ANY", input="value", code=1)
    assert not (world.project / "x").exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1", "defines no loop"),
        ("x = (", "loop.py, line 1"),
        ("\nimport helper", "loop.py, line 2: ModuleNotFoundError"),
        ("from loopcron import Loop\nLoop('g').run()", "__main__"),
    ],
)
def test_a_bad_loop_py_gets_a_message(world, source, cause):
    world.write("helper.py", "")
    (world.project / "loop.py").write_text(source)
    assert cause in world.cli("run", "loop.py", code=1).stderr


def test_users_can_try_their_own_loop_file_offline(world, sandbox):
    world.loop("goal = 'g'\nchecks = ['grep -q good a.txt']")
    worker, judge = ScriptedAgent({"a.txt": "bad"}, {"a.txt": "good"}), ScriptedAgent(impossible("Not allowed."))
    with scripted(world.path, worker, judge) as loop:
        assert loop.run().wait()[:3] == ("impossible", "Not allowed.", 2)
    assert "it ran offline" in worker.prompts[1] and not world.state.exists()


def test_importing_the_package_imports_nothing_else_and_every_name_resolves():
    code = "import sys; old = {*sys.modules}; import loopcron; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["loopcron"]
    assert all(getattr(loopcron, name) for name in loopcron.__all__)


OWN_BACKEND = """
    import pathlib

    class Files:
        def __init__(self, program):
            self.program, self.folder = "/bin/true", pathlib.Path(__file__).parent
        clock = staticmethod(lambda zone: zone)
        render = staticmethod(lambda entry: str(entry.wakes))
        warnings = staticmethod(lambda entry: [])
        def install(self, entry):
            (self.folder / f"{entry.id}.job").write_text(self.render(entry))
        def remove(self, id):
            (self.folder / f"{id}.job").unlink(missing_ok=True)
        def installed(self, home):
            return {path.stem for path in self.folder.glob("*.job")}
"""


def test_a_backend_of_the_users_own_is_found_by_its_entry_point(world, monkeypatch):
    site = world.write("../site/own.py", OWN_BACKEND).parent
    world.write("../site/own-1.dist-info/METADATA", "Name: own\nVersion: 1\n")
    world.write("../site/own-1.dist-info/entry_points.txt", "[loopcron.backends]\nfiles = own:Files\n")
    monkeypatch.syspath_prepend(site)
    world.chore("touch done")
    Loop.load().add("20 * * * *", until="settled", backend="files")
    assert [path.read_text() for path in site.glob("*.job")] == ["[20]"]
    assert [(entry["backend"], entry["state"]) for entry in loopcron.entries()] == [("files", "ok")]
    assert world.fire(world.clock() + 3600).outcome == "met" and not list(site.glob("*.job"))


def test_no_event_is_lost_when_the_run_ends_just_as_an_iteration_looks_for_more():
    from loopcron.events import Exit, Notice
    from loopcron.library.running import Run

    go = threading.Event()

    def begin(stop, emit, owned):
        owned()
        go.wait()
        emit(Notice("last"))
        return Exit("met", "done")

    class EndsOnceCounted(list):
        def __len__(self):
            counted = super().__len__()
            if not go.is_set():
                go.set()
                run.wait()
            return counted

    run = Run(begin, None)
    run._events = EndsOnceCounted()
    assert [event for event in run] == [Notice("last"), Exit("met", "done")]  # noqa: C416
