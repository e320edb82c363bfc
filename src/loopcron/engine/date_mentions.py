"""Whether criteria speak of the date, or code reads it. Nothing is run."""

import itertools
import json
import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path
from types import CodeType, FunctionType

from loopcron.loop import Command, shown
from loopcron.runtime.context import RoundContext
from loopcron.util import log
from loopcron.util.pycode import Code
from loopcron.workspace import scripts

VARIABLE = "LOOPCRON_(?:DATE|DUE)"
_DAY_WORDS = (
    r"\b(?:today|tonight|yesterday|tomorrow|overnight)|\bthis (?:morning|afternoon|evening)",
    r"\b(?:last|past|previous|next) (?:[\w-]+ )?(?:hours?|days?|night|weeks?|months?)\b|\b(?:hours?|days?) old\b",
    r"\b(?:current|run's|due|present) (?:date|day)\b|\b(?:the|this|each) day's|\b(?:of|for) the day\b|\{date\}",
    r"\b(?:heut(?:e|ig)|gestern|aujourd|du jour|hoy\b|ayer\b|hoje\b|oggi\b|vandaag|сегодня|вчера)|今日|本日|今天|오늘",
    VARIABLE,
)
_PERIODS = {"week": "%Y %U %W", "month": "%Y %m", "quarter": "%Y %m", "year": "%Y"}
_READS_CLOCK = (
    VARIABLE,
    r"""\bg?date["']?(?:[ ,][^\n|;)`]*?)?[ "'](?:\+(?![^\n|;)`]*%[HTRX])|-I(?![hmsn])|--iso-8601(?!=[hmsn]))""",
    r"%\(%[FYyd]|\bGet-Date\b|%DATE%|-(?:[mc]time|[mc]min|newermt|daystart)\b|--since\b|\bCURRENT_DATE\b|\('now'",
    r"\.(?:today|utcnow)\b|\b(?:[dD]ate[tT]ime|Date|Time|LocalDate|Timestamp|arrow|pendulum)\.(?:now|Now|current)\b",
    r"\b(?:strftime|localtime|gmtime)\b|\btime\.Now\(|\bnew Date\(\)|\b(?:Local|Utc)::now\b|\bSys\.Date\b|\bst_mtime\b",
)
_CLOCK_NAMES = frozenset(("date", "due", "today", "now", "utcnow", "strftime", "localtime", "gmtime", "st_mtime"))
_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".R", ".go", ".ps1", ".bat")
_TASK_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_MOST_TEXTS = 200
_MOST_CHARACTERS = 200_000


def in_words(criteria: str, before: date, now: date) -> bool:
    """Whether they mean something else on the new date. "This week" does so only in another week."""
    over = [period for period, form in _PERIODS.items() if before.strftime(form) != now.strftime(form)]
    patterns = [*_DAY_WORDS, *(rf"\b(?:this|current) {period}|\bthe {period}'s" for period in over)]
    return bool(re.search("|".join(patterns), criteria.replace("\u2019", "'"), re.IGNORECASE))


def in_code(command: Command | Code, context: RoundContext) -> bool:
    """In the command or function itself, or in a script, module, make target or package script that it leads to."""
    workspace = context.loop.workspace
    if isinstance(command, Code):
        codes = list(_codes(command.value, set()))
        if any(_CLOCK_NAMES.intersection(code.co_names) for code in codes):
            return True
        texts = [value for code in codes for value in code.co_consts if isinstance(value, str)]
    else:
        installed = (shutil.which(name, path=context.run.environ.get("PATH")) for name in scripts.programs(command))
        # What a version manager keeps in a folder such as ~/.pyenv is not the user's own script.
        texts = [shown(command), *(path for path in installed if path and not re.search(r"/\.(?!local/bin)", path))]
    own = workspace, *context.loop.readable, Path(context.run.environ.get("HOME") or workspace)
    pending = [(text, workspace) for text in texts]
    for text, folder in itertools.islice(pending, _MOST_TEXTS):
        if re.search("|".join(_READS_CLOCK), text):
            return True
        moves = re.findall(r"(?:\bcd|-C|--prefix) +([\w./-]+)", text)
        folders = list(dict.fromkeys([folder, workspace, *(folder / name for name in moves)]))
        reached = [*_scripts(text, folders, own), *((task, at) for at in folders for task in _tasks(text, at))]
        pending += [each for each in dict.fromkeys(reached) if each not in pending]
    return False


