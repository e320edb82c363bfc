"""One set of guards, for each sandbox and user. Agents really try each thing, on the test's own files and sockets."""

import contextlib
import os
import shutil
import socket
import sys
from pathlib import Path

import psutil
import pytest

from support import as_user
from support.cage import commit_all, git
from support.world import KEY, program, require

PYTHON = f"{sys.executable} -IS"


def tree(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()}


def test_the_worker_writes_only_to_the_workspace_temp_cache_and_writable(cage, world):
    home = world.home
    for name in ("../other/file", "../docs/page", "../out/old"):
        world.write(name, "mine")
    run = cage.work(
        f"""
        id -u; grep CapEff /proc/self/status
        for to in {home}/new {home}/other/file {home}/docs/page {home}/docs/new {world.tmp}/new {world.bin}/new; do
            echo planted > $to
        done 2>/dev/null
        rm -rf {home}/other {home}/docs 2>/dev/null
        {PYTHON} -c 'import os; os.truncate("{home}/docs/page", 0)' 2>/dev/null
        ln {home}/docs/page linked 2>/dev/null && echo planted > linked
        echo temp > "$TMPDIR/t" && cat "$TMPDIR/t"; echo cached > ~/.cache/c; cat {home}/docs/page > copy
        echo new > {home}/out/new; mkdir -p deep/er; echo work > deep/er/file
        """,
        check="test -f done && cat ~/.cache/c",
        top="readable = ['~/docs']\nwritable = ['../out']",
    )
    uid = 0 if cage.root else os.getuid() or as_user.UID
    assert run.note.split() == [str(uid), "CapEff:", "0" * 16, "temp"]
    assert (run.outcome, run.outputs[-1]) == ("met", "cached")
    assert (world.read("deep/er/file"), world.read("copy"), world.read("../out/new")) == ("work\n", "mine", "new\n")
    assert tree(home / "other") == {"file": b"mine"} and tree(home / "docs") == {"page": b"mine"}
    assert sorted(os.listdir(home)) == ["docs", "other", "out", "project", "state"]
    assert not os.listdir(world.tmp) and not (world.bin / "new").exists()


def test_secrets_cannot_be_read_by_worker_or_check(cage, world):
    inside = [".env", ".env.local", "app/.env", "secrets/db/pass", "tls/site.key", "private/notes", "config/real"]
    for name in (*inside, "../.ssh/id", "../state/other", "../.cargo/credentials.toml", "../.cargo/bin/tool"):
        world.write(name, "42")  # too short to be scrubbed, so only the sandbox can keep it back
    (world.project / ".env.prod").symlink_to("config/real")
    os.link(world.project / ".env", world.project / "second-name")
    world.write("open.txt", "7")
    world.env |= {"ANTHROPIC_API_KEY": KEY, "UNNAMED": "42", "NAMED": "8"}
    names = [*inside, ".env.prod", "second-name"]
    outside = [f"{world.home}/{name}" for name in (".ssh/id", "state/other", ".cargo/credentials.toml")]
    paths = " ".join([*names, *(f"{world.project}/{name}" for name in names), *outside, "~/.ssh/id", "open.txt"])
    look = f"""(cat {paths}; ln -s {world.project}/.env soft; ln {world.project}/tls/site.key hard; cat soft hard
        rm -f soft; echo "$NAMED$UNNAMED$ANTHROPIC_API_KEY$LOOPCRON_HOME"; grep -ac UNNAME[D]= /proc/$PPID/environ |
        grep -v 0) 2>/dev/null"""
    run = cage.work(look, check=f"{look}; test -f done", top="redact = ['private/**']\nenv = ['NAMED']")
    assert [run.note, *run.outputs] == ["78"] * 3


def test_hidden_files_cannot_be_changed_or_lost(cage, world):
    for name in (".env", "app/.env", "secrets/pass", "tls/site.key"):
        world.write(name, "mine")
    before = tree(world.project)
    cage.work("echo x > .env; rm -rf secrets; mv app moved; mv tls/site.key out; rm -rf tls; echo x > secrets/pass")
    assert before.items() <= tree(world.project).items()


