"""What keeps a file or a token out of a commit, and what does not."""

import json

from support.repos import BRANCH

TOKEN = "ghp_" + "Zx81Qw7Er5Ty" * 3


def run(world, work):
    world.write(world.home / "value", TOKEN)
    worker = json.dumps(["sh", "-c", f"S=$(cat $HOME/value); {work}; echo x > done"])
    top = "goal = 'g'\nchecks = ['test -f done']\nverify = false\nlimits.rounds = 1"
    world.loop(f"{top}\n[execute]\ncommand = {worker}\n[git]\nbranch = '{BRANCH}'")
    return world.run()


def test_a_token_that_was_there_may_be_moved_and_its_line_edited(world, repos):
    repos.publish({"a.py": f"x = '{TOKEN}'\n"})
    assert run(world, "echo y = $S > a.py; echo z = $S > b.py").outcome == "met"
    assert repos.files() == ["a.py", "b.py", "done"]


def test_a_new_token_in_a_tracked_file_of_settings_is_refused(world, repos):
    repos.publish({".npmrc": "save-exact=true\n"})
    exit = run(world, "echo _authToken=$S >> .npmrc")
    assert ".npmrc holds a secret" in exit.reason
    assert TOKEN not in exit.reason


def test_a_secret_file_is_left_out_even_if_the_worker_commits_it(world, repos):
    commit = "git add -A; git -c user.name=a -c user.email=a@b commit -qm keys"
    work = f"mkdir tests; echo TOKEN=$S | tee .netrc > tests/prod.env; echo fund=false > .npmrc; {commit}"
    assert run(world, work).outcome == "met"
    assert repos.files() == [".npmrc", "done"]
