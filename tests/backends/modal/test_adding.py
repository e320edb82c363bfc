"""What `add` sends to Modal, what it says, and how it fails."""

import importlib.metadata
import os
import socket
import subprocess
import sys

import pytest

from loopcron import config
from support.api import say, steps, use
from support.world import KEY, until

GVISOR = """#!/bin/sh
for word; do
    case $word in
    --unshare-net|--unshare-all) echo "bwrap: loopback: Failed RTM_NEWADDR: No child processes" >&2; exit 1;;
    --overlay*|--tmp-overlay) echo "bwrap: Unknown option $word" >&2; exit 1;;
    esac
done
exec /opt/bwrap "$@"
"""
"""Debian 12's bubblewrap, as it is reported to behave under gVisor."""


def nothing_is_left(world, cloud):
    return not (cloud.deployed() or any(cloud.names.values()) or list(world.state.glob("loops/*")))


def test_the_app_has_the_schedule_image_timeout_and_secret_that_the_loop_calls_for(world, cloud, api):
    world.loop("""
        goal = "It is done"
        checks = [{ run = "true", timeout = "1m" }]
        env = ["BROKER"]
        [limits]
        rounds = 2
        timeout = "10m"
        [modal]
        apt = ["jq"]
        pip = ["pandas>=2; python_version > '3'"]
    """)
    cloud.add(
        "--tz",
        "Asia/Kathmandu",
        schedule="5,35 8 * * 1-5",
        env={"BROKER": "b", "no_proxy": "localhost"},
    )
    tick = cloud.function(cloud.id).function
    assert (tick.schedule.cron.cron_string, tick.schedule.cron.timezone) == ("5,35 * * * *", "Asia/Kathmandu")
    assert tick.timeout_secs == (3 * (1 + 2 * 10) + 2 * 10 + 10) * 60
    assert not cloud.function(cloud.id, "command").function.HasField("schedule")
    steps = [step for image in cloud.images.values() for step in image.dockerfile_commands]
    assert "RUN apt-get install -y bubblewrap git jq" in steps
    (pip,) = (step for step in steps if "pandas" in step)
    assert f" anthropic=={importlib.metadata.version('anthropic')} " in pip and "pytest" not in pip
    assert """'pandas>=2; python_version > '"'"'3'"'"''""" in pip
    kept = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": api.url, "BROKER": "b"}
    assert cloud.named("st", cloud.id) == {**kept, "LOOPCRON_KEPT": " ".join(kept)}
    assert KEY not in str([request for name, _, request in cloud.log if not name.startswith("Secret")])


def test_the_timeout_is_at_most_the_day_that_modal_allows(world):
    from loopcron_backends.modal.app import timeout_of

    assert timeout_of(config.load(world.chore("true", extra='[limits]\ntimeout = "9h"'))) == 24 * 3600


def test_ignored_and_secret_files_stay_here_and_add_says_so(world, cloud):
    world.loop("""
        goal = { file = "../goal.md" }
        checks = ["sh ../tools/check.sh", "/bin/true"]
        verify = false
        redact = ["private/**"]
        readable = ["../data"]
        [execute]
        command = "true"
    """)
    secret = (".env", "deploy.key", "secrets/a", "private/b")
    ignored = ("out/big.bin", ".git/config", "node_modules/x/index.js")
    for name in (*secret, *ignored, "../data/table.csv", "../tools/other.sh"):
        world.write(name, "stays-here")
    for name in ("../goal.md", "../tools/check.sh", "src/ü ö.py"):
        world.write(name, "goes")
    world.write(".gitignore", "out/\nloop.toml\n")
    (world.project / "link").symlink_to(world.home / "data/table.csv")
    dry = cloud.add("--dry-run", due=False).stdout
    assert not cloud.log and 'modal.Cron("* * * * *", timezone="UTC")' in dry
    said = cloud.add().stdout
    assert set(cloud.files()) == {"loop.toml", ".gitignore", "src/ü ö.py"}
    assert (cloud.workspace() / "../goal.md").exists() and (cloud.workspace() / "../tools/check.sh").exists()
    assert not [
        path for path in cloud.named("vo", cloud.id).rglob("*") if path.is_file() and b"stays-" in path.read_bytes()
    ]
    for output in (dry, said):
        lines = [" ".join(line.split()) for line in output.splitlines()]
        assert "not sent secret: .env, deploy.key, private, secrets" in lines
        assert {"ignored: .git, node_modules, out", "links and special files: link"} < set(lines)
        assert f"outside the workspace: {world.home}/data" in lines
        assert "All of those are open to the worker, `sh ../tools/check.sh`, `/bin/true`" in lines


