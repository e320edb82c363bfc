"""Addresses, the secrets in them, and agents' text on its way to them."""

import base64
import json
import sys

import pytest

from loopcron import config
from loopcron.errors import LoopcronError

TOKEN = "T0k3n9aB7xQ2mZ41"


def leaks(world, *texts):
    """Where the token can be found, apart from the two private files that are meant to hold it."""
    files = (
        path for path in world.state.rglob("*") if path.is_file() and path.name not in ("env.json", "targets.json")
    )
    # A round's saved files are the user's own, for undo.
    stored = [path for path in files if path.suffix in (".json", ".jsonl", ".toml") and TOKEN in path.read_text()]
    return [*stored, *(text for text in texts if TOKEN in str(text))]


@pytest.mark.parametrize("written", ["$HOOK_PATH", "${HOOK_PATH}"])
def test_a_variable_is_kept_by_add_and_withheld_from_commands_and_redacted(world, chore, web, written):
    world.env["HOOK_PATH"] = TOKEN
    world.write("found", TOKEN)
    chore.add(worker="env > seen", check="env > checked; cat found; false", urls=[web.url(written)])
    del world.env["HOOK_PATH"]
    chore.day()
    (message,) = web.messages(TOKEN)
    assert "[secret:HOOK_PATH]" in message["message"] and "PATH=" in world.read("seen")
    assert not leaks(world, message, world.read("seen"), world.read("checked"), world.events)


def test_a_literal_secret_reaches_no_history_log_or_message(world, chore, web, capsys):
    web.answer = lambda path: (500, path) if "down" in path else (200, "OK")
    urls = [web.url(), web.url(f"down/{TOKEN}"), f"json://me:{TOKEN}@127.0.0.1:9"]
    check = f"cat loop.toml; grep -o 'T0k[0-9a-zA-Z]*' loop.toml; false"  # noqa: F541
    chore.add(check=check, urls=urls, ping=f"http://{web.host}/down/{TOKEN}")
    chore.day()
    shown = [world.cli(command, code=None) for command in ("list", "status", "doctor")]
    assert "could not be sent" in shown[0].stdout and "[secret:" in web.messages()[0]["message"]
    assert not leaks(world, capsys.readouterr(), world.events, *shown, *(call.body for call in web.calls))
    assert (world.folder / "targets.json").stat().st_mode & 0o077 == 0


def test_a_password_from_a_variable_stays_a_password(world, chore, web):
    world.env["PASSWORD"] = "p@ss/w#rd?"
    chore.add(urls=[f"json://me:$PASSWORD@{web.host}/hook"])
    chore.day("broken")
    assert base64.b64decode(web.calls[0].headers["Authorization"].split()[1]) == b"me:p@ss/w#rd?"


def test_env_set_changes_where_alerts_go(world, chore, web):
    world.env["HOOK"] = web.url("old")
    chore.add(urls=["$HOOK"])
    world.cli("env", "set", "HOOK", input=web.url("new"))
    chore.day("broken")
    assert [call.path for call in web.calls] == ["/new"]


@pytest.mark.parametrize(
    ("notify", "cause"),
    [
        (f"notify = 'tgram://{TOKEN}/1'", "must be a table"),
        (f"notify.urls = 'tgram://{TOKEN}/1'", "must be a list"),
        (f"notify.urls = ['{TOKEN}']", r"`notify.urls\[1\]` must be an address"),
        (f"notify.urls = [['tgram://{TOKEN}/1']]", "must be an address"),
        (f"notify.urls = ['json://{TOKEN}/${{']", "starts no variable"),
        (f"notify.ping = ['https://{TOKEN}']", "`notify.ping` must be an address"),
        ("notify.deliver = 'briefs/{today}.md'", "only {date} is filled in"),
        ("notify.deliver = 'briefs/$LOOPCRON_DATE.md'", "only {date} is filled in"),
        ("notify.deliver = '../other.md'", "outside the workspace"),
        (f"notify.urls = ['ntfy://topic', 'slak://{TOKEN}']", r"urls\[2\] \(slak\) is not an address"),
        (f"notify.urls = ['tgram://{TOKEN}']", "is not an address that Apprise can use"),
        (f"notify.urls = ['https://example.com/{TOKEN}']", "write json:// or jsons://"),
        (f"notify.urls = ['json://a.example/hook, ntfy://{TOKEN}']", "holds several addresses"),
        (f"notify.ping = 'ftp://example.com/{TOKEN}'", "must be an http or https address"),
        ("notify.urls = ['$UNSET']", "names the variable UNSET, which is not set"),
        ("notify.ping = 'https://example.com/${UNSET}'", "names the variable UNSET, which is not set"),
    ],
)
def test_add_refuses_what_could_never_work_without_repeating_it(world, notify, cause):
    world.chore("true", top=notify)
    with pytest.raises(LoopcronError, match=cause) as refusal:
        world.add("@daily")
    assert TOKEN not in str(refusal.value) and not world.table


