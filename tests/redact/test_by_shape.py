"""Private keys and well-known tokens are redacted although nothing taught their values."""

import base64
import json
import random
import re
import textwrap

import pytest

from loopcron.redact.redactor import Redactor
from support.api import say, steps, use, verdict

RANDOM = "".join(random.Random(3).choices("abcdefghijkmnopqrstuvwABCDEFGHJKLMNPQRSTUVW0123456789", k=80))
TOKEN = f"ghp_{RANDOM[:36]}"
LINES = textwrap.wrap("MIIEvQIBADAN" + base64.b64encode(random.Random(4).randbytes(199)).decode(), 64)
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *LINES, "-----END PRIVATE KEY-----", ""])
KEY_FORMS = {
    "whole": KEY,
    "json": json.dumps({"private_key": KEY}),
    "json in json": json.dumps(json.dumps(KEY)),
    "one line": KEY.replace("\n", " "),
    "source": "".join(f'    "{line}\\n" +\n' for line in KEY.splitlines()),
    "diff": textwrap.indent(KEY, "+"),
    "grep": textwrap.indent(KEY, "src/main/resources/certificates/v2/notes:12: "),
    "head": "\n".join(KEY.splitlines()[:3]),
    "tail": "\n".join(KEY.splitlines()[2:]),
    "no frame": "\n".join(LINES),
    "encrypted": KEY.replace("-\n", "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n", 1),
    "utf-16": KEY.encode("utf-16").decode(errors="replace"),
}


@pytest.mark.parametrize(
    "form",
    [
        *("ghp_{:.36}", "github_pat_{}", "glpat-{:.20}", "sk-ant-api03-{}", "sk-{:.48}", "sk_live_{:.24}", "hf_{:.34}"),
        *("xoxb-123456789012-{:.24}", "npm_{:.36}", "pypi-AgE{}", "AIza{:.35}", "SG.0123456789abcdefghijkl.{:.43}"),
        *("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{:.43}", "aws_secret_access_key = {:.40}", "AccountKey={}=="),
        *("https://hooks.slack.com/services/T01/B01/{:.24}", "Authorization: Bearer {:.40}", "db://me:a1{:.12}@db"),
    ],
)
def test_a_token_is_redacted_once_and_cannot_be_written_back(form):
    redact = Redactor()
    clean = redact(f'"a\\n{form.format(RANDOM)}"')
    assert RANDOM[:8] not in clean
    assert redact(clean) == clean
    assert len(Redactor().markers_in(clean)) == 1


@pytest.mark.parametrize("form", KEY_FORMS)
def test_no_line_of_a_private_key_is_left(form):
    clean = Redactor()(KEY_FORMS[form]).replace("\0", "")
    assert not [line for line in LINES if line[:12] in clean]
    assert clean.count("\n") == KEY_FORMS[form].count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "task-0123456789abcdef0123456789 .sk-fading-circle-animation-12 npm_config_registry hf_hub_download",
        f"ghp_{'x' * 36} postgres://user:password@localhost Bearer authentication",
        KEY.replace("PRIVATE KEY", "CERTIFICATE").replace("MIIEvQIBADAN", "MIIDXTCCAkWg"),
        'pem.replace("-----BEGIN PRIVATE KEY-----", "").replace("-----END PRIVATE KEY-----", "")',
        "# -----BEGIN PRIVATE KEY-----\nskip_every_test_in_the_suite()\n# -----END PRIVATE KEY-----",
    ],
)
def test_what_only_resembles_one_is_left(text):
    assert Redactor()(text) == text


def test_two_tokens_can_be_told_apart():
    assert Redactor()(TOKEN) != Redactor()(TOKEN[:-1] + "_")


def test_a_token_that_was_learned_is_named_by_its_source():
    redact = Redactor()
    redact.learn_variables({"GH_TOKEN": TOKEN}, ())
    assert redact(TOKEN) == "[secret:GH_TOKEN]"


def test_plain_text_compiles_no_pattern(monkeypatch):
    monkeypatch.setattr(re, "_compile", None)
    clean = Redactor()("The task-list has 12 items, see https://example.com/a.")
    monkeypatch.undo()
    assert "[secret" not in clean


def test_a_worker_edits_around_a_token_and_cannot_write_its_marker(world, api, sandbox):
    world.write("app.py", f"TOKEN = '{TOKEN}'; RETRIES = 1\n")
    world.loop("goal = 'g'\nverify = false\nchecks = ['cat app.py; grep -q 2$ app.py']")
    rewrite = use("write", path="app.py", content=f"TOKEN = '{Redactor()(TOKEN)}'; RETRIES = 2\n")
    edit = use("edit", path="app.py", old="RETRIES = 1", new="RETRIES = 2")
    api.worker = [use("read", path="app.py") + rewrite + edit, say("Done.")]
    api.judge = steps(verdict(True))
    assert world.run().outcome == "met"
    assert world.read("app.py") == f"TOKEN = '{TOKEN}'; RETRIES = 2\n"
    assert TOKEN not in "".join(request.text for request in api.requests) + repr(world.events)