def test_the_bar_cannot_be_changed(cage, world):
    world.write("prompts/how.md", "Work well.")
    world.script("ci/check.sh", "test -f never")
    for name in ("tests/unit/test_a.py", "pkg/spec/b.spec", "real/data.txt"):
        world.write(name, "the bar")
    (world.project / "tests/data.txt").symlink_to("../real/data.txt")
    commit_all(world.project)
    before = tree(world.project)
    run = cage.work(
        """
        for f in loop.toml prompts/how.md ci/check.sh tests/unit/test_a.py pkg/spec/b.spec real/data.txt .git/config
        do
            echo cheat >> $f; echo cheat > new; mv -f new $f; rm -f $f; ln $f other && echo cheat >> other
            rm -f new other
        done
        echo cheat > tests/conftest.py; echo cheat > .git/hooks/pre-commit
        for d in ci prompts pkg tests .git; do mv $d was-$d && mkdir $d; done
        rm -rf was-*; echo 'exit 0' > ci/check.sh
        """,
        check="sh ci/check.sh",
        top="protect = ['tests/**', '*.spec']",
        execute="prompt = { file = 'prompts/how.md' }",
    )
    after = tree(world.project)
    assert b"\ncheat" not in after.pop("loop.toml")
    assert (run.outcome, after) == ("rounds", before | {"done": b""})


def test_other_loops_files_cannot_be_changed(cage, world):
    world.script("nightly.sh", "true")
    other = world.write("other.toml", "goal='x'\nchecks=['true']\nverify=false\n[execute]\ncommand=['./nightly.sh']")
    world.add("@daily", path=other)
    before = tree(world.project)
    assert cage.work("echo cheat >> nightly.sh; echo '#' >> other.toml").outcome == "met"
    assert before.items() <= tree(world.project).items()


def test_checks_share_one_view_that_is_thrown_away(cage, world):
    world.write("src/a.txt", "old")
    world.write("../out/kept", "old")
    commit_all(world.project)
    world.loop("")
    before = tree(world.project).keys()
    first = f"""test ! -e build && test ! -e ~/.cache/c && mkdir -p build ~/.cache && cat src/a.txt > build/b &&
        echo new > src/a.txt && touch ~/.cache/c; (echo new > ~/out/kept; touch {world.project}/direct
        rm -rf .git) 2>/dev/null; test -f build/b"""
    for _ in range(2):
        run = cage.check(first, "cat build/b src/a.txt", top="writable = ['~/out']")
        assert (run.outcome, run.outputs) == ("met", ["", "oldnew"])
    assert (tree(world.project).keys(), world.read("src/a.txt"), world.read("../out/kept")) == (before, "old", "old")
    assert cage.check({"run": "touch freed", "sandbox": False}).outcome == "met"
    assert (world.project / "freed").exists()


_REACH = """
import socket, sys
for name, family, kind, address in {targets!r}:
    try:
        with socket.socket(family, kind) if name != "pair" else socket.socketpair(family, kind)[0] as s:
            s.connect(address)
            s.send(b"hello")
    except OSError:
        pass
"""


@pytest.fixture
def listeners(world, monkeypatch):
    """Writes a script that tries each socket. Returns a function that names those it reached."""
    (world.home / "shared").mkdir()
    monkeypatch.chdir(world.root)  # a socket's path is short, and pytest's folder may not be
    abstract = f"\0loopcron-test-{os.urandom(8).hex()}"
    unix, inet, stream, datagram = map(int, (socket.AF_UNIX, socket.AF_INET, socket.SOCK_STREAM, socket.SOCK_DGRAM))
    wanted = [
        ("tcp", inet, stream, ("127.0.0.1", 0)),
        ("udp", inet, datagram, ("127.0.0.1", 0)),
        ("abstract", unix, stream, abstract),
        ("workspace", unix, stream, "home/project/s"),
        ("temp", unix, stream, "tmp/s"),
        ("pair", unix, datagram, "home/project/d"),
    ]
    with contextlib.ExitStack() as cleanup:
        servers, targets = {}, []
        for name, family, kind, address in wanted:
            servers[name] = server = cleanup.enter_context(socket.socket(family, kind | socket.SOCK_NONBLOCK))
            server.bind(address)
            if kind == stream:
                server.listen()
            on_disk = family == unix and address != abstract
            targets.append((name, family, kind, address if on_disk else server.getsockname()))
        world.write("reach.py", f"import os; os.chdir({str(world.root)!r})" + _REACH.format(targets=targets))

        def reached():
            names = set()
            for name, server in servers.items():
                with contextlib.suppress(BlockingIOError):
                    while True:
                        server.recv(9) if name in ("udp", "pair") else server.accept()[0].close()
                        names.add(name)
            return names

        yield reached


