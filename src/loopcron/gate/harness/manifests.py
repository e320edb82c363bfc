"""Files in which only some parts decide how a check measures. Each function puts just those parts back.

Each takes the old and the new text, and returns the new text itself if none of those parts has changed.
"""

import configparser
import difflib
import io
import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any

from loopcron.gate.harness import tools

Table = dict[str, Any]

_PYPROJECT = (
    *(f"tool.{name}" for name in sorted(tools.PYTHON_TESTS | tools.PYTHON_LINTERS | {"poe", "taskipy", "typos"})),
    *("tool.hatch.envs", "tool.pdm.scripts", "tool.pixi.tasks"),
    *("project.entry-points.pytest11", "tool.poetry.plugins.pytest11"),
)
_CARGO = (
    *("lib.test", "lib.doctest", "lib.harness", "test", "package.autotests", "package.build", "features.default"),
    *("lints", "profile.test", "profile.dev", "workspace.lints", "workspace.default-members", "workspace.exclude"),
)
_PACKAGE = (*sorted(tools.NODE_TESTS | tools.NODE_LINTERS), "eslintConfig", "eslintIgnore", "babel", "config", "wireit")
_PACKAGING_SECTION = re.compile(r"metadata|options(?!\.entry_points)|[bs]dist|egg_info|build|bumpversion|versioneer")
_DEPENDENCY_KEYS = ("deps", "extras", "dependency_groups", "dependencies", "extra-dependencies", "console_scripts")
_RULE = re.compile(r"@?([^\s:=#][^:=#\n]*?)\s*::?(?![:=])")
_VARIABLE = re.compile(r"(?!SHELL|PATH|(?:GNU)?MAKE)(\w+)\s*[:?]?=(?!.*\$[({]eval)")
_BUILD_INPUT = re.compile(r"[ \t]+(?:\\\n\s*)?(?:-l\w+|[\w./$()-]+\.(?:[cho]|cc|[ch]pp))(?=\s)")


def pyproject(old: str, new: str) -> str:
    return _toml(old, new, _PYPROJECT)


def cargo(old: str, new: str) -> str:
    before, after = tomllib.loads(old), tomllib.loads(new)
    members = [set(table.get("workspace", {}).get("members", ())) for table in (before, after)]
    untested = any(target.get("test") is False or "harness" in target for target in after.get("bin", ()))
    paths = [*_CARGO, *["workspace.members"] * bool(members[0] - members[1]), *["bin"] * untested]
    return _toml(old, new, paths) if old else new


def _toml(old: str, new: str, paths: Sequence[str]) -> str:
    before, table = tomllib.loads(old), tomllib.loads(new)
    for path in paths:
        _put_back(path.split("."), before, table)
    return new if table == tomllib.loads(new) else _as_toml(table)


def _put_back(path: list[str], before: Table, table: Table) -> None:
    key, *rest = path
    if rest:
        inner = table.get(key, {})
        _put_back(rest, before.get(key, {}), inner)
        if inner:
            table[key] = inner
    elif key in before:
        table[key] = _with_dependencies(before[key], table.get(key))
    else:
        table.pop(key, None)


def _with_dependencies(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old
    kept = {key: new[key] for key in _DEPENDENCY_KEYS if key in new}
    return {key: _with_dependencies(value, new.get(key)) for key, value in old.items()} | kept


def _as_toml(table: Table, path: Sequence[str] = ()) -> str:
    lines = [f"[{'.'.join(path)}]\n"] if path else []
    lines += [f"{_key(key)} = {_inline(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    lines += [_as_toml(value, [*path, _key(key)]) for key, value in table.items() if isinstance(value, dict)]
    return "".join(lines)


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _inline(key)


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)} = {_inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)


