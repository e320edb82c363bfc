"""Which files hold secrets, going by their names, their contents, and whether git has the same secrets anyway.

The names are those that scanners such as gitleaks and Talisman look for, and those that common tools keep a login in.
Names are compared as words, since a replayed verdict does that for every file and patterns are slow to compile.
"""

from enum import Enum, auto

from loopcron.redact import contents


class SecretKind(Enum):
    CREDENTIALS = auto()
    """Secret whatever it holds."""
    KEY = auto()
    """Secret unless it holds only certificates and public keys."""
    LIKELY = auto()
    """Secret unless it holds no credential, and is either a template or committed."""
    SETTINGS = auto()
    """Secret if it holds a credential that is not committed."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_CREDENTIALS = _set(
    ".netrc _netrc .pypirc .git-credentials .gitcookies .pgpass pgpass.conf .mylogin.cnf .htpasswd .dockercfg .s3cfg "
    ".boto .passwd-s3fs .vault-token .vault_pass .vault_pass.txt .vault-password .authinfo .erlang.cookie .dev.vars "
    "credentials.tfrc.json rclone.conf"
)
_CREDENTIALS_ENDINGS = _set("p12 pfx pkcs12 jks jceks keystore bks kdb kdbx keychain keychain-db keytab ppk")
_KEY_ENDINGS = _set("key pem p8 pk8 keypair")
_SSH_KEYS = _set("rsa dsa ecdsa ed25519")
_REGISTRY_SETTINGS = _set(
    ".npmrc .yarnrc .yarnrc.yml bunfig.toml pip.conf pip.ini uv.toml auth.toml .condarc auth.json nuget.config "
    "gradle.properties settings.xml"
)
_SETTINGS = _REGISTRY_SETTINGS | _set(
    ".envrc .flaskenv .terraformrc terraform.rc .my.cnf .pg_service.conf .databrickscfg .sentryclirc sentry.properties "
    ".ftpconfig sftp.json sftp-config.json .msmtprc .wgetrc .curlrc local.properties local.settings.json mcp.json "
    ".mcp.json .bash_history .zsh_history .psql_history .mysql_history"
)
_SETTINGS_ENDINGS = _set("env envrc tfvars tfstate ovpn pubxml publishsettings asc")
_TOOL_FOLDERS = _set(".aws .azure .gcloud .docker .kube .cargo .gem .bundle .m2 .composer .oci credentials")
_REGISTRY_FOLDERS = _set(".cargo .gem .bundle .m2 .composer")
_SECRET_FOLDERS = _set("secrets .secrets .credentials .ssh .gnupg")
_SECRET_WORDS = _set("secret secrets credential credentials creds kubeconfig")
_HINTS = _set("key apikey token password passwords passwd serviceaccount account adminsdk")
_LIVE = _set("prod production live staging local")

_DATA = _set("json yml yaml toml ini cfg conf config properties xml txt csv env")
_BACKUPS = _set("bak backup old orig save")
_SOURCE = _set(
    "py pyi pyc js jsx mjs cjs ts tsx mts cts map vue svelte go rs java class kt kts scala groovy gradle clj rb php "
    "c h cc cpp hpp cs fs swift m dart ex exs erl hs lua pl r zig nix tf proto sql html css scss svg png rst mdx snap "
    "o a d so dll exe jar wasm rlib rmeta"
)
_PROJECT_FILES = _set(
    "package.json tsconfig.json go.mod go.sum cargo.toml pyproject.toml pom.xml py.typed makefile build build.bazel "
    "readme readme.md .gitignore .gitkeep .keep known_hosts authorized_keys"
)
_SAMPLES = _set(
    "test tests testing testdata spec specs e2e fixture fixtures mock mocks example examples sample samples demo dummy "
    "fake localhost snakeoil selfsigned debug androidtest testfixtures locales i18n"
)
_PROGRAMS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
"""How scripts and compiled programs start."""


def _words(text: str) -> list[str]:
    return text.replace("/", ".").replace("_", ".").replace("-", ".").split(".")


def _last_word(name: str) -> str:
    """Other than an ending that most folders have."""
    return next(word for word in reversed(_words(name)) if word not in _DATA)


_SIGNS = frozenset(map(_last_word, (*_CREDENTIALS, *_SETTINGS, *_TOOL_FOLDERS, *_SECRET_FOLDERS))).union(
    _CREDENTIALS_ENDINGS, _KEY_ENDINGS, _SSH_KEYS, _SETTINGS_ENDINGS, _SECRET_WORDS, _HINTS
)
"""Every path that has a kind has one of these words."""


def may_be_named(names: str) -> bool:
    """False only if no path within `names`, which is in lower case, has a kind."""
    return not _SIGNS.isdisjoint(_words(names))


def kind_of(path: str) -> SecretKind | None:
    """What a file's path, relative to the workspace, says about it."""
    path = path.lower()
    stem, _, ending = path.rpartition(".")
    if ending in _SOURCE or ending == "pub":
        return None
    if ending in _BACKUPS and not stem.endswith("/"):
        return kind_of(stem)
    *folders, name = path.split("/")
    words = _words(name)
    ending = name.rpartition(".")[2] if "." in name[1:] else ""
    if name in _CREDENTIALS or (ending in _CREDENTIALS_ENDINGS and "trust" not in name and "cacerts" not in name):
        return SecretKind.CREDENTIALS
    if ending in _KEY_ENDINGS or (not ending and not _SSH_KEYS.isdisjoint(words[1:])):
        return SecretKind.KEY
    if name in _PROJECT_FILES:
        return None
    is_data = not ending or ending in _DATA or ending in _LIVE or ending in _SECRET_WORDS
    if is_data and not _SECRET_WORDS.isdisjoint(words):
        last = words[-2] if ending in _DATA else words[-1]
        return SecretKind.LIKELY if last in _SECRET_WORDS or words[0] in _SECRET_WORDS else SecretKind.SETTINGS
    if not _SECRET_FOLDERS.isdisjoint(folders) or folders[-1:] == [".kube"]:
        return SecretKind.SETTINGS if ending == "md" else SecretKind.LIKELY
    if ending == "env" and not _LIVE.isdisjoint(words):
        return SecretKind.LIKELY
    if name in _SETTINGS or ending in _SETTINGS_ENDINGS or name.startswith((".envrc.", ".env-", ".env_")):
        return SecretKind.SETTINGS
    in_tool_folder = not _TOOL_FOLDERS.isdisjoint(folders[-1:])
    if is_data and (in_tool_folder or "tfvars" in words or not _HINTS.isdisjoint(words[-2:])):
        return SecretKind.SETTINGS
    return None


