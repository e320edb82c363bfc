"""The layouts here are those that pip, pipx and uv were seen to make."""

import json
import shlex
import sys
import tomllib

import pytest

from loopcron.errors import LoopcronError
from loopcron.util import installation
from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
WHEEL = {"url": "file:///my%20wheels/loopcron-0.1.0-py3-none-any.whl", "archive_info": {}}
GIT = {"url": "file:///src/loopcron", "vcs_info": {"vcs": "git", "commit_id": "abc", "requested_revision": "v1"}}
RECEIPT = (
    "[tool]\nrequirements = [{ name = 'loopcron', extras = ['mcp'], git = '' }, { name = 'six', specifier = '>1' }]"
)


@pytest.fixture
def installed(world, monkeypatch):
    def install(origin, files, *, cache=False):
        prefix = world.root / "tools/loopcron"
        files = {**files, "CACHEDIR.TAG": "", "loopcron-0.1.0.dist-info/METADATA": "Name: loopcron"}
        files["loopcron-0.1.0.dist-info/direct_url.json"] = json.dumps(origin) if origin else ""
        for name, text in (files | ({"../CACHEDIR.TAG": ""} if cache else {})).items():
            world.write(prefix / name, text)
        monkeypatch.syspath_prepend(prefix)
        monkeypatch.setattr(sys, "prefix", str(prefix))

    return install


@pytest.mark.parametrize(
    ("origin", "files", "command"),
    [
        (WHEEL, {}, f"uv tool install 'loopcron @ {WHEEL['url']}'"),
        (GIT, {"pipx_metadata.json": "{}"}, "pipx install 'loopcron @ git+file:///src/loopcron@v1'"),
        (None, {}, "uv tool install /path/to/loopcron"),
    ],
)
def test_nothing_is_scheduled_from_a_cache(world, installed, origin, files, command):
    installed(origin, files, cache=True)
    world.chore("true")
    with pytest.raises(LoopcronError) as refused:
        world.add("@daily")
    assert f"`{command}`" in str(refused.value)
    assert not world.table and not world.state.exists()


def test_the_tag_that_uv_puts_in_every_environment_is_no_cache(world, installed):
    installed(WHEEL, {})
    world.chore("true")
    assert world.add("@daily").id.encode() in world.table


@pytest.mark.parametrize(
    ("origin", "files", "cache", "command"),
    [
        (WHEEL, {}, False, f"{shlex.quote(sys.executable)} -m pip install 'apprise>=2,<3'"),
        (WHEEL, {"pipx_metadata.json": "{}"}, False, "pipx inject loopcron 'apprise>=2,<3'"),
        (WHEEL, {}, True, f"uv tool install 'loopcron[notify] @ {WHEEL['url']}'"),
        (
            GIT,
            {"uv-receipt.toml": RECEIPT},
            False,
            "uv tool install 'loopcron[mcp] @ git+file:///src/loopcron@v1' --with 'six>1' --with 'apprise>=2,<3'",
        ),
    ],
)
def test_an_extra_is_added_the_way_that_loopcron_was_installed(installed, origin, files, cache, command):
    installed(origin, files, cache=cache)
    assert installation.command_for("notify") == command


def test_without_pip_or_a_known_source_no_registry_is_asked_for_loopcron(installed, monkeypatch):
    installed(None, {"uv-receipt.toml": RECEIPT})
    monkeypatch.setitem(sys.modules, "pip", None)
    assert shlex.split(installation.command_for("mcp")) == [
        *("uv", "pip", "install", "--python", sys.executable, "mcp>=2.4,<3")
    ]


def test_the_extras_are_those_of_the_package():
    declared = {extra: wanted for extra, wanted in PROJECT["optional-dependencies"].items() if extra != "dev"}
    assert {extra: wanted[-1] for extra, wanted in declared.items()} == installation.EXTRAS  # it brings the others