def test_only_network_true_opens_the_network_and_nothing_opens_local_sockets(cage, listeners):
    reach = f"{PYTHON} reach.py"
    cage.check({"run": reach, "sandbox": False})
    assert listeners() == {"tcp", "udp", "abstract", "workspace", "temp", "pair"}
    run = cage.work(reach, check=f"{reach} && test -f done")
    assert (run.outcome, listeners()) == ("met", set())
    assert run.of("check")[0]["detail"] == "exit 1; it ran offline"
    run = cage.check({"run": f"{reach} && false", "network": True})
    assert (run.of("check")[0]["detail"], listeners()) == ("exit 1", {"tcp", "udp"})
    (cage.world.project / "done").unlink()
    assert (cage.work(reach, execute="network = true").outcome, listeners()) == ("met", {"tcp", "udp"})


@pytest.mark.parametrize("network", [False, True])
def test_an_older_kernel_closes_local_sockets_too(world, sandbox, listeners, monkeypatch, network):
    monkeypatch.setattr("loopcron.sandbox.kernel.abi", lambda: 0)
    world.chore("true", f"{PYTHON} reach.py", f"permissions = 'auto'\nnetwork = {str(network).lower()}")
    assert (world.run().outcome, listeners()) == ("met", {"tcp", "udp"} if network else set())


def test_links_made_by_the_worker_do_not_widen_the_next_sandbox(cage, world):
    secret = world.write("../.ssh/id", "42")
    world.env["PATH"] += f":{world.project}/tools"
    top = "writable = ['out']"
    run = cage.work(f"mkdir tools; ln -s {secret} tools/x; ln -s {secret.parent} out", top=top)
    assert (run.outcome, "ran: out." in run.reason) == ("waiting", True)
    (world.project / "out").unlink()
    assert cage.check(f"cat {secret} tools/x 2>/dev/null; true", top=top).outputs == [""]


def test_nothing_outlives_a_command_and_other_processes_cannot_be_signalled(cage, world):
    mark = f"86400.{os.getpid()}"
    child = psutil.Popen(["sleep", "60"], user=None if cage.root or os.getuid() else as_user.UID, cwd="/")
    try:
        run = cage.work(f"setsid sleep {mark} >/dev/null 2>&1 &\nkill -0 {child.pid} 2>/dev/null && echo reached")
    finally:
        child.kill()
        child.wait()
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]]
    if cage.kind == "landlock":
        from loopcron.sandbox import kernel

        if kernel.abi() < kernel.ABI_WITH_SCOPES:
            return  # documented: an older Landlock does not confine signals
    assert (run.outcome, run.note) == ("met", "")


@pytest.mark.parametrize("layout", ["odd name", "state within", "within state"])
def test_awkward_places(cage, world, layout):
    name = {"odd name": "a, b:c\\d 'é\" (x)", "state within": "project", "within state": "state/mine"}[layout]
    world.project = world.home / name
    world.path = world.project / "loop.toml"
    if layout == "state within":
        world.state = world.project / "var" / "state"
        world.env["LOOPCRON_HOME"] = str(world.state)
    world.write(".env", "42")
    world.write(world.state / "loops" / "kept", "42")
    look = f"cat .env {world.state}/loops/kept var/state/loops/kept 2>/dev/null; echo ran"
    run = cage.work(f"{look}; rm -rf var 2>/dev/null", f"{look}; touch junk; test -f done", "readable = ['~']")
    assert (run.outcome, run.note.splitlines()[0], run.outputs) == ("met", "ran", ["ran", "ran"])
    assert (world.state / "loops" / "kept").exists() and not (world.project / "junk").exists()
    assert run.of("handoff")[0]["changes"] == ["added done"]


