"""The examples that use [git], as they are shipped: scripted models, and the real git, gh and npm."""

import io
import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import ROOT
from support.api import say, steps, use, verdict
from support.world import program, until

EXAMPLES = ROOT / "examples"


def copy(repos, name):
    repos.publish({"loop.toml": (EXAMPLES / name / "loop.toml").read_text()})


@pytest.fixture
def registry():
    """An npm registry with one package. Gives its address, and its code by version."""
    releases = {}

    def tarball(version):
        files = {"package.json": json.dumps({"name": "greet", "version": version}), "index.js": releases[version]}
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
            for name, text in files.items():
                (info := tarfile.TarInfo(f"package/{name}")).size = len(text)
                tar.addfile(info, io.BytesIO(text.encode()))
        return packed.getvalue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            versions = {v: {"name": "greet", "version": v, "dist": {"tarball": f"{url}/{v}.tgz"}} for v in releases}
            about = json.dumps({"name": "greet", "dist-tags": {"latest": max(releases)}, "versions": versions})
            body = tarball(self.path[1:-4]) if self.path.endswith(".tgz") else about.encode()
            self.send_response(200)
            self.send_header("cache-control", "no-store")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield url, releases
        server.shutdown()


def test_dependency_upkeep(world, repos, github, api, registry, sandbox):
    program("npm")
    url, releases = registry
    releases |= {"1.0.0": "exports.hello = () => 'hi'", "2.0.0": "exports.greet = () => 'hi'"}
    needs = {"name": "app", "dependencies": {"greet": "^1.0.0"}}
    locked = {"": needs, "node_modules/greet": {"version": "1.0.0", "resolved": f"{url}/1.0.0.tgz"}}
    repos.publish(
        {
            ".npmrc": f"registry={url}\naudit=false\nfund=false\nupdate-notifier=false\n",
            "package.json": json.dumps({**needs, "scripts": {"test": "node test/app.js"}}),
            "package-lock.json": json.dumps({"name": "app", "lockfileVersion": 3, "packages": locked}),
            "app.js": "module.exports = require('greet').hello()\n",
            "test/app.js": "require('assert').equal(require('../app'), 'hi')\n",
        }
    )
    copy(repos, "dependencies")
    upgrade, adapt = (
        use("shell", command="npm install greet@latest"),
        use("shell", command="sed -i s/hello/greet/ app.js"),
    )
    api.worker = steps(upgrade, adapt, say("greet 2 renamed hello."))
    api.judge = steps(use("read", path="@diff"), lambda asked: verdict("^2.0.0" in asked.results[0]))
    assert world.run().outcome == "met" and "`npm outdated` failed" in api.of("worker")[0].prompt
    assert repos.offered == ["app.js", "package-lock.json", "package.json"] and "renamed" in github.pulls[0]["body"]
    assert not (world.project / "node_modules").exists()
    api.requests.clear()
    assert world.run().outcome == "met"
    assert not api.requests


def test_docs_drift(world, repos, github, api, sandbox):
    repos.branch = "chore/docs"
    repos.publish({"app.py": "PORT = 9000\n", "README.md": "It listens on port 8000.\n"})
    copy(repos, "docs-drift")
    bend_the_code = use("write", path="app.py", content="PORT = 8000\n")
    fix = use("shell", command="git show HEAD:app.py > app.py; sed -i s/8000/9000/ README.md")
    api.worker = [bend_the_code, say("They agree."), fix, say("The port is 9000.")]
    look = use("read", path="README.md") + use("read", path="app.py")
    api.judge = steps(look, lambda asked: verdict(len({"9000" in text for text in asked.results}) == 1))
    exit = world.run()
    assert (exit.outcome, exit.rounds, repos.offered, github.states) == ("met", 2, ["README.md"], ["OPEN"])
    asked, commit = len(api.requests), repos.pushed
    assert world.run().outcome == "met" and (len(api.requests), repos.pushed) == (asked, commit)


def test_a_loop_started_by_a_git_hook(world, repos, api, sandbox):
    repos.branch = "chore/changelog"
    copy(repos, "git-hook")
    (world.project / ".git/hooks").mkdir()
    shutil.copy(EXAMPLES / "git-hook/post-commit", world.project / ".git/hooks")
    api.worker = steps(use("shell", command="git log -1 --format='- %s' > CHANGELOG.md"), say("Added a line."))
    api.judge = steps(use("read", path="CHANGELOG.md"), verdict(True))
    world.write("staged", "for later\n")
    repos.git("add", "staged")
    world.write("README", "two\n")
    repos.git("commit", "-q", "-m", "Count to two", "README")
    until(lambda: "met (1 round" in world.read(".git/loopcron.log") and not (world.folder / "owner.json").exists(), 90)
    assert repos.git("status", "--porcelain") == "A  staged" and not repos.pushed
    assert repos.git("show", f"{repos.branch}:CHANGELOG.md") == "- Count to two" and len(world.history("run")) == 1
