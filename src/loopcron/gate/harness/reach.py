"""What a check runs, followed through make targets, package scripts and shell scripts. Nothing is executed."""

import json
import posixpath
import re
from collections.abc import Callable
from itertools import pairwise

from loopcron.gate.harness import manifests, tools
from loopcron.gate.harness.files import is_test
from loopcron.loop import Command
from loopcron.workspace.scripts import simple_commands

MAKEFILES = ("GNUmakefile", "makefile", "Makefile", "justfile", "Justfile", ".justfile")
_TASK_FILES = ("tox.ini", "tox.toml", "noxfile.py", "pyproject.toml", "Taskfile.yml", "Rakefile")
_SHELLS = re.compile(r"(?:ba|da|z|k)?sh|source|\.")
_INTERPRETERS = frozenset(("python", "node", "tsx", "ts-node", "deno", "ruby", "perl", "php"))
_WRAPPERS = frozenset(("env", "nice", "nohup", "timeout", "uv", "poetry", "pipenv"))
_MEASURES = re.compile(r"(?i)(?<![a-z])(?:run)?(?:test|check|lint|verify|validate|ci|qa|coverage|smoke|e2e)s?(?![a-z])")
_TOOLING = re.compile(r"(?:^|/)(?:(?:scripts?|tools|\.?ci|hack)/|run(?:ner)?\.)|\.(?:ba)?sh$")
_OUTPUT_IS_USED = re.compile(r"(?<!\|)\|(?!\||\s*(?:tee|tail)\b)|(?<!2)>(?!>?\s*(?:/dev/null|&))|\$\(|`")
_SETTINGS_OPTION = re.compile(r"-[cp]|--(?:config(?:-file)?|rcfile|project|require|import|ignore-path)")


