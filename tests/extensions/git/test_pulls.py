"""One pull request, through the real gh."""

import pytest

from loopcron.extensions.git.pull_requests import parts_of
from support.github import TOKEN, URL
from support.repos import BRANCH

DAYS = ["2027-01-15", "2027-01-16", "2027-01-17"]
PR = "pr = true"


def test_one_pull_request_is_opened_and_kept_up_to_date(world, repos, github):
    github.add("From a fork", "Same name", fork=True)
    repos.git("remote", "add", "upstream", "https://github.com/other/app.git")
    repos.daily(PR, before="echo Ask @someone about $LOOPCRON_DATE, token: $GH_TOKEN.; ")
    assert f"Opened {URL}/pull/2" in repos.run_on(0).reason
    pull = github.pulls[1]
    assert pull["title"] == "It is done" and "    Verdict: 1 check passed." in pull["body"]
    assert f"    The worker's note: Ask @someone about {DAYS[0]}, token: ." in pull["body"]
    pull["body"] = f"A person's preface\n{pull['body']}".replace("\n", "\r\n")
    assert repos.run_on(0).outcome == "met" and not github.changes
    assert f"Updated {URL}/pull/2" in repos.run_on(1).reason and len(github.pulls) == 2
    assert pull["body"].startswith("A person's preface\n") and all(day in pull["body"] for day in DAYS[:2])
    assert TOKEN not in str(github.pulls)


def test_a_squashed_pull_request_with_a_person_s_commit_is_followed_by_a_new_one(world, repos, github):
    repos.daily(PR)
    repos.run_on(0)
    repos.colleague(BRANCH, {"theirs": "x"})
    github.end("MERGED"), repos.merge("squash")
    repos.colleague("main", {"theirs": "edited since"})
    assert repos.run_on(0).outcome == "met" and github.states == ["MERGED"]
    assert repos.run_on(1).outcome == "met" and github.states == ["MERGED", "OPEN"]
    assert repos.offered == [DAYS[1]] and repos.there("rev-list", "--count", f"main..{BRANCH}") == "1"


def test_a_commit_pushed_after_the_merge_is_carried_over(world, repos, github):
    repos.daily(PR)
    repos.run_on(0)
    github.end("MERGED"), repos.merge("squash")
    late = repos.colleague(BRANCH, {"late": "x"})
    repos.colleague("main", {DAYS[0]: "edited since"})
    assert repos.run_on(1).outcome == "met" and repos.offered == [DAYS[1], "late"]
    assert late in repos.there("rev-list", BRANCH)


def test_work_begun_before_the_merge_is_not_bought_again(world, repos, github):
    repos.daily(PR)
    repos.run_on(0)
    repos.loop("echo x >> two", "test $(wc -l < two) = 2", PR)
    assert world.run(max_rounds=1).outcome == "yielded"
    github.end("MERGED"), repos.merge("squash", delete=True)
    assert world.run().outcome == "met" and repos.rounds == 3 and github.states == ["MERGED", "OPEN"]
    assert repos.offered == ["two"] and repos.there("rev-list", "--count", f"main..{BRANCH}") == "1"


def test_closed_work_is_not_proposed_again_until_there_is_more(world, repos, github):
    repos.daily(PR)
    repos.run_on(0)
    github.end("CLOSED")
    closed = repos.pushed
    repos.colleague("main", {"other": "x"})
    assert repos.run_on(0).outcome == "met" and (github.states, repos.pushed, repos.rounds) == (["CLOSED"], closed, 1)
    assert repos.run_on(1).outcome == "met" and github.states == ["CLOSED", "OPEN"]
    repos.run_on(1)
    assert "includes the commits of #1" in github.pulls[1]["body"]


def test_closing_and_deleting_starts_over(world, repos, github):
    repos.daily(PR)
    repos.run_on(0)
    github.end("CLOSED"), repos.there("branch", "-D", BRANCH)
    assert repos.run_on(1).outcome == "met" and repos.offered == [DAYS[1]] and repos.files(*repos.shelf) == [DAYS[0]]
    assert github.states == ["CLOSED", "OPEN"] and "#1" not in github.pulls[1]["body"]


