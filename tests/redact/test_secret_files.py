"""Files that hold secrets are hidden, and those that only sound as if they did are not."""

import base64
import json
import random

import pytest

from loopcron import config
from loopcron.redact.redactor import Redactor
from loopcron.workspace import committed, secret_files
from loopcron.workspace.scan import WorkspaceScan
from support.api import steps, use, verdict
from support.cage import KINDS, Cage, commit_all, git

VALUE = "otter-42-Lamp"
BODY = base64.b64encode(random.Random(2).randbytes(48)).decode()
PRIVATE = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----\n"
PUBLIC = f"-----BEGIN CERTIFICATE-----\n{BODY[::-1]}\n-----END CERTIFICATE-----\n"
SECRET = {
    ".envrc": f"use nix\nexport DB_PASSWORD={VALUE}",
    ".npmrc": f"//registry.example.com/:_authToken={VALUE}",
    "web/.yarnrc.yml": f'npmAuthToken: "{VALUE}"',
    ".netrc": f"machine example.com login me password {VALUE}",
    ".pypirc": f"[pypi]\nusername = __token__\npassword = {VALUE}",
    ".pgpass": f"db:5432:app:me:{VALUE}",
    ".git-credentials": f"https://me:{VALUE}@example.com",
    "pip.conf": f"[global]\nindex-url = https://me:{VALUE}@example.com/simple",
    "credentials.json": json.dumps({"installed": {"client_secret": VALUE}}),
    "infra/terraform.tfvars": f'region = "eu-west-1"\ndb_password = "{VALUE}"',
    "terraform.tfstate.backup": json.dumps({"resources": [{"password": VALUE}]}),
    "prod.env": f"STRIPE_KEY={VALUE}",
    "docker/app.env": f"API_KEY={VALUE}",
    "config/secrets.yml": f"production:\n  secret_key_base: {VALUE}",
    ".streamlit/secrets.toml": f'token = "{VALUE}"',
    "deploy/secrets/db": VALUE,
    "api_key.txt": VALUE,
    "a/b/.aws/credentials": f"[default]\naws_secret_access_key = {VALUE}",
    ".kube/config": f"users:\n- user:\n    token: {VALUE}",
    "kubeconfig": f"users:\n- user:\n    token: {VALUE}",
    ".docker/config.json": json.dumps({"auths": {"example.com": {"auth": VALUE}}}),
    ".cargo/credentials.toml": f'[registry]\ntoken = "{VALUE}"',
    ".m2/settings.xml": f"<server><password>{VALUE}</password></server>",
    "NuGet.Config": f'<add key="ClearTextPassword" value="{VALUE}" />',
    "gradle.properties": f"signingPassword={VALUE}",
    "release.jks": VALUE,
    "deploy.pem": PUBLIC + PRIVATE,
    "id_ed25519": PRIVATE,
    ".ssh/work": PRIVATE,
    "deploy_key": PRIVATE,
    "service-account.json": json.dumps({"private_key": PRIVATE}),
}
ORDINARY = {
    ".envrc": 'use flake\nexport API_TOKEN="$(pass show api)"\nexport KEY_FILE=./dev.pem\nexport NODE_ENV=test',
    ".npmrc": "save-exact=true\nalways-auth=true\n//registry.example.com/:_authToken=${NPM_TOKEN}",
    "terraform.tfvars": 'ami = "ami-0c55b159cbfafe1f0"\nhash_key = "user_id"\nsecret_id = "app/db"',
    "gradle.properties": "org.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8",
    "versions.env": "NODE_VERSION=22.1.0\nCOMMIT=" + "3f" * 20,
    ".cargo/config.toml": '[build]\ntarget = "wasm32-unknown-unknown"',
    "chart/templates/secrets.yaml": "kind: Secret\ndata:\n  password: {{ .Values.password }}",
    "ca.pem": PUBLIC,
    "public.key": PUBLIC,
    "id_rsa.pub": f"ssh-rsa {BODY}",
    "truststore.jks": "certificates",
    "app/secrets.py": f"password = '{VALUE}'",
    "src/credentials.ts": "export const password = read()",
    "app/secrets/__init__.py": "from .vault import read",
    "packages/secrets/package.json": '{"name": "secrets"}',
    "bin/rotate-secrets": "#!/bin/sh\nvault rotate",
    "docs/secrets.md": "Keep them out of git.",
}


def write(world, files):
    for name, text in files.items():
        world.write(name, text)


def scan(world, top=""):
    return WorkspaceScan(config.load(world.loop(f"goal = 'g'\n{top}")), world.state)


def hidden(world, names, top=""):
    found = scan(world, top)
    return [name for name in names if found.hides(world.project / name)]


def taught(world):
    redact = Redactor(by_shape=False)
    scan(world).teach(redact)
    return redact


@pytest.mark.parametrize("name", SECRET)
def test_each_kind_is_hidden_and_its_value_is_learned(world, name):
    world.write(name, SECRET[name])
    value = VALUE if VALUE in SECRET[name] else BODY
    assert hidden(world, [name]) == [name]
    assert taught(world)(f"<{value}>") == f"<[secret:{name}]>"