def test_add_gives_the_command_for_a_missing_extra_and_ping_needs_none(world, chore, web, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(LoopcronError, match=r"needs Apprise.*-m pip install 'apprise"):
        chore.add(urls=[web.url()])
    chore.add(ping=f"http://{web.host}/id")
    chore.day()
    assert len(web.calls) == 2


def test_add_says_where_alerts_will_go(world, chore):
    chore.write(urls=[f"json://me:{TOKEN}@127.0.0.1:9"], ping="$PING", deliver="out.md")
    arguments = ("add", "@daily", "--until", "forever", "--backend", "crontab", "--dry-run")
    said = world.cli(*arguments, env={"PING": "http://127.0.0.1:9/id"}).stdout
    assert "to notify.urls[1] (json)" in said and "notify.ping ($PING)" in said and TOKEN not in said


def test_an_agents_text_adds_no_header_and_no_markup_to_mail(world, chore, mail):
    world.path = world.project / "a\nBcc: thief@example.com.toml"
    world.chore("true", "cat mode; false", f"[notify]\nurls = ['{mail.url}', '{mail.url}&format=html']")
    (world.project / "loop.toml").rename(world.path)
    world.now = chore.due + 60
    world.add("0 8 * * *")
    chore.day("\r\nBcc: thief@example.com\r\n\r\n.\r\n<script>alert(1)</script>")
    assert mail.recipients == ["me@example.com"] * 2 and not any(message["Bcc"] for message in mail.messages)
    plain, html = mail.messages
    assert plain.get_content_type() == "text/plain" and "<script>" in plain.get_content()
    assert "&lt;script&gt;" in (page := html.get_body("html").get_content()) and "<script" not in page


def test_an_agents_text_mentions_nobody_in_a_chat_and_fits_its_limit(world, chore, web):
    world.write(
        "out.md", "@channel <!here> <@U123> <http://evil.example|bank> [bank](http://evil.example) a@b.c\n" * 2000
    )
    chore.add(urls=[f"mmost://{web.host}/{TOKEN}"], deliver="out.md")
    chore.day()
    texts = [json.loads(call.body)["text"] for call in web.calls]
    assert 1 < len(texts) <= 4 and max(map(len, texts)) <= 4000 and texts[-1].endswith("[cut]")
    assert "a@b.c" in texts[0] and "@channel <!here>" in texts[0].replace("\u200b", "").replace("\\", "")
    assert not [live for live in ("@channel", "<!here", "<@U", "<http", "](") if live in "".join(texts)]


def test_a_service_keeps_its_login_between_firings(world, chore, web):
    known = {"access_token": "a", "user_id": "@me:here", "home_server": "here", "room_id": "!room:here"}
    web.answer = lambda path: (200, json.dumps(known))
    chore.add(urls=[f"matrix://me:{TOKEN}@{web.host}/#room?discovery=no&e2ee=no"])
    chore.day("broken"), chore.day()
    paths = [call.path for call in web.calls]
    assert sum("/send/" in path for path in paths) == 2 and sum(path.endswith("/login") for path in paths) == 1
    assert (world.folder / "apprise").is_dir()
    world.cli("remove", world.entry.id)
    assert not (world.folder / "apprise").exists()


def test_a_slow_service_has_the_whole_timeout(world, chore, web, monkeypatch):
    monkeypatch.setattr("apprise.URLBase.socket_read_timeout", 0.05)  # in place of its four seconds
    web.answer = lambda path: web.closing.wait(0.2) or (200, "OK")
    chore.add(urls=[web.url()])
    chore.day("broken")
    assert [line["sent"] for line in world.history("alert")] == [True]


def test_the_image_for_modal_has_apprise_only_if_the_loop_needs_it(world, chore):
    from loopcron_backends.modal.app import pip_packages

    def has_it(**notify):
        chore.write(**notify)
        return any(name.startswith("apprise==") for name in pip_packages(config.load(world.path)))

    assert (has_it(urls=["ntfy://topic"]), has_it(ping="https://example.com/id")) == (True, False)