@pytest.mark.parametrize(
    ("top", "extra", "said"),
    [
        ('workspace = "~/project"', "", "by a path that holds only on this machine"),
        ("", '[modal]\napt = ["jq\\nRUN id"]', "takes names of packages"),
        ("", '[modal]\npip = ["--index-url=x"]', "takes names of packages"),
    ],
)
def test_a_loop_that_cannot_travel_is_refused_before_modal_is_asked(world, cloud, top, extra, said):
    world.chore("true", top=top, extra=extra)
    assert said in cloud.add(code=1).stderr
    assert not cloud.log


def test_without_a_token_or_a_server_add_fails_and_list_shows_the_other_entries(world, cloud):
    world.chore("true")
    assert "`modal token new`" in cloud.add(env={"MODAL_TOKEN_ID": None, "MODAL_TOKEN_SECRET": None}, code=6).stderr
    assert nothing_is_left(world, cloud) and not cloud.log
    world.add("@daily", path=world.write("other.toml", world.read("loop.toml")))
    cloud.add()
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        away = {"MODAL_SERVER_URL": f"http://127.0.0.1:{dead.getsockname()[1]}"}
        with world.start("add", "* * * * *", "--until", "forever", env=away) as adding:
            rows = world.json("list", env=away)
            assert "did not answer in 8 seconds" in adding.communicate(timeout=45)[1]  # the client alone takes 57
    assert [(row["name"], row["state"]) for row in rows] == [("other", "ok"), ("project", "unknown")]


@pytest.mark.parametrize("method", ["ImageGetOrCreate", "VolumePutFiles", "SecretUpdate"])
def test_an_add_that_fails_at_any_step_leaves_nothing(world, cloud, method):
    world.chore("true")
    cloud.refused.add(method)
    assert f"{method} is refused" in cloud.add(code=1).stderr
    assert nothing_is_left(world, cloud)


@pytest.mark.parametrize(
    ("extra", "value", "said"),
    [('[modal]\napt = ["no-such-package"]', "t0k", "`modal image logs im-"), ("", "caf\udce9", "TOKEN is not UTF-8")],
)
def test_an_image_or_a_secret_that_cannot_be_made_is_explained(world, cloud, extra, value, said):
    world.chore("true", top='env = ["TOKEN"]', extra=extra)
    assert said in cloud.add(code=1, env={"TOKEN": value}).stderr
    assert nothing_is_left(world, cloud)


def test_modal_is_told_nothing_of_the_repository_that_add_is_run_in(world, cloud):
    world.chore("true")
    git = "git init; git -c user.name=Ann -c user.email=ann@example.invalid commit --allow-empty -m First; "
    git += "git remote add origin https://ann:t0ken@example.invalid/x.git"
    subprocess.run(["sh", "-ec", git], cwd=world.project, capture_output=True, check=True)
    cloud.add()
    assert "example.invalid" not in str([request for _, _, request in cloud.log])


def test_checks_are_rehearsed_in_the_container_not_here(world, cloud):
    world.script(world.bin / "only-here", "true")
    world.chore("true", check="only-here")
    assert "On Modal: The check `only-here` cannot run" in cloud.add(rehearse=True, code=6).stderr
    assert nothing_is_left(world, cloud)


