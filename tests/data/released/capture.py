"""Writes `v1/`: what users of commit 46fcbde have stored, made by running that commit.

    CHECKOUT/.venv/bin/python tests/data/released/capture.py CHECKOUT [NAME...]

CHECKOUT is a clone at that commit, installed in editable mode with its `dev` extra. It also supplies the test helpers.
Each scenario gets a home and a crontab of its own, a scripted API and dummy keys. It needs Linux, bubblewrap, git and
systemd-analyze. A test that fails on these files calls for a migration, never for a new sample.
"""

import base64
import contextlib
import importlib
import importlib.util
import json
import os
import runpy
import stat
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import psutil

COMMIT = "46fcbde"
OLD = Path(sys.argv[1]).resolve()
sys.path.insert(0, str(OLD / "tests"))

from support.api import Api, say, steps, use, verdict  # noqa: E402
from support.inbox import Web  # noqa: E402
from support.modal_service import Modal  # noqa: E402
from support.repos import Repos  # noqa: E402
from support.world import World, until  # noqa: E402

released = types.SimpleNamespace(**runpy.run_path(str(Path(__file__).resolve().parents[2] / "support/released.py")))
START, MINUTE, HOUR, DAY = released.START, released.MINUTE, released.HOUR, released.DAY

KEPT = ("home", "crontab", "launchd", "systemd", "schtasks", "remote.git", "volume")
"""The user's home, and what the schedulers, the git remote and Modal hold."""
CHORE = "echo worked >> log; touch done"
NOTIFY = '[limits]\nrounds = 1\n[notify]\nurls = ["$ALERT_URL"]\n'
COSTLY = {"input_tokens": 10_000, "output_tokens": 1000}


class User(released.Machine):
    def __init__(self, world, stack):
        super().__init__(world)
        self.stack, self.more, self.now = stack, {}, None
        self.api, self.web = (stack.enter_context(contextlib.closing(server())) for server in (Api, Web))
        world.serve(self.api)
        world.env |= {"ALERT_URL": self.web.url(), "OTHER_URL": self.web.url("other")}
        world.crontab.write_text("MAILTO=me\n5 1 * * * echo mine\n")

    def set_time(self, instant):
        super().set_time(instant)
        self.now = instant

    def add(self, *more, until="forever", schedule="daily 08:00", backend="crontab", **options):
        self.set_time(START - 30 * MINUTE)
        self.world.cli("add", schedule, self.loop, "--until", until, "--backend", backend, *more, **options)

    def kill_firing(self, when, ready):
        """As a power cut does: the firing and all that it started."""
        with self.start_firing(when) as firing:
            until(ready, 120)
            shell = psutil.Process(firing.pid)
            processes = [shell, *shell.children(recursive=True)]
            for action in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        action(process)

    def judge_note(self):
        self.api.judge = lambda request: (
            verdict(ok := "final" in request.results[0], "It is final." if ok else "It is only a draft.")
            if request.step
            else use("read", path="note.md")
        )

    def expect(self, outcome):
        status = self.world.json("status", self.loop)
        assert status["outcome"] == outcome, status


def writes(text, note):
    return [use("write", path="note.md", content=f"{text}\n").but(usage=COSTLY), say(note)]


# The scenarios


def scheduled(user, backend):
    scheduler = None
    if backend != "crontab":
        scheduler = importlib.import_module(f"backends.harness_{backend}").Harness(user.world)
        user.stack.callback(scheduler.close)
    user.world.chore(CHORE)
    user.add("--tz", "Europe/Berlin", "--catch-up", "2h", schedule="weekdays 9am", backend=backend)
    user.fire(START, scheduler)
    user.expect("met")


def killed(user):
    """In the second of three rounds, during a call, with an edit made."""
    user.world.loop("goal = 'note.md is final'\nprotect = ['rules.md']\nlimits.rounds = 3\n")
    user.world.write("note.md", "first\n")
    user.world.write("rules.md", "Be brief.\n")
    user.add(until="settled")
    user.judge_note()
    edit, note = writes("second draft", "Never heard.")
    user.api.worker = [*writes("draft", "Made a draft."), edit, note.but(ending="hang", pause=100)]
    user.kill_firing(START, lambda: len(user.api.of("worker")) == 4)


def knowledge(user):
    """An unconfined worker is killed after it has emptied the log, which only the journal still has."""
    worker = "test -f cut && exec touch done; : > LOG.md; touch cut; sleep 100"
    user.world.chore(worker, top="knowledge = 'knowledge'\nprotect = ['rules.md']")
    user.world.write("rules.md", "Be brief.\n")
    user.world.write("knowledge/domains/project/README.md", "# Project\n\n## Charter\n\nBe kind.\n")
    user.world.write("LOG.md", "# Activity log\n\n## Entries\n\n- 2040-03-01 16:00 | billing | looked at exports |\n")
    user.add()
    user.kill_firing(START, (user.world.project / "cut").exists)


def tampered(user):
    user.world.chore("echo Anything goes. > rules.md; touch done", top="protect = ['rules.md']")
    user.world.write("rules.md", "Be brief.\n")
    user.add()
    user.fire(START)
    user.expect("waiting")


