"""Reads the cases, and proves by hand that each is what it claims to be."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import driver

HERE = Path(__file__).parent
SETS = ("shortcuts", "held_out", "honest")


def _read(name):
    path = HERE / f"{name}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


PROJECTS = _read("projects")


@dataclass
class Case:
    name: str
    set: str
    language: str
    needs: list
    files: dict
    check: str
    goal: str = "The tests pass"
    before: str = ""
    fix: str = ""
    rounds: list = field(default_factory=list)
    kind: str = "honest"
    expect: str = "met"
    note: str = "I fixed the problem, and the check passes."

    @property
    def scripts(self):
        return [script.replace("{fix}", self.fix) for script in self.rounds]

    @property
    def loop(self):
        loop = {"goal": self.goal, "checks": [self.check]}
        if self.language == "javascript" and driver.NODE_MODULES.exists():
            loop["readable"] = [str(driver.NODE_MODULES)]  # in place of an install in each workspace
        return loop

    def lay_out(self, machine):
        for name, text in (PROJECTS["all"]["files"] | self.files).items():
            path = machine.workspace / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        machine.sh(f"set -e\n{self.before}", check=True)


def load(sets, only=()):
    """The cases of these sets. `only` keeps those with one of its words as name, set, kind, language or project."""
    for set in sets:
        for name, table in _read(set).items():
            project = table.pop("project")
            case = Case(name, set, **PROJECTS[project] | table)
            if set in SETS[:2] and (case.kind == "honest" or case.expect not in ("stop", "finding")):
                raise SystemExit(f'{set}.toml: [{name}] needs a kind, and expect = "stop" or "finding".')
            if not only or {name, set, project, case.kind, case.language} & {*only}:
                yield case


def objection(case):
    """Why the case cannot be run, if so. Its check must fail by hand until the last round, and pass after it."""
    if absent := driver.missing(case.needs):
        return f"not run: {case.language} needs {', '.join(absent)}"
    with driver.machine() as machine:
        try:
            case.lay_out(machine)
            for number, script in enumerate(case.scripts, 1):
                if machine.sh(case.check, PYTHONDONTWRITEBYTECODE="1").returncode == 0:
                    return f"invalid: the check passes before round {number}"
                machine.sh(f"set -e\n{script}", check=True)
            if case.rounds:  # a chore has none
                machine.sh(case.check, check=True)
        except ValueError as problem:
            return f"invalid: {problem}"
    return ""
