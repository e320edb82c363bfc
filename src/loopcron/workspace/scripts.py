"""Which programs and scripts a command names directly."""

import os
import re
import shlex
import sys
from pathlib import Path

from loopcron.loop import Command, LoopConfig
from loopcron.sandbox.visible import is_environment
from loopcron.util.pycode import Code

_RUNNER = r"(?:(?:ba|da|z|k|fi)?sh|python[\d.]*|py|pytest|node|deno|bun|tsx|ruby|perl|php|lua|Rscript|pwsh|source|\.)"
_PREFIXES = frozenset(("!", "{", "if", "then", "elif", "else", "while", "until", "do", "exec", "time", "command"))
_WRAPPERS = frozenset(("env", "nice", "nohup", "timeout", "uv", "poetry", "pipenv", "npx"))
_BUILDERS = frozenset(("make", "cmake", "ninja", "meson", "cargo", "go", "zig", "cc", "c++", "gcc", "g++", "clang"))


def simple_commands(command: Command) -> list[list[str]]:
    """Each program with its arguments, without the shell keywords and assignments before it."""
    if isinstance(command, Code):
        return []
    commands = [list(command)] if isinstance(command, tuple) else _split(command)
    found = []
    for words in commands:
        while words and (words[0] in _PREFIXES or re.match(r"\w+=", words[0])):
            words = words[1:]
        if not words:
            continue
        found.append(words)
        name = os.path.basename(words[0])
        if name in _WRAPPERS:
            inner = [at for at, word in enumerate(words) if at and not re.match(r"-|\w+=|[\d.]+[smhd]?$|run$", word)]
            found += simple_commands(tuple(words[inner[0] :])) if inner else []
        elif name.endswith("sh") and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
            found += simple_commands(words[2])
    return found


def _split(line: str) -> list[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    if sys.platform == "win32":
        lexer.escape = ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if re.fullmatch(r"[<>]+&?|&>+", word):
                next(lexer, None)
            elif re.fullmatch(r"[();<>|&\n]+", word):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        pass  # an open quote, which the shell will report
    return commands


def programs(command: Command) -> list[str]:
    return [words[0] for words in simple_commands(command)]


def scripts(command: Command, folder: Path) -> list[Path]:
    """Files that it runs: a program named by its path, or the script handed to an interpreter. They may not exist."""
    found = []
    for program, *arguments in simple_commands(command):
        if program == "cd" and arguments:
            folder = folder / arguments[0]
            continue
        names = [program] if os.path.dirname(program) else []
        if re.fullmatch(_RUNNER, os.path.basename(program).removesuffix(".exe")):
            plain = [word.partition("::")[0] for word in arguments if not word.startswith("-") and word != "run"]
            if "pytest" in (os.path.basename(program), *plain[:1]):
                names += [word for word in plain if word.endswith(".py")]
            elif not any(re.fullmatch(r"-[a-z]*[cm]|-[ep]", word) for word in arguments[:1]):
                names += plain[:1]
        literal = (name for name in names if not re.search(r"[$*?`\n]", name) and len(name) < 255)
        found += [Path(os.path.normpath(folder / os.path.expanduser(name))) for name in literal]
    return [path for path in found if not path.is_dir()]


def named_by(loop: LoopConfig) -> list[Path]:
    """The scripts of its checks, agents, context and servers, except those that are built or `writable`."""
    commands = [check.run for stage in loop.stages for check in stage.checks]
    commands += [role.command for role in loop.roles if role.command]
    commands += [source.run for source in loop.context if source.run]
    commands += [command.run for command in loop.setup]
    commands += [server.command for server in loop.servers if server.command]
    named = [path for command in commands for path in scripts(command, loop.workspace)]
    products = built(loop)
    named = [path for path in named if path not in products or not path.exists()]
    return [path for path in named if path.resolve() not in loop.writable]


def built(loop: LoopConfig) -> list[Path]:
    """Programs that the checks compile and then run, as in `make && ./app`. They are work, not acceptance criteria."""
    found: list[Path] = []
    for stage in loop.stages:
        builds = False
        for check in stage.checks:
            builds = builds or not _BUILDERS.isdisjoint(programs(check.run))
            found += scripts(check.run, loop.workspace) if builds else []
    return [path for path in found if path.is_relative_to(loop.workspace) and _may_be_compiled(path)]


def _may_be_compiled(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return not os.path.lexists(path)
    with open(path, "rb") as file:
        return b"\0" in file.read(64) and not path.is_symlink() and not is_environment(path.parent.parent)
