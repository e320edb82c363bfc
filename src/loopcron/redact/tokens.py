"""Credentials that are known by their shape alone, in any text: source code, a command's output, a diff.

The prefixes are those that their issuers publish and that scanners such as gitleaks look for. A pattern is compiled
only once a word in the text starts with its prefix, since a replayed verdict runs this.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from loopcron.redact import private_keys

PRIVATE_KEY = "private key"
PASSWORD = "password"
HEADER = "authorization"

_LONG_RUN = r"(?=[\w-]{0,60}?(?=[A-Za-z]{0,30}\d)[A-Za-z0-9]{14})"
"""Tells a token from words with dashes between them, such as the CSS class sk-fading-circle-12."""
_BASE64 = r"[A-Za-z0-9+/]{40,}=*"
_SHAPES = (  # the kind, the texts that one may start with, and a pattern for the rest, in which a group is the secret
    ("API key", "sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1-", r"[\w-]{20,}"),
    ("API key", "sk- xai- pplx- nvapi- tvly- xkeysib- PMAK- HRKU- lsv2_ pcsk_ sb_secret_", _LONG_RUN + r"[\w-]{20,}"),
    ("API key", "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_ whsec_", r"[A-Za-z0-9]{16,}"),
    ("API key", "AIza", r"[\w-]{35,}"),
    ("API key", "hf_ gsk_ r8_ lin_api_ ntn_ pnu_ AKCp", r"[A-Za-z0-9]{30,}"),
    ("API key", "SG.", r"[\w-]{16,}\.[\w-]{30,}"),
    ("API key", "GOCSPX- sq0atp- sq0csp-", r"[\w-]{22,}"),
    ("access token", "ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9]{20,}"),
    ("access token", "github_pat_", r"(?=\w{0,40}[A-Z\d])\w{20,}"),
    ("access token", "glpat- gldt- glrt- glptt- glcbt- gloas- glsoat- glagent-", r"[\w-]{20,}(?:\.[a-z0-9.]{9,12})?"),
    ("access token", "xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- xapp-", r"\d[\w-]{10,}"),
    ("access token", "npm_ shpat_ shpca_ shppa_ shpss_ dp.pt. dp.sa. CLOJARS_", r"[A-Za-z0-9]{30,}"),
    ("access token", "dapi dop_v1_ doo_v1_ dor_v1_ rubygems_ pul- sbp_ sntryu_", r"[a-f0-9]{32,}"),
    ("access token", "pypi-AgE ya29. ATATT3 dt0c01. sha256~", r"[\w-][\w.=-]{28,}[\w=-]"),
    ("access token", "hvs. hvb. dckr_pat_ glsa_ pscale_tkn_ pscale_pw_ tskey- nfp_ fo1_", _LONG_RUN + r"[\w-]{24,}"),
    ("access token", "sntrys_ey glc_ey ops_ey fm2_ ABSK", r"[\w+/=]{60,}"),
    ("access token", "atlasv1.", r"[\w=-]{60,}"),
    ("access token", "eyJ", r"[\w-]{10,2000}+\.eyJ[\w-]{10,}+\.[\w-]+"),
    ("access token", "_authToken=", r"([\w+/=-]{20,})"),
    ("AWS key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}\b"),
    ("AWS key", "aws_secret_access_key AWS_SECRET_ACCESS_KEY SecretAccessKey", rf"""[\\"' ]*[=:][\\"' ]*({_BASE64})"""),
    ("Azure key", "AccountKey= SharedAccessKey=", f"({_BASE64})"),
    ("webhook", "hooks.slack.com/", r"(?:services|workflows|triggers)/([\w/]{30,})"),
    ("webhook", "discord.com/api/webhooks/ discordapp.com/api/webhooks/", r"\d+/([\w-]{30,})"),
    ("webhook", "webhook.office.com/webhookb2/ api.telegram.org/bot", r"([\w@:/-]{40,})"),
    (PRIVATE_KEY, "AGE-SECRET-KEY-1", r"[A-Z0-9]{50,}"),
    # A whole key file in base64 once more, as Kubernetes stores it: PKCS #8, RSA, EC and OpenSSH.
    (PRIVATE_KEY, "LS0tLS1CRUdJTiB", rf"(?:QUklWQVRF|SU0EgUFJJ|FQyBQUklW|PUEVOU1NI){_BASE64}"),
    (HEADER, "Bearer", r" ((?=[A-Za-z._-]{0,200}\d)[\w.~+/-]{24,}=*)"),
    (HEADER, "Authorization: authorization:", r" (?:[Bb]asic|token) ([A-Za-z0-9+/]{16,}=*)"),
)
_BY_PREFIX = [(prefix, kind, rest) for kind, prefixes, rest in _SHAPES for prefix in prefixes.split()]
_URL_PASSWORD = r"://[^/\s:@]{0,100}:((?=[^/\s@]{0,100}?(?<!%)[A-Za-z]\d)[\w.~!%*+=^-]{8,200})@"
_PLACEHOLDER = r"(?i)x{8}|your[_-]"
_SHORTEST = 15
KINDS = tuple(dict.fromkeys([PASSWORD, *(kind for kind, _, _ in _SHAPES)]))


class ShapedSecret(NamedTuple):
    offset: int
    value: str
    kind: str


def find(text: str) -> list[ShapedSecret]:
    if len(text) < _SHORTEST:
        return []
    found = [token for prefix, kind, rest in _BY_PREFIX if prefix in text for token in _find(text, prefix, kind, rest)]
    if "://" in text and "@" in text:
        found += [ShapedSecret(match.start(1), match[1], PASSWORD) for match in re.finditer(_URL_PASSWORD, text)]
    found = [token for token in found if token.kind == PRIVATE_KEY or not re.search(_PLACEHOLDER, token.value)]
    return found + [ShapedSecret(start, text[start:end], PRIVATE_KEY) for start, end in private_keys.spans(text)]


def _find(text: str, prefix: str, kind: str, rest: str) -> Iterator[ShapedSecret]:
    at = text.find(prefix)
    while at >= 0:
        end = at + len(prefix)
        if _starts_word(text, at) and (match := re.compile(rest, re.ASCII).match(text, end)):
            start = match.start(1) if match.lastindex else at
            end = match.end()
            yield ShapedSecret(start, text[start:end], kind)
        at = text.find(prefix, end)


def _starts_word(text: str, at: int) -> bool:
    """An escape, such as \\n in JSON or %3D in an address, ends the word before it."""
    before = text[max(at - 3, 0) : at].rjust(3)
    return not (before[2].isascii() and before[2].isalnum()) or before[1] == "\\" or before[0] == "%"