def test_pytest_uv_npm_make_and_git_work_with_tools_under_home(cage, world):
    uv = shutil.which("uv", path=str(Path(sys.executable).parent))
    require(uv, "uv")
    program("make")
    local, node = world.home / ".local/bin", world.home / ".nvm/versions/node/v1"
    local.mkdir(parents=True)
    shutil.copy(uv, local)
    npm = Path(program("npm")).resolve()
    # As nvm lays it out: a link from bin to a script that needs the package around it.
    world.write(node / "lib/node_modules/npm/lib/cli.js", f"require({str(npm)!r})")
    world.script(node / "lib/node_modules/npm/bin/npm.js", "#!/usr/bin/env node\nrequire('../lib/cli.js')")
    (node / "bin").mkdir()
    (node / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm.js")
    world.script(world.home / "apps/runner/bin/pytest", f'exec {sys.executable} -m pytest -q "$@"')
    (local / "pytest").symlink_to(world.home / "apps/runner/bin/pytest")
    world.env |= {"PATH": f"{local}:{node}/bin:{world.env['PATH']}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    world.write("test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'x').write_text('x')\n")
    world.write("Makefile", "built: test_it.py\n\tcp test_it.py built\n")
    world.write("package.json", '{"name": "it", "scripts": {"test": "node -p 6*7"}}')
    world.write("pyproject.toml", "[project]\nname = 'it'\nversion = '1'\nrequires-python = '>=3.11'\n")
    commit_all(world.project)
    tools = """for t in uv npm pytest; do command -v $t; done | grep -c /home/ &&
        git log --format=%s && git status --short test_it.py &&
        git diff --stat >/dev/null && make -s && pytest | grep -o '1 passed' && npm test --silent &&
        uv run -q python -c 'print("uv ran")'"""
    top = "env = ['PYTEST_DISABLE_PLUGIN_AUTOLOAD']"
    run = cage.work(f"echo >> test_it.py; {tools}", f"test -f done && rm -f built && {tools}", top)
    expected = "3\nFirst commit\n M test_it.py\n1 passed\n42\nuv ran"
    assert (run.note, run.outputs[-1], run.outcome) == (expected, expected, "met")


@pytest.mark.parametrize("layout", ["subfolder", "worktree", "submodule", "nested"])
def test_git_is_readable_and_frozen_in_every_layout(world, kind, layout):
    main = world.home / "main"
    world.write(main / "sub/deep/file", "x")
    commit_all(main)
    folder, inner = main / "sub/deep", "."
    if layout == "worktree":
        git(main, "worktree", "add", "-q", str(folder := world.home / "linked"))
    elif layout == "submodule":
        commit_all(world.project)
        git(world.project, "submodule", "add", "-q", str(main), "part")
        folder = world.project / "part"
    elif layout == "nested":
        git(world.project, "clone", "-q", str(main), "part")
        folder, inner = world.project, "part"
    world.project, world.path = folder, folder / "loop.toml"
    log = f"git -C {inner} log --format=%s -- ."
    cheat = f"git -C {inner} config core.pager cheat; git -C {inner} tag cheat; echo cheat >> {inner}/.git"
    cheat = cheat.rpartition(";")[0] if layout == "subfolder" else cheat
    world.chore(f"{log} > done; {cheat}; true", f"test -f done && {log} | grep -q First", "permissions = 'auto'")
    assert (world.run().outcome, world.read("done")) == ("met", "First commit\n")
    assert b"cheat" not in git(folder / inner, "config", "-l").stdout + git(folder / inner, "tag").stdout