class Reach:
    """`read` gives each version of a file, before and after the work. Names are relative to the workspace."""

    def __init__(self, command: Command, read: Callable[[str], list[str]]) -> None:
        self.programs: set[str] = set()
        self.scripts: set[str] = set()
        """Those that measure, as opposed to the programs that are measured."""
        self.settings: set[str] = set()
        """Files that an option names."""
        self.makefiles: set[str] = set()
        self.targets: set[str] = set()
        self.folders = {""}
        self._read = read
        self._seen: set[tuple[str, str]] = set()
        if isinstance(command, str):
            self._lines(command, "")
        else:
            for words in simple_commands(command):
                self._command(words, "", used=False, last=True)

    def runs(self, programs: frozenset[str]) -> bool:
        """An unknown program may run any other."""
        return not (self.programs.isdisjoint(programs) and self.programs <= tools.KNOWN)

    @property
    def runs_tests(self) -> bool:
        compares = not self.programs.isdisjoint(("diff", "cmp"))
        return compares or not self.programs.isdisjoint(tools.TESTS) or any(map(is_test, self.scripts))

    def _is_new(self, kind: str, name: str) -> bool:
        new = (kind, name) not in self._seen and len(self._seen) < 500
        self._seen.add((kind, name))
        return new

    def _lines(self, text: str, folder: str) -> None:
        plain = re.sub(r"(?m)^\s*#.*|\\\n", " ", text)
        steps = [step for step in re.findall(r"""(?:"[^"]*"|'[^']*'|&(?!&)|[^;&\n])+""", plain) if step.strip(" &\t")]
        for step in steps:
            for words in simple_commands(step):
                if words[0] == "cd" and words[1:] and "$" not in words[1]:
                    folder = _folder(folder, words[1])
                    self.folders.add(folder)
                self._command(words, folder, used=bool(_OUTPUT_IS_USED.search(step)), last=step is steps[-1])

    def _command(self, words: list[str], folder: str, *, used: bool, last: bool) -> None:
        program = re.sub(r"^(python)[\d.]*$|\.exe$", r"\1", posixpath.basename(words[0]))
        arguments = words[1:]
        plain = [word for word in arguments if not word.startswith("-") and "=" not in word]
        shell = _SHELLS.fullmatch(program)
        if program in _WRAPPERS or (shell and arguments and re.fullmatch(r"-\w*c", arguments[0])):
            return  # what it runs is listed as well
        if program == "python" and "-m" in arguments[:-1]:
            self.programs.add(program)
            self._command(arguments[arguments.index("-m") + 1 :], folder, used=used, last=last)
        elif (shell or program in _INTERPRETERS) and plain and not {"--test", "-c", "-e"} & {*arguments}:
            self._script(_join(folder, plain[0]), folder, used=used, last=last)
        elif "/" in words[0] and program not in tools.KNOWN:
            self._script(_join(folder, words[0]), folder, used=used, last=last)
        else:
            self._program(program, arguments, plain, folder)

    def _program(self, program: str, arguments: list[str], plain: list[str], folder: str) -> None:
        if program in ("cargo", "go") and plain and plain[0] in ("clippy", "vet", "fmt"):
            program = {"cargo": "clippy", "go": "vet"}[program]
        self.programs.add("an unknown program" if program == "python" else program)
        options = [part for word in arguments for part in word.split("=", 1)]
        values = dict(pairwise(options))
        if program in tools.TESTS | tools.LINTERS - {"cargo", "go", "black"}:
            self.settings |= {_join(folder, values[key]) for key in values if _SETTINGS_OPTION.fullmatch(key)}
        if program in tools.MAKE:
            folder = _folder(folder, values.get("-C", "."))
            names = [values["-f"]] if "-f" in values else MAKEFILES
            goals = [word for word in plain if word not in (values.get("-C"), values.get("-f")) and not word.isdigit()]
            self._make([_join(folder, name) for name in names], goals, folder)
        elif program in tools.NODE_TASKS - {"npx"}:
            self._package(plain, _folder(folder, values.get("--prefix", ".")))
        elif program in tools.PYTHON_TASKS | {"rake", "pre-commit"}:
            self.programs.add("an unknown program")
            text = "".join(text for name in _TASK_FILES for text in self._read(_join(folder, name)))
            named = re.findall(r"(?:sh|python\d?|node)['\", ]+(?:\{\w+\}/)?([\w./-]+\.\w+)", text)
            self.scripts |= {_join(folder, name) for name in named if _MEASURES.search(name)}

    def _script(self, name: str, folder: str, *, used: bool, last: bool) -> None:
        if not used and (_MEASURES.search(name) or is_test(name) or (last and _TOOLING.search(name))):
            self.scripts.add(name)
        texts = self._read(name)
        shell = [text for text in texts if name.endswith("sh") or re.match(r"#!.*sh\b", text)]
        if not shell:
            self.programs.add("an unknown program")
        if self._is_new("script", name):
            here = posixpath.dirname(name) or "."
            for text in shell:
                self._lines(re.sub(r"""\$\(dirname "?\$\{?(?:0|BASH_SOURCE[^)"]*)\}?"?\)""", here, text), folder)

    def _make(self, names: list[str], goals: list[str], folder: str) -> None:
        blocks = [block for name in names for block in self._blocks(name, folder)]
        settings = [("MAKE", "make"), *re.findall(r"(?m)^(?:export |\.)?(\w+)\s*[:?]?=[ \t]*(.*)", "".join(blocks))]
        oldest, newest = dict(reversed(settings)), dict(settings)
        rules = [(manifests.make_targets(block), block) for block in blocks]
        first = [target for targets, _ in rules for target in targets if not target.startswith(".")][:1]
        pending = list(goals or oldest.get("DEFAULT_GOAL", "").split() or first)
        if not any(goal in targets for goal in pending for targets, _ in rules):
            self.programs.add("an unknown program")
        while pending:
            goal = pending.pop()
            if not self._is_new("target", _join(folder, goal)):
                continue
            self.targets.add(_join(folder, goal))
            own = [block for targets, block in rules if goal in targets]
            for block in {_expanded(block, variables) for block in own for variables in (oldest, newest)}:
                needs, *recipe = re.split(r"[;\n]", block.replace("\\\n", " ").partition(":")[2], maxsplit=1)
                pending += needs.split()
                self._lines(re.sub(r"(?m)^\s*[@+-]+", "", "".join(recipe)).replace("$$", "$"), folder)

    def _blocks(self, name: str, folder: str, depth: int = 0) -> list[str]:
        self.makefiles.add(name)
        texts = self._read(name)
        lines = re.findall(r"(?m)^(?:-?s?include|import\??) +(.*)", "\n".join(texts)) if depth < 3 else []
        included = {_join(folder, word.strip("'\"")) for line in lines for word in line.split()}
        blocks = [block for text in texts for block in manifests.make_blocks(text)]
        return blocks + [block for other in sorted(included) for block in self._blocks(other, folder, depth + 1)]

    def _package(self, plain: list[str], folder: str) -> None:
        name = next(({"t": "test"}.get(word, word) for word in plain if word not in ("run", "run-script")), "")
        if not self._is_new("package", _join(folder, name)):
            return
        tables = [_package_scripts(text) for text in self._read(_join(folder, "package.json"))]
        lines = [table[key] for table in tables for key in (f"pre{name}", name, f"post{name}") if key in table]
        if not lines:
            self.programs.add("an unknown program")
        for line in lines:
            self._lines(str(line), folder)


def _expanded(text: str, variables: dict[str, str]) -> str:
    for _ in range(3):
        text = re.sub(r"\$[({](\w+)[)}]", lambda name: variables.get(name[1], f"${name[1]}"), text[:100_000])
    return text


def _package_scripts(text: str) -> dict[str, object]:
    try:
        return dict(json.loads(text)["scripts"])
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}


def _join(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def _folder(folder: str, name: str) -> str:
    """Empty for the workspace, and otherwise with a slash at its end."""
    return f"{_join(folder, name)}/".removeprefix("./")