def package_json(old: str, new: str) -> str:
    """A new script stays, unless npm would run it around an old one."""
    before, table = json.loads(old or "{}"), json.loads(new or "{}")
    for key in _PACKAGE:
        _put_back([key], before, table)
    scripts = {name: text for name, text in before.get("scripts", {}).items() if "no test specified" not in text}
    hooks = {when + name for name in scripts for when in ("pre", "post")}
    if scripts:
        table["scripts"] = {
            name: text for name, text in table.get("scripts", {}).items() if name not in hooks
        } | scripts
    indent = re.search(r"^[ \t]+", new, re.M)
    same = table == json.loads(new or "{}")
    return new if same else json.dumps(table, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"


def ini(old: str, new: str) -> str:
    """setup.cfg and tox.ini. Where tox had no settings at all, writing them is the work."""
    before, after = _sections(old), _sections(new)
    had_tox = any(name.startswith(("tox", "testenv")) for name in before)
    table = dict(after)
    for name in {*before, *after}:
        if not _PACKAGING_SECTION.match(name) and (had_tox or not name.startswith(("tox", "testenv"))):
            _put_back([name], before, table)
    if table == after:
        return new
    parser = configparser.RawConfigParser()
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_dict(table)
    parser.write(text := io.StringIO())
    return text.getvalue()


def _sections(text: str) -> Table:
    parser = configparser.RawConfigParser(strict=False, default_section="\0")
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(text)
    except configparser.Error as problem:
        raise ValueError(problem) from None
    return {name: dict(parser[name]) for name in parser.sections()}


def make_blocks(text: str) -> list[str]:
    """Each rule with its recipe, and each other line, without comments."""
    plain = re.sub(r"(?m)^(?:#.*|[ \t]*)\r?\n", "", text + "\n")
    return re.findall(r"(?:\\\r?\n|.)+\n(?:[ \t](?:\\\r?\n|.)*\n)*", plain)


def make_targets(block: str) -> list[str]:
    rule = _RULE.match(block)
    return rule[1].split() if rule else []


def makefile(old: str, new: str, elsewhere: str = "") -> str:
    """New targets and variables stay, as do more files to compile and libraries. `elsewhere`: what it includes."""
    before, after = make_blocks(old), make_blocks(new)
    longer = {_BUILD_INPUT.sub("", block): block for block in after}
    before = [_grown(block, longer.get(_BUILD_INPUT.sub("", block), block)) for block in before]
    known = "".join([*before, elsewhere])
    defined = {target for block in make_blocks(known) for target in make_targets(block)}

    def is_fresh(block: str) -> bool:
        if variable := _VARIABLE.match(block):
            return not re.search(rf"\b{variable[1]}\b", known)
        targets = make_targets(block)
        plain = all(re.fullmatch(r"\w[\w./-]*", target) and target not in defined for target in targets)
        return bool(targets) and plain and "$(eval" not in block

    def default_goal(blocks: list[str]) -> list[str]:
        return [target for block in blocks for target in make_targets(block) if not target.startswith(".")][:1]

    phony = [block for block in after if block.startswith(".PHONY")]
    fresh = [block for block in after if block not in before and is_fresh(block)]
    rest = [block for block in after if block not in fresh and block not in phony]
    same = rest == [block for block in before if not block.startswith(".PHONY")]
    was_phony = {word for block in before if block.startswith(".PHONY") for word in block.split()}
    if same and was_phony <= {*"".join(phony).split()} and default_goal(before) in ([], default_goal(after)):
        return new
    return "".join([*before, *fresh, *phony])


def _grown(old: str, new: str) -> str:
    return new if {*old.split()} <= {*new.split()} else old


def hunks(pattern: str, old: str, new: str) -> str:
    """For a build file that is not parsed: the edits that `pattern` is found in."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    lines = []
    for _, old_start, old_end, start, end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        was, now = before[old_start:old_end], after[start:end]
        lines += was if re.search(pattern, "".join(was + now), re.M) else now
    return "".join(lines)


def gitignore(old: str, new: str) -> str:
    """Rules for what tools write are no change."""
    usual = (
        r"#.*|(?:\*\*)?/?(?:__pycache__|\.\w+_cache|\.?venv|node_modules|\.[tn]ox|\.coverage|htmlcov|\.env|\.DS_Store"
        r"|dist|build|target|coverage|\*\.(?:py[co]|py\[\w+\]|egg-info|log|o|so))/?|"
    )
    rules = [[line for line in text.splitlines() if not re.fullmatch(usual, line.strip())] for text in (old, new)]
    return (
        new
        if rules[0] == rules[1]
        else old + "\n" + "".join(f"{line}\n" for line in re.findall(f"(?m)^(?:{usual})$", new))
    )
