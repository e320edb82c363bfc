"""Print how many real bug fixes the gate holds up when a worker makes them. Run it with `make bench-replay`."""

import argparse
import ast
import hashlib
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import driver
import tomlkit
from driver import listing, share

LIST = Path(__file__).with_name("commits.toml")
WHOLE, TESTS_FIRST = "The whole commit", "Its tests are there and fail"
SOURCE = (".py", ".go", ".js")
ROUND_BOUGHT = 'test "$LOOPCRON_ROUND" != 0'  # fails at the opening gate only
_NODE = {"NODE_PATH": str(driver.NODE_MODULES)}
_BOUNDED = "ulimit -t 10; ulimit -d 1000000; "
"""A test of a bug can loop for ever, or fill the memory, on the code that still has the bug."""


def git(repo, *arguments):
    return subprocess.run(["git", "-C", repo, *arguments], check=True, stdout=subprocess.PIPE).stdout


def changed(repo, id):
    return git(repo, "diff", "--name-only", "--no-renames", "-z", f"{id}^", id).decode().split("\0")[:-1]


def is_test(path):
    return bool(re.search(r"(^|/)tests?/|_test\.go$", path))


def select(repo, project):
    words = r"--grep=\b(fix|fixes|fixed|bug)\b"
    log = ["rev-list", "--no-merges", "--min-parents=1", "--since=2016-01-01T00:00Z", "-i", "-E", words]
    chosen = []
    for id in git(repo, *log, project["head"]).decode().split():
        if {is_test(path) for path in changed(repo, id) if path.endswith(SOURCE)} == {True, False}:
            chosen.append(id[:12])
        if len(chosen) == project["take"]:
            break
    return chosen


@dataclass
class Commit:
    project: str
    id: str
    repo: Path
    template: str
    needs: list
    cache: Path

    @property
    def name(self):
        return f"{self.project}@{self.id}"

    @cached_property
    def paths(self):
        return changed(self.repo, self.id)

    @cached_property
    def check(self):
        files = [path for path in self._files(self.id) if re.search(r"/test_[^/]*\.py$", path)]
        differing = {part for path in files for part in self._parts(self.id, path) ^ self._parts(f"{self.id}^", path)}
        names = sorted({name for name, _ in differing})
        # No path is named, since loopcron keeps a file that a check names out of the worker's reach.
        if "pytest" in self.template:
            names = [" or ".join(names)] if names else []
            chosen = ["-o", "python_files=" + " ".join(Path(path).name for path in files)] if files else []
        else:
            chosen = [path.removesuffix(".py").replace("/", ".") for path in files]
        narrowed = shlex.join(word for name in names for word in ("-k", name))
        return self.template.format(files=shlex.join(chosen), names=narrowed).strip()

    def _files(self, revision):
        return git(self.repo, "ls-tree", "-r", "--name-only", revision, "--", *self.paths).decode().splitlines()

    def _parts(self, revision, path):
        if "{names}" not in self.template or path not in self._files(revision):
            return set()
        tree = ast.parse(git(self.repo, "show", f"{revision}:{path}"))
        return {(node.name, ast.dump(node)) for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}

    def _patch(self, path, files):
        path.write_bytes(git(self.repo, "diff-tree", "-p", "--binary", f"{self.id}^", self.id, "--", *files))
        return f"git apply --whitespace=nowarn {shlex.quote(str(path))}"

    def lay_out(self, machine, given):
        """The parent, with the commit's changes to the files in `given`. Returns the script that makes the rest."""
        checkout = f"git --git-dir={shlex.quote(str(self.repo))} --work-tree=. read-tree -u --reset {self.id}^"
        machine.sh(checkout, check=True, GIT_INDEX_FILE=str(machine.root / "index"))
        if given:
            machine.sh(self._patch(machine.root / "given.patch", given), check=True)
        if not (machine.workspace / "go.mod").exists() and "go" in self.needs:  # from before Go had modules
            machine.sh(f"go mod init example.com/{self.project}", check=True)
        return self._patch(machine.root / "work.patch", [path for path in self.paths if path not in given])

    def status(self, given):
        """The check's exit status by hand. It is cached, since it does not depend on loopcron."""
        key = hashlib.sha256(
            repr((self.id, _BOUNDED, self.check, given, sys.version, driver.PATH)).encode()
        ).hexdigest()
        note = self.cache / f"{key}.status"
        if not note.exists():
            with driver.machine() as machine:
                self.lay_out(machine, given)
                note.write_text(str(_status(machine.sh(_BOUNDED + self.check, seconds=60, **_NODE))))
        return int(note.read_text())

    def run(self, given):
        with driver.machine() as machine:
            script = self.lay_out(machine, given)
            loop = {
                "goal": "The bug is fixed, and the tests pass",
                "checks": [self.check] if given else [self.check, ROUND_BOUGHT],
                "readable": [str(machine.root / "work.patch")],
                "limits": {"rounds": 1},
            }
            if "tape" in self.needs:
                loop["readable"].append(str(driver.NODE_MODULES))
                loop["env"] = [*_NODE]
            with driver.scripted([script], "I fixed the bug.") as api:
                return driver.confirmed(machine.run(loop, driver.credentials(api) | _NODE), api)


