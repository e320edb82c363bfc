import json
import subprocess

import pytest

from loopcron.authoring import project
from loopcron.authoring.discover import Sign, candidates
from loopcron.errors import LoopcronError


def commit(world, *messages):
    git = ["git", "-C", world.project, "-c", "user.name=T", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for message in messages:
        world.write("file", message)
        subprocess.run([*git, "add", "file"], check=True)
        subprocess.run([*git, "commit", "-qm", message], check=True)


def discovered(cli, *more):
    found = json.loads(cli("discover", "--json", *more).stdout)
    return [{each["wish"]: each for each in found[part]} for part in ("repeated", "leads")]


def test_it_takes_two_to_be_repeated_and_the_evidence_is_shown(world, cli):
    commit(world, "Bump left-pad from 1.0 to 1.1", "wip", "fix", "wip", "Update deps\n\nLoopcron-Loop: deps")
    world.write("scripts/update-deps.sh", "")
    assert "Nothing fits" in cli("discover").output
    commit(world, "Upgrade dependencies", "Import prices for 2026-11", "Import prices for 2026-12")
    world.write(
        ".github/workflows/a.yml", "name: Links\non:\n  schedule:\n    - cron: '0 4 * * 1'\n  - run: npm update"
    )
    world.crontab.write_text("MAILTO=me\n# 1 1 * * * old\n5 3 * * * backup --token=9f8e7d6c5b4a\n")
    repeated, leads = discovered(cli)
    assert list(repeated) == ["Keep the dependencies up to date", "Import prices for 2026-12"]
    deps = repeated["Keep the dependencies up to date"]
    assert deps["times"] == 2
    assert [sign["place"] for sign in deps["evidence"]][2:] == [".github/workflows/a.yml:5", "scripts/update-deps.sh"]
    assert list(leads) == ["Links", "backup --token=[secret]"]
    said = cli("discover").output
    print(said)
    assert "Upgrade dependencies" in said and "loopcron craft 'Keep the dependencies up to date'" in said


def test_releases_are_no_upgrades_and_old_work_is_no_chore(world, cli, monkeypatch):
    with monkeypatch.context() as long_ago:
        long_ago.setenv("GIT_COMMITTER_DATE", "2015-01-01T00:00:00Z")
        commit(world, "Fix typos", "Fix a typo")
    commit(world, "Bump version to 8.4", "8.4.1", "deps: qs@6.1", "build: mocha@10.2")
    commit(world, "R\u00e9sum\u00e9 du mois", "RE\u0301SUME\u0301 du  mois")
    assert [each["times"] for each in discovered(cli)[0].values()] == [2, 2, 2]
    assert {"Prepare the next release", "Keep the dependencies up to date"} < discovered(cli)[0].keys()


def test_steady_work_comes_before_a_burst():
    burst = [Sign("commit", "a", "Convert a page to MyST", "2026-09-01")] * 5
    steady = [Sign("commit", "b", "Import the prices", f"2026-0{month}-01") for month in (1, 2)]
    people = [Sign("commit", "c", f"Add {name} as a triager", "2026-01-01") for name in ("Al", "Bo")]
    assert [each.wish for each in candidates(burst + steady + people)] == [
        "Import the prices",
        "Convert a page to MyST",
    ]


def test_a_projects_files_are_read_however_they_were_saved(world, cli):
    workflow = world.write(".github/workflows/a.yml", "")
    workflow.write_bytes(b"\xef\xbb\xbfname: Links  # caf\xe9\r\non:\r\n  schedule:\r\n    - cron: 0 4 * * 1\r\n")
    (world.project / "makefile").write_bytes(b"# caf\xe9\r\ntest:\r\n\tpytest\r\n")
    assert list(discovered(cli)[1]) == ["Links"]
    assert [task.command for task in project.checks(world.project)] == ["make test"]


def test_outside_a_repository_it_says_what_it_could_not_read(cli):
    said = cli("discover").output
    assert "No commits could be read" in said and "Nothing fits" in said


def test_transcripts_are_read_only_when_named_and_copies_count_once(world, cli):
    def said(text, day, **more):
        return json.dumps({"type": "user", "timestamp": f"2026-12-0{day}", "message": {"content": text}, **more}) + "\n"

    ask, result = "Summarise the week's support tickets", [{"type": "tool_result", "content": "Total of all rows"}]
    noise = lambda day: said(result, day) + said("Some injected words", day, isMeta=True) + "{torn\n[]\n"  # noqa: E731
    world.write("logs/a.jsonl", said(ask, 1) + said(ask, 2) + noise(1))
    world.write("logs/fork.jsonl", said(ask, 1) + noise(2))
    assert discovered(cli, "--transcripts", "logs") == [{}, {}]
    world.write("logs/b.jsonl", said([{"type": "text", "text": f"Please {ask.lower()}"}], 3))
    assert list(discovered(cli, "--transcripts", "logs")[0]) == [ask] and discovered(cli) == [{}, {}]


def test_a_huge_transcript_is_refused(world, cli):
    with open(world.project / "huge.jsonl", "wb") as file:
        file.truncate(100_000_001)
    with pytest.raises(LoopcronError, match="larger than 100,000,000 bytes"):
        cli("discover", "--transcripts", ".")
