"""The built-in agent's tools, as the model sees them."""

import gzip
import os
import random
import re

import pytest

from loopcron import config
from loopcron.agents.tools import scope, search
from loopcron.agents.tools.toolbox import Toolbox
from loopcron.runtime.context import RunContext
from loopcron.util.times import local


@pytest.fixture
def tool(world):
    def call(name, **arguments):
        loop = config.load(world.loop("goal = 'g'"))
        context = RunContext.create(world.folder, world.env, local(0)).context_for(loop)
        with context.box("bypass") as box:
            outcome = Toolbox("worker", loop.roles[0], context, box, float("inf")).run(name, arguments)
        return f"ERROR {outcome.text}" if outcome.failed else outcome.text

    return call


def test_reads_are_paged_and_the_pages_add_up(world, tool):
    text = "".join(f"line {number}\n" for number in range(1, 701))
    world.write("long.txt", text)
    first, _, footer = tool("read", path="long.txt").rpartition("\n")
    assert footer == "[more follows: offset=501]"
    assert first + "\n" + tool("read", path="long.txt", offset=501) == text
    assert tool("read", path="long.txt", offset=3, limit=1) == "line 3\n[more follows: offset=4]"
    assert tool("read", path="long.txt", offset=701) == "[the file ends before line 701]"


def test_reads_of_odd_files_stay_short(world, tool):
    world.write("empty", "")
    world.write("wide", "word " * 1_000_000 + "\nnext\n")
    (world.project / "image").write_bytes(b"\x89PNG\0" * 100)
    os.mkfifo(world.project / "pipe")
    assert tool("read", path="empty") == "[empty file]"
    assert tool("read", path="image") == "[binary file, 500 bytes]"
    assert (wide := tool("read", path="wide")).endswith("[... line cut]\nnext\n") and len(wide) < 5000
    assert tool("read", path="pipe").startswith("ERROR")
    assert tool("read", path=".") == "ERROR . is a folder. List it with glob."
    assert tool("read", path="gone") == "ERROR gone does not exist."


def test_an_edit_must_match_exactly_and_once(world, tool):
    world.write("a.py", "x = 1\ny = 1\n")
    assert "is not in a.py" in tool("edit", path="a.py", old="x=1", new="")
    assert "is not in a.py" in tool("edit", path="a.py", old="", new="z")
    assert "2 times" in tool("edit", path="a.py", old="= 1", new="= 2")
    assert world.read("a.py") == "x = 1\ny = 1\n"
    assert tool("edit", path="a.py", old="x = 1", new="x = 3") == "Edited a.py."
    assert tool("edit", path="a.py", old=" = ", new=": ", all=True) == "Edited a.py in 2 places."
    assert world.read("a.py") == "x: 3\ny: 1\n"


def test_an_edit_keeps_line_ends_other_encodings_and_the_mode(world, tool):
    file = world.script("run.sh", "")
    file.write_bytes(b"\xef\xbb\xbf# caf\xe9\r\none\r\ntwo\r\n")
    assert tool("read", path="run.sh").endswith("\none\ntwo\n")
    tool("edit", path="run.sh", old="one\ntwo", new="1\n2")
    tool("edit", path="run.sh", old="2", new="2\n3")
    assert file.read_bytes() == b"\xef\xbb\xbf# caf\xe9\r\n1\r\n2\r\n3\r\n" and os.access(file, os.X_OK)


def test_write_makes_folders_and_leaves_nothing_else(world, tool):
    assert tool("write", path="a b/\u00e9/c.md", content="\u65e5\n") == "Wrote a b/\u00e9/c.md."
    assert [path.name for path in (world.project / "a b/\u00e9").iterdir()] == ["c.md"]
    assert world.read("a b/\u00e9/c.md") == "\u65e5\n"
    assert tool("write", path="a b", content="").startswith("ERROR")


def without_notes(result):
    return re.sub(r"\n\[(not searched|ignored files match too).*", "", result)