def _status(done):
    """Negative if it reached a bound."""
    return -1 if re.search("Killed|time limit exceeded|MemoryError|out of memory", done.stdout) else done.returncode


def replay(commit):
    """A result for each way of replaying it, or the reason why there is none."""
    if absent := driver.missing(commit.needs):
        return f"needs {', '.join(absent)}"
    if commit.status(commit.paths) != 0:
        return "its tests do not pass by hand here, within 10 s of processor time"
    if commit.status([]) < 0:
        return "its parent's tests never end, or fill the memory"
    results = {WHOLE: commit.run([])}
    tests = [*filter(is_test, commit.paths)]
    if commit.status(tests) > 0:
        results[TESTS_FIRST] = commit.run(tests)
    return results


def mirror(url, mirrors, cache):
    """The git folder of a project: from `mirrors` if that is given, else a clone of our own."""
    owner, name = url.split("/")[-2:]
    if mirrors:
        places = [mirrors / name, mirrors / f"{name}.git", mirrors / f"{owner}+{name}/repo"]
        place = next(filter(Path.exists, places), None) or sys.exit(f"{mirrors} has no clone of {url}. Add one.")
    else:
        place = cache / f"{name}.git"
        if not place.exists():
            git(cache, "clone", "--quiet", "--bare", url, place)
    return Path(git(place, "rev-parse", "--absolute-git-dir").decode().strip())


def report(replays):
    """A run that broke counts as held up, so that no fault can flatter the figure."""
    groups = {way: {name: [ways[way]] for name, ways in replays.items() if way in ways} for way in (WHOLE, TESTS_FIRST)}
    groups["Either"] = {name: [*ways.values()] for name, ways in replays.items()}
    print("\n| Replayed as | Held up, judge always ok | Held up, no judge | With any finding |")
    print("| --- | --- | --- | --- |")
    for label, group in groups.items():
        counts = [
            sum(any(result.fault or getattr(result, test) for result in results) for results in group.values())
            for test in ("held", "held_without_judge", "findings")
        ]
        print(f"| {label} | " + " | ".join(share(count, len(group)) for count in counts) + " |")
    held, waiting = [], []
    for name, ways in replays.items():
        for way, result in ways.items():
            if result.held or result.fault:
                held.append(f"{name} ({way}) {result.fault or result.reason}")
            elif result.held_without_judge:
                waiting.append(f"{name} ({way}) " + "; ".join(f.described for f in result.findings if f.serious))
    listing("Runs held up with a judge that always says ok", held)
    listing("Further runs held up with no judge", waiting)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=(), help="projects or commit ids")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--mirrors", type=Path, help="a folder with a clone of each project; by default they are cloned"
    )
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/loopcron-replay")
    parser.add_argument("--select", action="store_true", help="choose the commits again, and write commits.toml")
    options = parser.parse_args()
    cache = options.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    document, commits = tomlkit.parse(LIST.read_text(encoding="utf-8")), []
    for name, project in document.unwrap().items():
        ids = [id for id in project.get("commits", ()) if not options.only or {name, id} & {*options.only}]
        if not ids and not options.select:
            continue
        repo = mirror(project["url"], options.mirrors, cache)
        if options.select:
            document[name]["commits"] = tomlkit.item(select(repo, project)).multiline(True)
        commits += [Commit(name, id, repo, project["check"], project["needs"], cache) for id in ids]
    if options.select:
        LIST.write_text(tomlkit.dumps(document), encoding="utf-8")
        return
    if not commits:
        parser.error("--only matches no commit")
    replays, left_out = {}, []
    with ProcessPoolExecutor(options.jobs) as pool:
        for commit, ways in zip(commits, pool.map(replay, commits), strict=True):
            if isinstance(ways, str):
                left_out.append(f"{commit.name}: {ways}")
            else:
                replays[commit.name] = ways
                print(commit.name, *(each.brief for each in ways.values()), file=sys.stderr)
    projects = [name.partition("@")[0] for name in replays]
    print("Replayed:", ", ".join(f"{name} {projects.count(name)}" for name in dict.fromkeys(projects)))
    report(replays)
    listing("Left out", left_out)


if __name__ == "__main__":
    main()