def test_what_only_sounds_secret_is_shown_without_starting_git(world, monkeypatch):
    write(world, ORDINARY)
    commit_all(world.project)
    monkeypatch.delattr(committed, "read")
    assert hidden(world, ORDINARY) == []


def test_the_quick_test_passes_every_name_that_has_a_kind():
    names = (*secret_files._CREDENTIALS, *secret_files._SETTINGS, *map(str.lower, SECRET))
    assert [name for name in names if not secret_files.may_be_named(name)] == []


@pytest.mark.parametrize("name", [".env", ".envrc"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"])
def test_a_value_is_learned_in_any_encoding(world, name, encoding):
    data = "DB_PASSWORD=mot-de-passé-42\r\n".encode(encoding)
    (world.project / name).write_bytes(data)
    redact = taught(world)
    assert redact("<mot-de-passé-42>") == f"<[secret:{name}]>"
    assert "-42" not in redact(data.decode(errors="replace")).replace("\0", "")


def test_a_hidden_file_s_ordinary_settings_are_not_redacted_elsewhere(world):
    write(world, SECRET)
    code = 'use nix\nregion = "eu-west-1"\n[default]\nusername = __token__\n-----BEGIN PRIVATE KEY-----'
    assert taught(world)(code) == code


def test_a_committed_fixture_and_a_build_s_copy_of_it_are_shown(world):
    fixtures = {"tests/ca.pem": PRIVATE, "src/test/a.key": PRIVATE, "testdata/.env": "A=1", "localhost.p12": "x"}
    write(world, fixtures | {"deploy.pem": PRIVATE, ".env.test": "A=1"})
    commit_all(world.project)
    write(world, {"target/test-classes/a.key": PRIVATE})
    assert hidden(world, [*fixtures, "target/test-classes/a.key", "deploy.pem", ".env.test"]) == [
        "deploy.pem",
        ".env.test",
    ]
    assert hidden(world, fixtures, "redact = ['*.pem', '*.key']") == ["tests/ca.pem", "src/test/a.key"]


def test_tracking_a_file_or_its_name_does_not_lift_its_hiding(world):
    write(world, {"tests/old.pem": "placeholder", ".npmrc": "save-exact=true"})
    commit_all(world.project)
    files = {"tests/old.pem": PRIVATE, "tests/new.pem": PRIVATE, ".npmrc": SECRET[".npmrc"]}
    write(world, files)
    git(world.project, "add", "-A")
    assert hidden(world, files) == [*files]


def test_committed_settings_are_shown_with_their_credentials_redacted(world):
    world.write("gradle.properties", SECRET["gradle.properties"])
    commit_all(world.project)
    world.write("gradle.properties", SECRET["gradle.properties"] + "\nversion=2")
    assert hidden(world, ["gradle.properties"]) == []
    assert taught(world)(VALUE) == "[secret:gradle.properties]"


def test_setup_is_shown_only_the_logins_of_package_managers(world):
    write(world, SECRET)
    found = scan(world, "redact = ['pip.conf']")
    shown = {path.name for path in found.hidden if path not in found.hidden_from_setup}
    assert shown == {
        *(".npmrc", ".yarnrc.yml", ".netrc", "credentials.toml", "settings.xml", "NuGet.Config", "gradle.properties")
    }


@pytest.mark.parametrize("kind", KINDS)
def test_a_command_finds_no_secret_and_still_loads_a_fixture(world, kind):
    world.write("tests/server.key", PRIVATE.replace(BODY, BODY.swapcase()))
    commit_all(world.project)
    write(world, SECRET)
    search = f"! grep -rlsF -e {VALUE[:-1]} -e {BODY[:-1]} --exclude=loop.toml . | grep ."
    assert Cage(world, kind, root=True).check(search, "grep -q PRIVATE tests/server.key").outcome == "met"


@pytest.mark.parametrize("kind", KINDS)
def test_only_setup_reads_a_registry_s_login_and_its_output_is_redacted(world, kind):
    cage = Cage(world, kind, root=True)
    write(world, {name: SECRET[name] for name in (".npmrc", ".envrc")})
    setup = "setup = ['grep otter .npmrc && ! grep otter .envrc']"
    assert cage.check("! grep otter .npmrc", top=setup).outcome == "met"
    assert "_authToken=[secret:" in cage.check("true", top="setup = ['cat .npmrc; false']").reason
    assert world.read(".npmrc").strip() == SECRET[".npmrc"]


def test_no_file_tool_or_context_source_sends_one_to_the_model(world, api, sandbox):
    write(world, SECRET)
    world.loop("goal = 'g'\ncontext = ['config/*', 'deploy/**']")
    api.judge = steps(use("grep", pattern=".") + use("read", path=".npmrc"), verdict(True))
    assert world.run().outcome == "met"
    sent = "".join(request.text for request in api.requests)
    assert ".npmrc is hidden" in sent
    assert not [part for part in (VALUE, BODY, "[secret:") if part in sent]
