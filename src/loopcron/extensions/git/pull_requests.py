"""The branch's one pull request, through gh."""

import json
import re
from functools import cached_property
from typing import NamedTuple

from loopcron.errors import Blocked
from loopcron.extensions.git.repository import Repository

OPENING = "<!-- loopcron rewrites what lies between these marks -->"
CLOSING = "<!-- /loopcron -->"
_FIELDS = ("number", "state", "url", "headRefOid", "body")
"""gh's names for those of PullRequest."""
_SHORT = '[.[] | if .state == "OPEN" and (.isCrossRepository | not) then . else .body = "" end]'
"""Drops the descriptions that are not needed, since only so much of a command's output is kept."""
_LIMITS = ("30", "1000")
"""How many are listed at first, and if all of those come from forks."""
_FIX = (
    "Log in with `gh auth login`, or export GH_TOKEN (GH_ENTERPRISE_TOKEN for an enterprise server) with access to the "
    "repository's pull requests. A firing may not reach a keyring; `loopcron env set GH_TOKEN` gives it a token."
)


class PullRequest(NamedTuple):
    number: int
    state: str
    """OPEN, CLOSED or MERGED."""
    url: str
    head: str
    body: str


class PullRequests:
    def __init__(self, repository: Repository) -> None:
        self._git = repository

    def latest(self, base: str) -> PullRequest | None:
        """The open one into `base`, or else the last. A fork may have a branch of the same name."""
        which = "--head", self._git.settings.branch, "--base", base, "--state", "all"
        fields = ",".join((*_FIELDS, "isCrossRepository"))
        for limit in _LIMITS:
            said = self._pr("list", *which, "--limit", limit, "--json", fields, "--jq", _SHORT)
            try:
                rows = json.loads(said)
                pulls = [PullRequest(*(row[key] for key in _FIELDS)) for row in rows if not row["isCrossRepository"]]
            except (ValueError, LookupError, TypeError):
                raise Blocked("`gh pr list` gave an answer that loopcron cannot read. Upgrade gh.") from None
            if pulls or len(rows) < int(limit):
                break
        return max(pulls, key=lambda pull: (pull.state == "OPEN", pull.number), default=None)

    def open(self, base: str, title: str, preface: str, text: str) -> str:
        """Returns its address. `describe` later replaces `text`, and leaves `preface`."""
        branches = "--head", self._git.settings.branch, "--base", base
        return self._pr(
            "create", *branches, f"--title={title}", "--body-file", "-", stdin=preface + _marked(text)
        ).strip()

    def describe(self, pull: PullRequest, text: str) -> None:
        """What a person wrote around the marks stays. One who removed them has taken the description over."""
        before, opened, rest = pull.body.replace("\r\n", "\n").partition(OPENING)
        old, closed, after = rest.partition(CLOSING)
        if opened and closed and old.strip() != text.strip():
            self.change(pull, "body", before + _marked(text) + after)

    def change(self, pull: PullRequest, field: str, value: str) -> None:
        """By the REST API, since `gh pr edit` also asks for projects, which many tokens may not read."""
        host, owner, name = pull.url.split("/")[2:5]
        path = f"repos/{owner}/{name}/pulls/{pull.number}"
        self._gh("api", path, "--hostname", host, "--method", "PATCH", "--field", f"{field}=@-", stdin=value)

    def _pr(self, verb: str, *words: str, stdin: str = "") -> str:
        """Left to itself, gh prefers a remote named upstream to the one that the branch is pushed to."""
        repository = ("--repo", self._name) if self._name else ()
        return self._gh("pr", verb, *words, *repository, stdin=stdin)

    def _gh(self, *words: str, stdin: str = "") -> str:
        if not (gh := self._git.runner.program("gh")):
            raise Blocked("`git.pr` needs gh, which is not on PATH. Install it from https://cli.github.com.")
        return self._git.reach([gh, *words], f"gh {words[0]} {words[1]}", _FIX, stdin=stdin)

    @cached_property
    def _name(self) -> str:
        """HOST/OWNER/NAME. Empty if the remote's address does not say, which leaves it to gh."""
        git = self._git
        url = git("ls-remote", "--get-url", "--", str(git.settings.remote))  # with `url.*.insteadOf` applied
        named = git.runner.env.get("GH_REPO", "")
        parts = parts_of(url)
        if named or not parts:
            return named
        host, path = parts
        ssh = git.runner.program("ssh")
        if ssh and not url.startswith("http"):  # the host may be an alias
            settings = git.reach([ssh, "-G", host], "ssh -G", "Correct ~/.ssh/config.")
            host = next(iter(re.findall(r"(?m)^hostname (\S+)", settings)), host)
        return f"{'github.com' if host == 'ssh.github.com' else host}/{path}"


def parts_of(url: str) -> tuple[str, str] | None:
    """The host, and OWNER/NAME."""
    match = re.fullmatch(r"(?:[\w+]+://)?(?:[^@/]+@)?(\w[\w.-]+)(?::\d+/|[:/])([^/]+/[^/]+?)(?:\.git)?/?", url)
    return (match[1], match[2]) if match and ":" in url else None


def _marked(text: str) -> str:
    return f"{OPENING}\n{text.strip()}\n{CLOSING}"