def test_a_pull_request_that_the_base_has_overtaken_is_closed(world, repos, github):
    repos.loop(git=PR)
    world.run()
    repos.colleague("main", {"done": "another way"})
    assert f"Closed {URL}/pull/1" in world.run().reason and github.states == ["CLOSED"] and repos.rounds == 1


def test_a_logged_out_or_missing_gh_buys_no_work(world, repos, github):
    repos.loop(git=PR)
    world.env["GH_TOKEN"] = "ghp_revoked0123456789"
    exit = world.run()
    assert exit.outcome == "blocked" and "Bad credentials" in exit.reason and "gh auth login" in exit.reason
    (world.bin / "gh").unlink()
    (world.bin / "git").symlink_to("/usr/bin/git")
    repos.git("remote", "set-url", "origin", repos.remote)
    world.env["PATH"] = str(world.bin)
    assert "needs gh" in world.run().reason and repos.rounds == 0


def test_a_repository_that_the_token_cannot_see_is_no_passing_fault(world, repos, github):
    repos.loop(git=PR)
    github.failing = {"PullRequestList": "Could not resolve to a Repository with the name 'acme/app'."}
    assert (world.run().outcome, repos.rounds) == ("blocked", 0)


def test_its_pull_request_is_found_behind_pages_of_forks(world, repos, github):
    repos.daily(PR)
    repos.run_on(0)
    for _ in range(130):
        github.add("From a fork", "Same name", fork=True)
    assert f"Updated {URL}/pull/1" in repos.run_on(1).reason


def test_a_merge_into_another_base_takes_nothing_off_the_branch(world, repos, github):
    repos.daily(PR)
    repos.run_on(0)
    github.end("CLOSED")
    theirs = repos.colleague(BRANCH, {"theirs": "x"})
    github.add("Try it on staging", "", base="staging"), github.end("MERGED")
    assert repos.run_on(1).outcome == "met" and theirs in repos.there("rev-list", BRANCH)
    assert repos.offered == [*DAYS[:2], "theirs"]


def test_the_title_and_the_description_are_ones_that_github_takes(world, repos, github):
    repos.there("branch", BRANCH, "main"), repos.colleague(BRANCH)
    for _ in range(10):
        repos.git("commit", "--allow-empty", "-m", "@\n" * 2000, cwd=repos.clone)
    repos.git("push", cwd=repos.clone)
    path = repos.loop(git=PR)
    path.write_text(path.read_text().replace("'It is done'", '"#\\n---\\n# It is done"'))
    assert world.run().outcome == "met"
    assert github.pulls[0]["title"] == "It is done" and "\n@" not in github.pulls[0]["body"]


def test_an_enterprise_server_is_found_behind_a_short_address(world, repos, github):
    world.env["GH_ENTERPRISE_TOKEN"] = world.env.pop("GH_TOKEN")
    world.script(ssh := world.bin / "ssh", ssh.read_text().replace("github.com", "ssh.corp.invalid"))
    repos.git("config", "url.git@work.invalid:acme/.insteadOf", "acme:")
    repos.git("remote", "set-url", "origin", "acme:app")
    repos.loop(git=PR)
    assert world.run().outcome == "met" and github.states == ["OPEN"] and github.hosts == {"ssh.corp.invalid"}


@pytest.mark.parametrize("fault", [502, "was submitted too quickly"])
def test_an_outage_between_push_and_pull_request_only_delays_it(world, repos, github, fault):
    repos.loop(git=PR)
    github.failing = {"PullRequestCreate": fault}
    assert world.run().outcome == "deferred" and repos.pushed and not github.pulls
    github.failing = {}
    assert world.run().outcome == "met" and github.states == ["OPEN"] and repos.rounds == 1


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://x-access-token:secret@github.com/acme/app.git", "github.com/acme/app"),
        ("git@github.com:acme/app.js.git", "github.com/acme/app.js"),
        ("ssh://git@ssh.github.com:443/acme/app", "ssh.github.com/acme/app"),
        ("https://git.example.com/acme/app/", "git.example.com/acme/app"),
        ("work:acme/app.git", "work/acme/app"),
        ("repos/acme/app.git", ""),
        ("/srv/acme/app.git", ""),
    ],
)
def test_gh_is_told_the_repository_of_the_remote(url, name):
    assert "/".join(parts_of(url) or ()) == name