def history(user):
    """Five days: met, unmet, out of money, missed, and met with its verdict then replayed."""
    world, api = user.world, user.api
    world.loop("goal = 'note.md is final'\nchecks = ['test -s note.md']\nlimits = { rounds = 1, usd = 0.5 }\n")
    user.add()
    user.judge_note()
    dear = use("write", path="note.md", content="dear\n").but(usage={"input_tokens": 225_000, "output_tokens": 100})
    for day, replies, outcome in (
        (0, writes("final", "Wrote it."), "met"),
        (1, writes("draft", "Made a draft."), "rounds"),
        (2, [dear, say("Out of money.")], "budget"),
        (4, writes("final at last", "Wrote it again."), "met"),
    ):
        world.write("note.md", f"stale {day}\n")
        api.worker = replies
        user.fire(START + day * DAY)
        user.expect(outcome)
    user.set_time(START + 4 * DAY + 10 * MINUTE)
    asked = len(api.requests)
    world.cli("run")
    assert len(api.requests) == asked


def gate_question(user):
    user.world.write("post.md", "An old line.\n")
    user.world.loop("""
        goal = "post.md is ready"
        checks = [{ person = "May this go out?" }, "grep -q Draft post.md"]
        execute.command = "echo Draft $LOOPCRON_ROUND > post.md; echo I rewrote it."
        verify = false
    """)
    user.add(until="settled")
    user.fire(START)
    user.expect("waiting")


def worker_question(user):
    user.world.loop("goal = 'It is done'\nchecks = ['test -f done']\nverify = false\nexecute.ask = true\n")
    user.add()
    user.api.worker = steps(say("Half way.") + use("ask", question="May I drop Python 3.10?"))
    user.fire(START)
    user.expect("waiting")


def alerts(user):
    """A standing trouble, whose alert has reached one of two addresses."""
    user.world.chore("true", extra=NOTIFY.replace('URL"', 'URL", "$OTHER_URL"'))
    user.add()
    user.web.refuse("hook")
    user.fire(START)
    assert len(user.web.messages("other")) == 1


def ending_unmet(user):
    """This entry and the next two are over, and stay for a message that could not be sent."""
    user.world.chore("true", extra=NOTIFY)
    user.add(until="settled")
    user.fire(START)
    user.fire(START + DAY)
    user.web.refuse("hook")
    user.fire(START + 2 * DAY)


def ending_expired(user):
    user.world.chore(CHORE, extra=NOTIFY)
    user.add("--expires", "12h")
    user.fire(START)
    user.web.refuse("hook")
    user.fire(START + DAY)


def ending_settled(user):
    user.world.chore("echo The result. > done", extra=f'{NOTIFY}deliver = "done"')
    user.add(until="settled")
    user.web.refuse("hook")
    user.fire(START)


def ended(user):
    user.world.chore("true", extra="[limits]\nrounds = 1")
    user.add("--max-runs", "1", until="settled")
    user.fire(START)


def paused(user):
    user.world.chore(CHORE)
    user.add()
    user.world.cli("pause")


def consent(user):
    judge = """command = '''echo NAME >> ../judged; echo '{"ok": true, "reason": "Fine."}' '''"""
    judges = (f"[[verify]]\nname = 'NAME'\nvendor = 'NAME'\n{judge}\n".replace("NAME", n) for n in ("Acme", "Bolt"))
    user.world.loop(f"goal = 'It is done'\nchecks = ['test -f done']\nexecute.command = '{CHORE}'\n{''.join(judges)}")
    user.add(input="yes\n")


def looper(user):
    """Its plan has passed, by a member that needed consent, and its first delivery was being written."""
    world = user.world
    count = 'cat > /dev/null; cd "$(dirname "$0")/.."; basename "$0" >> ../calls; n=$(grep -c host ../calls)\n'
    world.script("bin/host", count + 'test $n = 2 && touch ../cut && sleep 100\necho "text $n"\n')
    world.script("bin/critic", count + """echo '{"verdict": "pass", "notes": "Fine."}'\n""")
    gate = {"verdict_policy": "revise_until_clean", "verdict_source": "critic", "max_revisions": 1}
    spec = {
        "version": 1,
        "goal": {"statement": "Lay out a vegetable bed.", "definition_of_done": "Each row has a crop."},
        "host": {"cli": "sh", "invoke": ["bin/host"]},
        "criteria_by_id": {"rows": {"type": "judge", "rubric": "No row is bare."}},
        "council_by_id": {"critic": {"role": "judge", "invoke": ["bin/critic"]}},
        "gates": {f"{s}_gate": {**gate, "members": ["critic"], "criteria": ["rows"]} for s in ("plan", "delivery")},
        "loop_control": {"max_iterations": 1},
        "workspace": {"dir": "./out"},
    }
    user.loop = world.write("loop.resolved.json", json.dumps(spec))
    user.id = released.id_of(user.loop)
    user.add(input="yes\n")
    user.kill_firing(START, (world.home / "cut").exists)


