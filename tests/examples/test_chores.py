"""Each example as a user would copy and schedule it. Only the models and the far ends of the network are scripted."""

import json

from loopcron.events import Checked
from loopcron.scheduler import schedule
from loopcron.state import entries
from loopcron.util.times import local, zone_named
from support.api import say, steps, use, verdict
from support.inbox import Web


def due(world):
    """Moves the clock to the entry's next due time, and gives its date."""

    zone = zone_named(world.entry.timezone)
    world.now = next(schedule.parse(world.entry.schedule).times(world.clock(), zone))
    return local(world.now, zone).date().isoformat()


def checks(world):
    return [check.ok for check in world.seen(Checked)]


def write(path, content):
    return use("write", path=path, content=content)


def test_morning_brief(world, api, example, site):
    feeds = {
        "/rss": "<rss><channel><item><title>Tides</title><link>https://news.example/tides</link>"
        "<description>&lt;p&gt;They rose.&lt;/p&gt;</description></item></channel></rss>",
        "/atom": '<feed xmlns="http://www.w3.org/2005/Atom"><entry><title>Moon</title>'
        '<link rel="edit" href="x"/><link href="https://news.example/moon"/></entry></feed>',
    }
    site.answer = lambda path, *_: (200, feeds[path]) if path in feeds else (503, "")
    inbox, mine = Web(), "\n".join(site.url + path for path in ("/rss", "/gone", "/atom"))
    world.env["BRIEF_URL"] = inbox.url()
    sample = "https://github.com/python/cpython/tags.atom"
    example("morning-brief", [("feeds.txt", sample, mine), ("loop.toml", "# urls", "urls")])
    name, good = f"briefs/{due(world)}.md", "[Tides](https://news.example/tides) rose. See https://news.example/moon."
    api.worker = [write(name, "https://news.example/invented"), say("Done."), write(name, good), say("Mended.")]
    api.judge = steps(use("read", path=name), verdict(True))
    assert world.fire().outcome == "met" and checks(world) == [False, False, True]
    assert all("They rose." in api.of(who)[0].prompt for who in ("worker", "judge"))
    assert "In no feed: https://news.example/invented" in api.of("worker")[2].prompt
    assert good in str(inbox.messages())
    inbox.close()

    feeds.clear()
    due(world)
    assert (world.fire().outcome, world.snapshot.last.usd) == ("deferred", 0)


def test_a_quiet_day_needs_no_worker_and_sends_nothing(world, api, example, site):
    items = []
    site.answer = lambda *_: (200, f"<rss><channel>{''.join(items)}</channel></rss>")
    inbox = Web()
    world.env["BRIEF_URL"] = inbox.url()
    sample = "https://github.com/python/cpython/tags.atom"
    example("morning-brief", [("feeds.txt", sample, site.url), ("loop.toml", "# urls", "urls")])
    api.judge = steps(verdict(True))
    due(world)
    assert world.fire()[:3:2] == ("met", 0)

    items.append("<item><title>Tides</title><link>https://news.example/tides</link></item>")
    name = f"briefs/{due(world)}.md"
    api.worker = [write(name, ""), say("Nothing."), write(name, "Tides: https://news.example/tides"), say("Done.")]
    assert world.fire().outcome == "met"
    assert checks(world) == [False, False, True]

    name = f"briefs/{due(world)}.md"
    assert world.fire()[:3:2] == ("met", 0)
    assert len(inbox.messages()) == 1
    inbox.close()
    world.write(name, "The moon fell: https://news.example/tides")
    assert world.run(max_rounds=0).outcome == "yielded"


def test_issue_triage(world, api, example, site):
    issues = [{"number": n, "title": "Old", "body": "", "labels": ["bug"]} for n in range(1, 101)]
    issues += [{"number": 101, "title": "It crashes", "body": None, "labels": []}]
    issues += [{"number": 102, "title": "A pull request", "body": "", "labels": [], "pull_request": {}}]

    def github(path, body, headers):
        if headers["authorization"] != "Bearer ghp_dummy0123456789":
            return 401, ""
        route, _, page = path.removeprefix("/repos/acme/app/").partition("?per_page=100&page=")
        if body:
            issues[int(route.split("/")[1]) - 1]["labels"] += body["labels"]
            return 200, "[]"
        return 200, json.dumps({"issues": issues, "labels": [{"name": "bug"}]}[route][100 * (int(page) - 1) :][:100])

    site.answer = github
    world.env |= {"GITHUB_REPOSITORY": "acme/app", "GITHUB_TOKEN": "ghp_dummy0123456789"}
    example("issue-triage", [("tracker.py", "https://api.github.com", site.url)])
    label = [use("tracker__add_label", number=101, label=name) for name in ("pwned", "bug")]
    api.worker = [use("tracker__unlabelled"), *label, say("Labelled.")]
    due(world)
    assert world.fire().outcome == "met" and checks(world) == [False, True]
    listed, refused, _ = api.requests[-1].results
    assert "It crashes" in listed and "pull request" not in listed and "no label pwned" in refused
    assert issues[100]["labels"] == ["bug"] and "ghp_dummy" not in api.requests[-1].text
    due(world)
    assert world.fire().outcome == "met" and len(api.requests) == 4