def test_under_gvisors_limits_the_shell_is_still_offline_and_sees_no_key_state_or_volume(world, cloud, api, sandbox):
    look = "env; ls /loopcron/state /mnt/loopcron; cat /proc/[0-9]*/environ; "
    look += "cut -d: -f1 -s /proc/net/dev | xargs echo nets"
    api.worker = steps(use("shell", command=f"({look}) > seen 2>&1"), say("Done."))
    world.loop('goal = "Look"\nchecks = ["touch litter; test -s seen"]\nverify = false')
    cloud.container_options["bwrap"] = world.script(world.root / "gvisor-bwrap", GVISOR)
    added = cloud.add(rehearse=True)
    assert added.stderr == "" and "test -s seen: fails now" in added.stdout
    cloud.wake().wait()
    seen = cloud.files()["seen"]
    assert (cloud.snapshot["last"]["outcome"], set(cloud.files())) == ("met", {"loop.toml", "seen"})
    assert KEY not in seen and "MODAL_" not in seen and seen.count("No such file") == 2 and "nets lo\n" in seen


def test_where_no_sandbox_works_a_models_code_is_not_run(world, cloud, api):
    cloud.container_options["bwrap"] = world.script(world.root / "no-bwrap", "echo 'bwrap: no userns' >&2; exit 1")
    world.loop('goal = "Look"\nchecks = ["true"]\nenv = ["LOOPCRON_SANDBOX"]')
    no_landlock = {"LOOPCRON_SANDBOX": "bubblewrap"}  # as under gVisor
    assert "would run a model's code unconfined" in cloud.add(rehearse=True, env=no_landlock, code=6).stderr
    world.loop('goal = "Look"\nenv = ["LOOPCRON_SANDBOX"]')
    assert "On Modal: The agents will have no shell" in cloud.add(rehearse=True, env=no_landlock).stderr


def test_an_entry_is_not_taken_for_gone_in_another_modal_environment(world, cloud):
    world.chore("true")
    cloud.add()
    cloud.environment = "en-second"
    assert "MODAL_PROFILE" in world.cli("remove", cloud.id, code=1).stderr
    assert [row["state"] for row in world.json("list")] == ["unknown"]
    world.cli("remove", cloud.id, "--forget")
    assert (world.json("list"), world.entry.ended) == ([], "forgotten")


def test_a_loop_that_is_running_here_is_not_sent(world, cloud, waiting):
    with world.start("run") as running:
        until((world.project / "started").exists)
        refused = cloud.add(code=75)
        world.write("go", "")
        running.communicate()
    assert "is running this loop here" in refused.stderr and (world.entry, cloud.deployed()) == (None, {})


def test_local_entries_never_import_modal_and_a_missing_extra_names_its_install_command(world):
    def cli(*arguments):
        # None makes the module unfindable, as when it is not installed.
        start = "import sys; sys.modules['modal'] = None; from loopcron.cli import main; code = main(sys.argv[1:]); "
        tell = "print(any('backends.modal' in name for name in sys.modules)); sys.exit(code)"
        argv = [sys.executable, "-c", start + tell, *arguments]
        return subprocess.run(argv, cwd=world.project, env=os.environ, capture_output=True, text=True)

    world.chore("touch done")
    refused = cli("add", "@daily", "--until", "forever", "--backend", "modal")
    assert refused.returncode == 1 and "pip install 'modal>=1.6.3,<2'" in refused.stderr
    for command in ("add @daily --until forever --backend crontab", "list", "run", "status", "pause", "remove project"):
        done = cli(*command.split())
        assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "False"), done.stderr


def test_a_line_left_in_the_old_backend_is_a_stray_and_goes_with_the_entry(world, cloud):
    world.chore("true")
    world.add("@daily")
    line = world.table
    cloud.add("--replace")
    world.crontab.write_bytes(line)
    assert {(row["backend"], row["state"]) for row in world.json("list")} == {("crontab", "stray"), ("modal", "ok")}
    world.cli("remove", cloud.id)
    assert (world.table, cloud.deployed()) == (b"", {})
