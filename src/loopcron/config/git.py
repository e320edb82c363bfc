"""`[git]`."""

import re

from loopcron.config.table import Table
from loopcron.loop import Check, Git

_NOT_IN_A_REF = r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/]|[/.]$|(?:^|/)\.|\.lock(?:/|$)|^(?:@|HEAD)$|^refs/"
"""The rules of git-check-ref-format for a branch, and no full name of a ref."""


def read_git(top: Table) -> Git | None:
    if "git" not in top.values:
        return None
    table = top.table("git", Git._fields)
    branch = _name(table, "branch") or table.fail("branch", 'is missing. Name the loop\'s own, such as "chore/deps".')
    if (base := _name(table, "base")) == branch:
        table.fail("branch", 'is its own base. Name one for the loop, such as "chore/deps".')
    remote = None if table.values.get("remote") is False else _name(table, "remote") or "origin"
    push, pr = table.flag("push"), bool(table.flag("pr"))
    if pr and push is False:
        table.fail("pr", "needs the branch to be pushed. Drop `push = false`, or `pr`.")
    if (push or pr) and not remote:
        table.fail("remote", "is false, so there is nowhere to push. Drop that line, or `push` and `pr`.")
    setup = tuple(map(_setup, table.items("setup", ("run", "sandbox", "timeout"), short="run")))
    return Git(branch, base, remote, setup, push=bool(push or pr), pr=pr)


def _name(table: Table, key: str) -> str | None:
    if (name := table.text(key)) and re.search(_NOT_IN_A_REF, name):
        table.wrong(key, 'a plain name that git accepts, such as "chore/deps" or "origin"')
    return name


def _setup(item: Table) -> Check:
    if "run" not in item.values:
        item.fail("run", "is missing. Say which command to run.")
    return Check(item.command("run"), True, item.flag("sandbox"), item.duration("timeout"))