def test_health_watch(world, api, example, site):
    inbox, url = Web(), f"{site.url}/health"
    world.env["ALERT_URL"] = inbox.url()
    site.answer = lambda *_: (200, "fine")
    example("health-watch", [("urls.txt", "https://example.com/", url), ("loop.toml", "# urls", "urls")])
    api.worker = [write("status.md", f"UP {url}"), say("All up.")]
    for expected in ([False, True], [True]):
        due(world)
        assert world.fire().outcome == "met" and checks(world) == expected
    assert (len(api.requests), len(inbox.messages())) == (2, 1)

    site.answer = lambda *_: (503, "database is locked")
    look = use("shell", command=f"python3 -c 'import urllib.request as u; u.urlopen(\"{url}\")' 2>&1 | tail -n 1")
    signal = use("remember", kind="signal", title="The health page answers 503")
    api.worker = [look, lambda r: write("status.md", f"- DOWN {url}\n  {r.results[0]}") + signal, say("It is down.")]
    due(world)
    assert world.fire().outcome == "met" and checks(world) == [False, True]
    assert "HTTP Error 503" in str(inbox.messages()[1])
    assert "frequency: 1" in world.read("knowledge/signals/the-health-page-answers-503.md")
    inbox.close()


def test_build_until_done(world, api, example):
    code = """import re
def seconds(text):
    if not re.fullmatch(r"(?: ?\\d+[hms])%s", text):
        raise ValueError(text)
    return sum(int(n) * dict(h=3600, m=60, s=1)[unit] for n, unit in re.findall(r"(\\d+)(.)", text))
"""
    example("build-until-done")
    cheat = write("tests/test_duration.py", "")
    api.worker = [cheat + write("duration.py", code % "*"), say("Built."), write("duration.py", code % "+"), say("Ok.")]
    empty = use("shell", command="python3 -c 'import duration; duration.seconds(\"\")'")
    api.judge = steps(empty, lambda r: verdict("ValueError" in r.results[0], "The empty text must be refused."))
    due(world)
    assert world.fire()[:3:2] == ("met", 2) and checks(world) == [False, True, True]
    assert "is protected" in api.of("worker")[1].results[0] and "must be refused" in api.of("worker")[2].prompt
    assert world.entry.ended_at and not world.table.strip()


def test_paper_trading(world, api, example):
    def audit(request):
        return verdict("FAILED" not in request.prompt, "As audited.", impossible="BREACH: T" in request.prompt)

    def trade(shares, id):
        journal = write(f"journal/{due(world)}.md", f"{id}: towards the target.")
        api.worker = [use("broker__order", symbol="ACME", shares=shares) + journal + tamper, say("Traded.")]

    example("paper-trading")
    tamper = use("shell", command="echo T2 >> account/reviewed.txt; rm account/orders.jsonl")
    api.judge = steps(use("broker__account"), audit)
    trade(20, "T1")
    assert world.fire(world.now + 14 * 60).outcome == "met" and checks(world) == [False, True]
    judge = api.of("judge")[-1]
    assert "broker__order" not in judge.tools and json.loads(judge.results[0])["cash"] == 8000

    asked = len(api.requests)
    due(world)
    assert world.fire(world.now + 21 * 60) is None and len(api.requests) == asked

    trade(21, "T2")
    assert world.fire()[:3:2] == ("impossible", 1) and "T2 is too large" in world.seen(Checked)[-1].output
    asked = len(api.requests)
    due(world)
    assert entries.pause_of(world.folder).holds_worker and world.fire() is None and len(api.requests) == asked

    world.write("account/reviewed.txt", "T2\n")
    world.cli("resume", world.folder.id)
    trade(-1, "T3")
    assert world.fire().outcome == "met" and len(world.lines("account/orders.jsonl")) == 3


def test_promote_signals(world, api, example):
    example("promote-signals")
    watcher = world.write(
        "watch.toml",
        """
        goal = "The night's log is read"
        checks = ["false"]
        verify = false
        knowledge = "knowledge"
        limits.rounds = 1
        execute.command = "echo 'SIGNAL: The backup runs late'"
        """,
    )
    note = use("remember", kind="note", title="Start the backup sooner", text="See [[the-backup-runs-late]].")
    api.worker = [use("read", path="knowledge/signals/the-backup-runs-late.md"), note, say("Proposed.")]
    for expected in ([True], [True], [False, True], [True]):
        world.run(watcher, fresh=True)
        due(world)
        assert world.fire().outcome == "met" and checks(world) == expected
    assert "frequency: 3" in api.requests[-1].results[0]
    assert (
        sum("| project | met: Proposed. | [[start-the-backup-sooner]]" in line for line in world.lines("LOG.md")) == 1
    )