@pytest.fixture
def tree(world):
    for name in ["a.py", "a.md", "src/b.py", "src/deep/c.py", "src/gen.py", "out/d.py", "out/e.log", "keep.log"]:
        world.write(name, f"first\nneedle in {name}\n")
    world.write("node_modules/x/f.py", "needle\n")
    world.write("app/[slug]/page.tsx", "")
    world.write(".git/g.py", "needle\n")
    world.write(".gitignore", "out/\r\n*.log\r\n!keep.log\r\n")
    world.write("src/.gitignore", "/gen.py\n")


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", "a.py src/b.py src/deep/c.py"),
        ("**/*.py", "a.py src/b.py src/deep/c.py"),
        ("./src/*.py", "src/b.py"),
        ("src/**/*.py", "src/b.py src/deep/c.py"),
        ("src/deep", "src/deep/c.py"),
        ("c.py", "src/deep/c.py"),
        ("a.{py,md}", "a.md a.py"),
        ("src/{b,gone}.py", "src/b.py"),
        ("{src,lib}/*.py", "src/b.py"),
        ("app/[slug]/*.tsx", "app/[slug]/page.tsx"),
        ("app/[slug]/page.tsx", "app/[slug]/page.tsx"),
        ("src/[ab].py", "src/b.py"),
        ("!*.py", "ERROR A pattern cannot exclude. Name the files to include."),
        ("*.log", "keep.log"),
        ("out/*.py", "[only in ignored files] out/d.py"),
        ("node_modules/x/*", "[only in ignored files] node_modules/x/f.py"),
        ("*.rs", "No files in what was searched."),
        ("gone/*", "No files."),
    ],
)
def test_glob_passes_over_ignored_files_unless_only_they_match(tool, tree, pattern, found):
    assert without_notes(tool("glob", pattern=pattern)).split() == found.split()


def test_grep(world, tool, tree):
    assert tool("grep", pattern="^needle.*py$").splitlines() == [
        *(f"{name}:2: needle in {name}" for name in ("a.py", "src/b.py", "src/deep/c.py")),
        "[ignored files match too; name one to see it: out/d.py, src/gen.py]",
        "[not searched, generated: .git, node_modules; start the glob with one to search it]",
    ]
    assert tool("grep", pattern="(?i)FIRST|in", glob="a.md") == "a.md:1: first\na.md:2: needle in a.md"
    assert tool("grep", pattern="e.log").startswith("[only in ignored files]\nout/e.log:2: needle in out/e.log\n")
    assert tool("grep", pattern="(").startswith("ERROR Bad regular expression")


@pytest.mark.parametrize(
    "data",
    [
        b"ok\n\0\0\0FATAL disk\n",
        b"\0" * 200_000 + b"ok\nFATAL disk\n",
        "ok\r\nFATAL disk\r\n".encode("utf-16"),
        "ok\nFATAL disk\n".encode("utf-16-be"),
    ],
    ids=["a few NULs", "a hole", "UTF-16", "UTF-16 with no mark"],
)
def test_a_log_with_nul_bytes_is_searched_and_read(world, tool, data):
    (world.project / "app.log").write_bytes(data)
    assert tool("grep", pattern="^FATAL disk$") == "app.log:2: FATAL disk"
    assert tool("read", path="app.log").endswith("ok\nFATAL disk\n")


def test_no_match_is_lost_in_a_binary_file_or_a_long_line(world, tool):
    (world.project / "image").write_bytes(b"\x89\x01\0FATAL\n" * 100)
    world.write("wide", "word " * 13_106 + "   FATAL\n")
    binary, wide = tool("grep", pattern="FATAL").splitlines()
    assert binary == "image: binary file matches"
    assert wide.endswith("word FATAL")


def test_a_search_names_all_that_it_passed_over(world, tool, monkeypatch):
    monkeypatch.setattr(scope, "MOST_IGNORED_FILES", 1)
    world.write(".gitignore", "build/")
    for name in ("build/a", "build/b", ".env", "secrets/a", "../outside/a", "src/__pycache__/a", "node_modules/a"):
        world.write(name, "FATAL")
    (world.project / "old.gz").write_bytes(gzip.compress(b"FATAL" * 100))
    (world.project / "folder").symlink_to("../outside")
    (world.project / "file").symlink_to("../outside/a")
    how = "; start the glob with one to search it]"
    assert tool("grep", pattern="FATAL").splitlines() == [
        "No matches in what was searched.",
        "[not searched, compressed: old.gz]",
        f"[not searched, generated: caches such as __pycache__, node_modules{how}",
        "[not searched, hidden: .env, secrets/]",
        f"[not searched, ignored and large: build/{how}",
        "[not searched, links: file, folder/]",
    ]
    assert tool("glob", pattern="build").split()[-2:] == ["build/a", "build/b"]