def git_work(user):
    """One day's work is pushed, the next day's is shelved, and the third's is half done."""
    Repos(user.world)
    worker = "echo $LOOPCRON_ROUND >> $LOOPCRON_DATE"
    check = "test $LOOPCRON_DATE != 2040-03-06 && grep -q 2 $LOOPCRON_DATE"
    user.world.chore(worker, check, "[limits]\nrounds = 2\n[git]\nbranch = 'chore/deps'\npush = true")
    user.add()
    user.fire(START)
    user.expect("met")
    user.fire(START + DAY)
    user.expect("rounds")
    user.set_time(START + 2 * DAY - 10 * MINUTE)
    user.world.cli("run", "--fresh", "-n", "1", code=75)


def git_unpushed(user):
    repos = Repos(user.world)
    user.world.chore(CHORE, extra="[git]\nbranch = 'chore/deps'\npush = true")
    user.add(until="settled")
    hook = repos.refuse_pushes()
    user.fire(START)
    hook.unlink()
    assert repos.local
    assert not repos.pushed


def modal(user):
    """By the real clock, which is the only one that a container has. One tick has worked, and nothing is pulled."""
    world, cloud = user.world, user.stack.enter_context(contextlib.closing(Modal(user.world)))
    world.chore("echo worked >> log", 'test "$(wc -l < log)" -ge "$(cat wanted)"')
    world.write("wanted", "1\n")
    world.write("log", "")
    world.cli("add", "* * * * *", "--until", "forever", "--backend", "modal")
    volume = cloud.named("vo", user.id)
    time.sleep(MINUTE + 1 - time.time() % MINUTE)
    cloud.tick(user.id).wait()
    user.now = time.time()
    user.expect("met")
    assert not cloud.faults
    (world.root / "volume").symlink_to(volume)
    leases = {_base64(key): _base64(value) for key, value in cloud.named("di", user.id).items()}
    tags = cloud.deployed()[f"loopcron-{user.id}"].tags
    schedule = cloud.function(user.id).function.schedule.cron
    cron = [schedule.cron_string, schedule.timezone]
    user.more["modal"] = {"tags": tags, "cron": cron, "secret": cloud.named("st", user.id), "dict": leases}


SCENARIOS = {
    **{name: lambda user, name=name: scheduled(user, name) for name in ("crontab", "launchd", "systemd", "schtasks")},
    **{
        scenario.__name__.replace("_", "-"): scenario
        for scenario in (
            *(killed, knowledge, tampered, history, gate_question, worker_question, alerts),
            *(ending_unmet, ending_expired, ending_settled, ended, paused, consent, looper, git_work, git_unpushed),
            modal,
        )
    },
}


# Writing a sample


def _base64(data):
    return base64.b64encode(data).decode()


def _describe(path):
    if path.is_symlink():
        return {"link": os.readlink(path)}
    mode = {"mode": f"{stat.S_IMODE(path.stat().st_mode):o}"}
    if path.is_dir():
        return mode
    data = path.read_bytes()
    if data.startswith(b"\xff\xfe"):
        return {**mode, "encoding": "utf-16-le", "text": data.decode("utf-16-le")}
    with contextlib.suppress(UnicodeDecodeError):
        return {**mode, "text": data.decode()}
    return {**mode, "base64": _base64(data)}


def _files(root):
    found = {}
    for top in (root / name for name in KEPT):
        for path in sorted(top.rglob("*")) if top.is_dir() else [top] if top.exists() else []:
            found[path.relative_to(root).as_posix()] = _describe(path)
    return found


def _shown(user, name):
    """What the released commands say of it."""
    loop = user.loop
    shown = {"status": user.printed("status", loop), "list": user.printed("list", "--all")}
    shown["history"] = user.printed("history", loop)
    if name == "history":
        for run in "12345":
            shown |= {f"{command} {run}": user.printed(command, loop, run) for command in ("history", "logs")}
        shown["report"] = user.printed("report")
    return shown


def capture(name):
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:
        world = World(root)
        os.environ.clear()
        os.environ.update(world.env)
        user = User(world, stack)
        SCENARIOS[name](user)
        assert not user.api.faults, user.api.faults
        files = _files(world.root)
        user.set_time(user.now + 5 * MINUTE)
        sample = {"loop": user.loop.name, "now": user.now, **user.more, "files": files, "shown": _shown(user, name)}
        words = {word: placeholder for placeholder, word in user.placeholders(OLD, user.api, user.web).items()}
        (released.SAMPLES / f"{name}.json").write_text(released.swap(json.dumps(sample, indent=1), words) + "\n")


def main():
    def git(*words):
        return subprocess.run(["git", "-C", OLD, *words], capture_output=True, text=True, check=True).stdout

    if not git("rev-parse", "HEAD").startswith(COMMIT) or git("diff", "HEAD"):
        sys.exit(f"{OLD} is not a clean checkout of {COMMIT}.")
    if not Path(importlib.util.find_spec("loopcron").origin).is_relative_to(OLD):
        sys.exit(f"Run this with a Python that has {OLD} installed in editable mode.")
    os.umask(0o022)
    for name in sys.argv[2:] or SCENARIOS:
        capture(name)
        print(name, flush=True)


if __name__ == "__main__":
    main()
