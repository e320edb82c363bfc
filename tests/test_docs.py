"""What the manual shows is true: its Python runs, its loop files load, and its links lead somewhere."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from support import ROOT
from support.api import say, steps, use, verdict

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("source", blocks(ROOT / "docs/library.md", "python"), ids=lambda source: str(len(source)))
def test_the_library_pages_examples_run(world, api, sandbox, monkeypatch, source):
    os.environ.update(world.env)
    monkeypatch.chdir(world.project)
    api.worker, api.judge = (
        steps(use("write", path="notes.md", content="Sow peas."), say("Done.")),
        steps(verdict(True)),
    )
    assert "\nassert " in source or "    assert " in source
    (world.root / "example.py").write_text(source)
    runpy.run_path(str(world.root / "example.py"))


def test_the_embedding_example(world, api, sandbox):
    shutil.copytree(ROOT / "examples/embedded", world.project, dirs_exist_ok=True)
    write = lambda request: use("write", path="strings.json", content=request.results[0])  # noqa: E731
    api.worker = steps(use("english"), write, say("Done."))
    api.judge = steps(use("read", path="strings.json"), verdict(True, "Fine."))
    for _ in range(2):
        argv = [sys.executable, "translate.py", "strings.json", "French", "German"]
        said = subprocess.check_output(argv, cwd=world.project, env=world.env, text=True)
        assert "French: met. Fine." in said and "German: met. Fine." in said
        assert len(api.requests) == 10


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_loop_files_in_the_manual_load(world, page):
    from loopcron import config

    for text in blocks(page, "toml"):
        if re.search(r"^goal = ", text.partition("\n[")[0], re.M):
            for name in re.findall(r'file = "([^"*]+)"', text):
                world.write(name, "Text.")
            assert config.parse(text, world.path).goal


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