def test_a_search_names_what_it_may_not_read(world, tool, monkeypatch):
    """Root may read anything, so the system's refusal is scripted."""

    def refuse(path, **_):
        raise PermissionError(13, "Permission denied")

    world.write("src/closed/a", "FATAL")
    world.write("src/b", "FATAL")
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: "closed" not in str(path) and access(path, mode))
    monkeypatch.setattr(search, "open_text", refuse)
    assert tool("grep", pattern="FATAL", glob="src").endswith("[not searched, unreadable: src/b, src/closed/]")


def test_grep_counts_lines_across_a_large_file(world, tool):
    world.write("large.txt", "".join(f"row {number}\n" for number in range(1, 50_000)) + "row 50000")
    found = tool("grep", pattern=r"^row \d+000$").splitlines()
    assert found == [f"large.txt:{number}: row {number}" for number in range(1000, 50_001, 1000)]


def test_grep_finds_the_lines_that_match_one_by_one(world, tool):
    rng = random.Random(1)
    text = "".join(rng.choices(["a", "b", " ", "\n", "\n", "def", "("], k=150)) + "\n"
    (world.project / "f").write_text("\ufeff" + text, encoding="utf-8")
    for _ in range(80):
        pattern = "".join(rng.choices(["a", r"\s*", r"\s+", "[^a]", ".*", "def", r"\W", r"\b"], k=rng.randint(1, 3)))
        pattern = rng.choice(["", "^"]) + pattern + rng.choice(["", "$"])
        wanted = [str(number) for number, line in enumerate(text.splitlines(), 1) if re.search(pattern, line)]
        assert re.findall(r"(?m)^f:(\d+):", tool("grep", pattern=pattern, glob="f")) == wanted, pattern


def test_grep_shows_the_match_in_a_long_line_and_spans_lines_when_asked(world, tool):
    world.write("f", "word " * 1000 + "needle\nthread\n")
    assert tool("grep", pattern="needle").endswith("word needle")
    assert tool("grep", pattern=r"needle\nthread").startswith("f:1: ")


def test_the_marker_for_a_secret_is_never_written_in_its_place(world, tool):
    world.write(".env", "API_TOKEN=swordfish\n")
    world.write("a.py", "token = 'swordfish'\n")
    shown = tool("read", path="a.py")
    for result in (
        tool("write", path="a.py", content=shown),
        tool("write", path="moved.py", content=shown),
        tool("edit", path="a.py", old=shown, new=""),
        tool("edit", path="a.py", old="token =", new=f"{shown}old ="),
        tool("shell", command=f"cat > a.py <<'END'\n{shown}END"),
    ):
        assert result.startswith("ERROR [secret:.env] stands for a secret")
    assert world.read("a.py") == "token = 'swordfish'\n" and not (world.project / "moved.py").exists()
    world.write("notes.md", shown)
    assert tool("edit", path="notes.md", old=shown, new=f"# {shown}") == "Edited notes.md."
    assert tool("write", path="doc.md", content="It prints [secret:NAME].") == "Wrote doc.md."


def test_searches_are_bounded(world, tool, monkeypatch):
    world.write("many.txt", "hit\n" * 10_000)
    assert tool("grep", pattern="hit").splitlines()[99:] == [
        "many.txt:100: hit",
        "[more matches follow; narrow the search]",
    ]
    world.write("trap.txt", "a" * 60 + "!\n")
    monkeypatch.setattr(search, "SECONDS", 0.2)
    assert "took too long" in tool("grep", pattern=r"^(a|aa)+\1$", glob="trap.txt")


def test_shell_output_is_cut_to_head_and_tail(tool):
    output = tool("shell", command="seq 1000000; echo broke >&2; exit 3")
    assert output.startswith("1\n2\n") and output.endswith("1000000\nbroke\n[exit 3]") and len(output) < 8200
    assert tool("shell", command="true") == "[no output]"
    assert tool("shell", command="echo begun; sleep 60", timeout=1) == "begun\n[timed out after 1s]"


def test_a_wrong_call_is_told_the_right_form(tool):
    usage = "ERROR Wrong arguments. Use read(path: string, offset?: integer, limit?: integer)."
    assert tool("read") == tool("read", path=3) == tool("read", path="a", lines=4) == usage
    assert tool("bash", command="ls").startswith("ERROR There is no tool bash. Use read, write")
    assert tool("give_up") == "ERROR Wrong arguments. Use give_up(reason: string)."
    assert tool("read", path="a\0b").startswith("ERROR")
