"""Make docs/report.png: the example chores, fired through the real engine over thirty simulated days.

The model is a scripted server on loopback, which bills a token for every four bytes. GitHub is a stand-in too.
Needs git, gh, bubblewrap and chromium.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from loopcron.entry import Pause  # noqa: E402
from loopcron.state import entries  # noqa: E402
from loopcron.state.home import StateDir  # noqa: E402
from loopcron.util.times import DAY, HOUR, local  # noqa: E402
from support.api import Api, refuse, say, use, verdict  # noqa: E402
from support.browser import Browser  # noqa: E402
from support.github import GitHub  # noqa: E402
from support.repos import Repos  # noqa: E402
from support.world import World  # noqa: E402

DAYS = 30
ASLEEP, PAUSED, OUT_OF_CREDIT, SLOPPY = {9}, {15, 16, 17}, {20}, {4, 13, 25}
DRIFTS, STUMPED = {5, 14, 21, 27}, {14}
CHANGES = ("Speed up", "Mend a crash in", "Document", "Test", "Simplify")
PARTS = ("the parser", "the importer", "search", "the settings page", "exports")


def git(project, *arguments, when=0):
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{int(when)} +0000")
    who = ("-c", "user.name=example", "-c", "user.email=example@example.invalid")
    subprocess.run(["git", *who, *arguments], cwd=project, env=os.environ | dates, check=True, capture_output=True)


def summarise(world, api, day):
    path = f"digests/{local(world.now):%Y-%m-%d}-summary.md"

    def worker(request):
        if day in OUT_OF_CREDIT and world.now % DAY < 12 * HOUR:
            return refuse(400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API.")
        if request.step == 0:
            return use("shell", command="git log -40 --stat")
        sloppy = day in SLOPPY and "no commit" not in request.prompt
        text = "# This week\n\n" + request.results[0][:3000] + "\nDark mode has shipped.\n" * sloppy
        return [use("write", path=path, content=text), say(f"Wrote {path}, grouped by theme.")][request.step - 1]

    def judge(request):
        if request.step < 2:
            return [use("read", path=path), use("shell", command="git log -40 --stat")][request.step]
        if "Dark mode" in request.results[0]:
            return verdict(False, "It says that dark mode has shipped, and no commit backs that.")
        return verdict(True, "Each claim in the summary matches a commit, and it is a short read.")

    api.worker, api.judge = worker, judge


def fix_docs(api, day):
    port = 8000 + max(drift for drift in (0, *DRIFTS) if drift <= day)
    fix = [use("write", path="README.md", content=f"It listens on port {port}.\n"), say(f"The port is now {port}.")]
    api.worker = lambda request: say("I could not tell which is right.") if day in STUMPED else fix[request.step]

    def judge(request):
        if not request.step:
            return use("read", path="README.md") + use("read", path="app.py")
        if str(port) in request.results[0]:
            return verdict(True, "Every option and default that the pages name agrees with the code.")
        return verdict(False, f"app.py listens on port {port}, and README.md names another.")

    api.judge = judge


def simulate(world, api, repos):
    rng, now = random.Random(1), time.time()
    start = world.now = (now // DAY - DAYS + 1) * DAY - HOUR
    shutil.copytree(
        ROOT / "examples/digest", world.project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("digests")
    )
    digest, summary = world.path, world.project / "summary.toml"
    git(world.project, "init")
    git(world.project, "commit", "--allow-empty", "-m", "Begin", when=start)
    world.add("weekdays 8am", path=digest)
    world.add("0 */4 * * *", path=summary)
    drift, repos.branch = repos.world.path, "chore/docs"
    files = {"app.py": "PORT = 8000\n", "README.md": "It listens on port 8000.\n"}
    repos.publish({**files, "loop.toml": (ROOT / "examples/docs-drift/loop.toml").read_text()})
    world.add("daily 06:00", path=drift)
    for hour in range(1, int((now - start) // HOUR) + 1):
        day, world.now = (hour - 1) // 24, start + hour * HOUR + 1
        if hour % 24 == 1:
            for _ in range(rng.randrange(4)):
                subject = f"{rng.choice(CHANGES)} {rng.choice(PARTS)}"
                git(world.project, "commit", "--allow-empty", "-m", subject, when=world.now)
            if day in DRIFTS:
                repos.publish({"app.py": f"PORT = {8000 + day}\n"})
            if (day in PAUSED) != (day - 1 in PAUSED):
                entries.set_pause(StateDir.of(world.state, digest), Pause(day in PAUSED, world.now))
        if day not in ASLEEP:
            fix_docs(api, day)
            world.fire(path=drift)
            summarise(world, api, day)
            for path in (digest, summary):
                world.fire(path=path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder, and leave it")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        world, api = World(given.keep or scratch, "digest"), Api()
        world.serve(api)
        app = World(world.root, "docs-drift")
        app.env = world.env
        github = GitHub(repos := Repos(app))
        os.environ.clear()
        os.environ.update(world.env)
        time.tzset()
        simulate(world, api, repos)
        api.close()
        github.close()
        assert not api.faults + github.faults, api.faults + github.faults
        with Browser(world.tmp) as browser:
            browser.show(Path(world.json("report")["path"]), width=1040)
            (ROOT / "docs/report.png").write_bytes(browser.screenshot())


if __name__ == "__main__":
    main()