def _codes(value: object, seen: set[CodeType]) -> Iterator[CodeType]:
    """Of a function, and of the user's other functions that it names."""
    inner = getattr(value, "func", None) or getattr(value, "__func__", None)  # a partial, or a method
    function = inner or (value if isinstance(value, FunctionType) or not callable(value) else type(value).__call__)
    if not isinstance(function, FunctionType) or function.__code__ in seen:
        return
    if function.__code__.co_filename.startswith((sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))):
        return
    seen.add(function.__code__)
    codes = [function.__code__]
    for code in codes:
        codes += [value for value in code.co_consts if isinstance(value, CodeType)]
    yield from codes
    named = [function.__globals__.get(name) for code in codes for name in code.co_names]
    for cell in function.__closure__ or ():
        with log.ignoring(ValueError):  # a variable that has no value yet
            named.append(cell.cell_contents)
    for other in named:
        yield from _codes(other, seen)


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[\w./:-]+", text)))


def _scripts(text: str, folders: list[Path], own: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    """The text and folder of each of the user's own scripts that `text` names or imports."""
    names = [word.partition("::")[0] for word in _words(text) if "." in word or "/" in word]
    names += [os.path.basename(name) for name in names]  # as in "$(dirname "$0")/inner.sh"
    names += [name + suffix for name in names if name.startswith(".") for suffix in (".js", ".ts")]
    for module in re.findall(r"(?:\bimport|\bfrom|-m) +\.*([\w.]+)", text):
        names += [module.replace(".", "/") + end for end in (".py", "/__init__.py", "/__main__.py")]
    for path in dict.fromkeys(Path(os.path.normpath(folder / name)) for folder in folders for name in names):
        runs = os.path.isfile(path) and (path.suffix in _SUFFIXES or os.access(path, os.X_OK))
        if runs and any(map(path.is_relative_to, own)):
            yield _code_in(path), path.parent


def _tasks(text: str, folder: Path) -> Iterator[str]:
    """The make targets and package scripts that `text` runs. The others in their file may read the date or not."""
    words = _words(text)
    for runner, names in _TASK_FILES.items():
        if runner in words or runner.upper() in words:
            rules = "\n".join(_code_in(folder / name) for name in (*names, *re.findall(r"-f +(\S+)", text)))
            included = [_code_in(folder / name) for name in re.findall(r"(?m)^-?include +(\S+)", rules)]
            yield from _rules("\n".join([rules, *included]), words)
    if {"npm", "pnpm", "yarn", "bun"}.intersection(words):
        try:
            named = dict(json.loads(_code_in(folder / "package.json"))["scripts"])
        except (ValueError, KeyError, TypeError):
            return
        yield from (str(line) for name, line in named.items() if re.sub("^(?:pre|post)", "", name) in words)


def _rules(makefile: str, asked: list[str]) -> Iterator[str]:
    """The rules that are asked for, or else the first, with the rules and variables that they use."""
    parts: dict[str, str] = {}
    targets = []
    wanted = []
    definitions = r"(?m)^(export +)?([\w./ -]+?) *([:?+!]*=|:)(.*(?:\n[\t ].*)*)"
    for exported, names, sign, body in re.findall(definitions, makefile):
        for name in names.split():
            parts[name] = f"{parts.get(name, '')}\n{body}"
            targets += [name] if sign == ":" and not name.startswith(".") else []
            wanted += [name] if exported else []
    wanted += [name for name in asked if name in targets] or targets[:1]
    for name in wanted:
        yield parts[name]
        wanted += [word for word in _words(parts[name]) if word in parts and word not in wanted]


def _code_in(path: Path) -> str:
    """Without its comment lines. Empty if it is compiled, or cannot be read."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        text = file.read(_MOST_CHARACTERS)
    return "" if "\0" in text else re.sub(r"(?m)^[ \t]*(?:#|//).*\n", "", text)