def is_for_registry(path: str) -> bool:
    """Whether a package manager reads its login from this file."""
    *folders, name = path.lower().split("/")
    return name in _REGISTRY_SETTINGS or name in (".netrc", "_netrc") or not _REGISTRY_FOLDERS.isdisjoint(folders[-1:])


def is_fixture(path: str) -> bool:
    """Whether its path says that it is for tests or examples. `.env.test` may well hold real keys."""
    folder, _, name = path.lower().rpartition("/")
    return not _SAMPLES.isdisjoint(_words(folder if name.startswith(".env") else f"{folder}/{name}"))


class Suspect:
    """A file whose name has a kind."""

    def __init__(self, name: str, kind: SecretKind, data: bytes) -> None:
        self.name = name
        self.kind = kind
        self.data = data
        self._text = contents.decode(data)
        self.credentials = set() if self._is_public() else contents.credentials(self._text)
        self.has_key = "PRIVATE KEY" in self._text
        word = self._text.strip()
        if _is_bare_value(word) and (kind is not SecretKind.SETTINGS or _names_a_value(name)):
            self.credentials.add(word)

    def is_harmless(self) -> bool:
        """Whether its contents show that, without a look at git."""
        if self.credentials or self.kind is SecretKind.CREDENTIALS:
            return False
        if self.kind is SecretKind.KEY:
            return self._is_public()
        is_program = self.data.startswith(_PROGRAMS)
        is_template = any(sign in self._text for sign in ("{{", "${", "<%"))
        return self.kind is SecretKind.SETTINGS or is_template or is_program or not self.data.strip()

    def may_be_shown(self) -> bool:
        """Whether being committed would be enough."""
        ordinary = self.kind is SecretKind.LIKELY and not self.credentials
        return ordinary or self.kind is SecretKind.SETTINGS or is_fixture(self.name)

    def is_committed_as(self, committed: bytes) -> bool:
        """Whether git has what is secret in it. A file's name being in git is not enough: a worker can put it there."""
        committed = committed[: contents.MAX_FILE]
        if self.data.replace(b"\r", b"") == committed.replace(b"\r", b""):
            return True
        text = contents.decode(committed)
        if self.kind is SecretKind.LIKELY and not self.credentials:  # an edit keeps most lines
            lines = self._text.splitlines()
            return len(set(lines).intersection(text.splitlines())) > len(set(lines)) / 2
        return bool(self.credentials) and all(value in text for value in self.credentials)

    def _is_public(self) -> bool:
        text = self._text
        return self.kind is SecretKind.KEY and "-----BEGIN " in text and "PRIVATE" not in text and " key V" not in text


def _is_bare_value(text: str) -> bool:
    """As in a file named db_password, which holds nothing else."""
    return len(text) >= 6 and len(text.split()) == 1 and text[0] not in "{[<$#" and "=" not in text.rstrip("=")


def _names_a_value(path: str) -> bool:
    words = _words(path.lower().rpartition("/")[2])
    return "cache" not in words and not {"key", "apikey", "token", "password", "secret"}.isdisjoint(words)
