"""A sandboxed command can add a package, an offline check finds it, and the user's caches stay as they are."""

import functools
import hashlib
import http.server
import io
import json
import shutil
import subprocess
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from loopcron.events import Checked
from support.cage import commit_all
from support.world import program, require

RUST = (Path(__file__).parents[2] / ".venv/rust/bin").resolve()
LOGIN = "otter-4711-walrus"


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def registry(world):
    """The address at which the folder `served` is served."""
    (world.root / "served").mkdir()
    handler = functools.partial(Quiet, directory=world.root / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def by_hand(world, line):
    done = subprocess.run(line, shell=True, cwd=world.project, env=world.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def add_and_check(world, add, check, users):
    """The package `old` is only in the user's cache by now, and `new` only in the registry."""
    before = contents(users)
    worker = "permissions = 'auto'\nnetwork = true\n[limits]\nrounds = 1"
    world.chore(f"({add}) > added 2>&1 && touch done", f"test -f done && {check}", worker)
    assert world.run().outcome == "met", (world.read("added"), world.seen(Checked)[-1].output)
    world.chore("false", f"{check} && true", worker)
    assert world.run(max_rounds=0).outcome == "met", world.seen(Checked)[-1].output
    assert contents(users) == before


def publish_module(world, name):
    folder = world.root / f"served/example.test/{name}/@v"
    world.write(folder / "list", "v1.0.0\n")
    world.write(folder / "v1.0.0.info", '{"Version": "v1.0.0"}')
    world.write(folder / "v1.0.0.mod", f"module example.test/{name}\n")
    with zipfile.ZipFile(folder / "v1.0.0.zip", "w") as archive:
        archive.writestr(f"example.test/{name}@v1.0.0/a.go", f"package {name}\n")


def test_go_gains_a_module(world, kind, registry):
    program("go")
    publish_module(world, "old")
    publish_module(world, "new")
    world.write("go.mod", "module app\ngo 1.19\n")
    by_hand(world, f"go env -w GOPROXY={registry} GOSUMDB=off && go get -modcacherw example.test/old")
    shutil.rmtree(world.root / "served/example.test/old")
    add_and_check(world, "go get example.test/new", "go build example.test/old example.test/new", world.home / "go")


def publish_crate(world, name):
    file = world.write(world.root / f"served/crates/{name}/1.0.0/download", "")
    sources = {"Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\n', "src/lib.rs": ""}
    with tarfile.open(file, "w:gz") as archive:
        for path, text in sources.items():
            member = tarfile.TarInfo(f"{name}-1.0.0/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    checksum = hashlib.sha256(file.read_bytes()).hexdigest()
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    world.write(world.root / f"served/3/{name[0]}/{name}", json.dumps(entry))


def test_cargo_gains_a_crate(world, kind, registry):
    require((RUST / "cargo").exists(), "cargo")
    world.env["PATH"] = f"{RUST}:{world.env['PATH']}"
    publish_crate(world, "old")
    publish_crate(world, "new")
    world.write(world.root / "served/config.json", json.dumps({"dl": f"{registry}/crates"}))
    mirror = f"[source.crates-io]\nreplace-with = 'ours'\n[source.ours]\nregistry = 'sparse+{registry}/'\n"
    world.write(world.home / ".cargo/config.toml", mirror)
    world.write("Cargo.toml", '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\nold = "1"\n')
    world.write("src/lib.rs", "")
    by_hand(world, "cargo fetch")
    shutil.rmtree(world.root / "served/crates/old")
    add_and_check(world, "echo 'new = \"1\"' >> Cargo.toml && cargo fetch", "cargo check", world.home / ".cargo")


def test_commands_get_the_users_mirrors_and_none_of_their_logins(world, kind):
    for name in ("Cargo.toml", "go.mod", "server/pom.xml", "app/build.gradle.kts"):
        world.write(name, "")
    settings = {
        ".cargo/config.toml": f"[registries.a]\nindex = 'https://u:{LOGIN}@cargo.test/'\ntoken = '{LOGIN}'",
        ".cargo/credentials.toml": f"[registry]\ntoken = '{LOGIN}'",
        ".config/go/env": f"GOPROXY=https://u:{LOGIN}@go.test",
        ".m2/settings.xml": f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
            <servers><server><password>{LOGIN}</password></server></servers>
            <proxies><proxy><password>{LOGIN}</password></proxy></proxies>
            <profiles><profile><properties><pin>{LOGIN}</pin></properties></profile></profiles>
            <mirrors><mirror><url>https://maven.test</url></mirror></mirrors></settings>""",
        ".gradle/gradle.properties": f"pin={LOGIN}\nmirrorUrl=https://gradle.test",
        ".gradle/init.d/login.gradle": f"credentials {{ password '{LOGIN}' }}",
    }
    for name, text in settings.items():
        world.write(world.home / name, text)
    originals = " ".join(str(world.home / name) for name in settings)
    show = f"env; grep -Rh . $CARGO_HOME $MAVEN_USER_HOME $GRADLE_USER_HOME {originals}"
    world.chore(f"({show}) > seen; touch done", extra="permissions = 'auto'")
    world.run()
    seen = world.read("seen")
    assert [tool for tool in ("cargo", "go", "maven", "gradle") if f"https://{tool}.test" not in seen] == []
    assert LOGIN not in seen


def test_a_worker_leaves_no_settings_for_a_check_and_no_link_for_loopcron_to_follow(world, kind):
    world.write("Cargo.toml", "")
    world.write(world.home / ".cargo/registry/cache/index/a.crate", "crate")
    (outside := world.home / "outside").mkdir()
    cache = "~/.cache/packages/cargo/registry/cache"
    worker = f"echo planted > $CARGO_HOME/config.toml; rm -r {cache}/index; ln -s {outside} {cache}/index; touch done"
    check = "test -f done && ! grep planted $CARGO_HOME/config.toml && cat $CARGO_HOME/registry/cache/index/a.crate"
    world.chore(worker, check, "permissions = 'auto'")
    assert world.run().outcome == "met"
    assert contents(outside) == {}


def test_a_cache_that_the_loop_makes_writable_is_used_as_it_is(world, sandbox):
    world.write("Cargo.toml", "")
    (world.home / ".cargo").mkdir()
    worker = "touch ${CARGO_HOME:-~/.cargo}/made done"
    world.chore(worker, extra="permissions = 'auto'", top="writable = ['~/.cargo']")
    world.run()
    assert (world.home / ".cargo/made").exists()


def test_a_link_to_a_download_that_the_user_has_deleted_is_removed(world, sandbox):
    world.write("Cargo.toml", "")
    world.write(world.home / ".cargo/registry/cache/index/a.crate", "crate")
    world.chore("false", "test -L $CARGO_HOME/registry/cache/index/a.crate", "permissions = 'auto'")
    assert world.run(max_rounds=0).outcome == "met"
    shutil.rmtree(world.home / ".cargo")
    world.chore("false", "! test -L $CARGO_HOME/registry/cache/index/a.crate", "permissions = 'auto'")
    assert world.run(max_rounds=0).outcome == "met"


def test_cargo_builds_a_git_dependency_from_the_users_cache(world, sandbox):
    require((RUST / "cargo").exists(), "cargo")
    world.env["PATH"] = f"{RUST}:{world.env['PATH']}"
    package = '[package]\nname = "{}"\nversion = "1.0.0"\n[lib]\npath = "a.rs"\n'
    world.write("../dep/Cargo.toml", package.format("dep"))
    world.write("../dep/a.rs", "")
    commit_all(dep := world.project.parent / "dep")
    world.write("Cargo.toml", package.format("app") + f'[dependencies]\ndep = {{ git = "{dep.as_uri()}" }}')
    world.write("a.rs", "")
    by_hand(world, "cargo fetch")
    world.chore("false", "cargo check", "permissions = 'auto'")
    assert world.run(max_rounds=0).outcome == "met", world.seen(Checked)[-1].output
