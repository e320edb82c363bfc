"""Work that keeps coming back, and might be a loop."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from loopcron.authoring.discover.sources import Sign
from loopcron.util.markdown import folded

_UPDATE = r"\b(?:bump|updat|upgrad|refresh|sync|regenerat|rebuild)\w*\b"
_CHORES = {
    "Prepare the next release": r"^(?:\w+: )?(?:(?:bump|release|start|prepare)(?: the)? version\b"
    r"|release:? v?\d|v?\d+\.\d+\.\d)",
    "Keep the dependencies up to date": rf"{_UPDATE}.{{0,30}}\b(?:deps|dependenc|lock ?file|packages|requirements)"
    r"|^bump \S+ (?:from|to) v?\d|\(deps(?:-dev)?\)|\b(?:npm|pnpm|cargo|poetry|bundle|go) (?:update|outdated)\b"
    r"|\bpip.compile|\buv lock|dependabot|renovate|pre.commit autoupdate|^deps:|^\w+: \S+@[\^~]?\d",
    "Fix known vulnerabilities": r"\bCVE \d|\b(?:npm|pip|cargo).audit\b|vulnerabilit|security (?:fix|patch|scan)",
    "Keep the changelog up to date": rf"(?:{_UPDATE}|\b(?:write|draft)\b).{{0,20}}(?:changelog|release notes)",
    "Keep the docs true to the code": rf"{_UPDATE}.{{0,20}}\b(?:docs|documentation|readme)\b",
    "Fix flaky tests": r"\b(?:de)?flak(?:y|e|iness)\b",
    "Keep the tests passing": r"\b(?:fix|repair|mend)\w* (?:the |a )?(?:failing |broken )?(?:tests?|ci|build)\b",
    "Keep lint and formatting clean": r"\b(?:fix|appease|satisfy)\w* (?:the )?(?:lint|formatting|mypy|clippy)"
    r"|\b(?:run|apply) (?:black|prettier|gofmt|rustfmt|cargo fmt|the formatter)|^reformat\b",
    "Fix typos and dead links": r"\b(?:fix|correct)\w*\b.{0,20}\b(?:typos?|spelling|(?:dead|broken) links?)\b",
    "Keep the translations up to date": rf"{_UPDATE}.{{0,20}}\b(?:translations?|locales?|i18n)\b",
    "Keep generated files fresh": rf"\bregenerat|{_UPDATE}.{{0,20}}\b(?:snapshots|fixtures|generated)\b",
    "Triage new issues": r"^triage\b|\btriag(?:e|ed|ing)\b.{0,20}\b(?:issues|bugs|tickets)\b|\b(?:issue|bug) triage\b",
}
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an the to of for in on and or it this that is please can could you me my our now again from with at yes ok "
        "go ahead continue do fix fixes wip minor small more some stuff changes update commit initial thanks try",
    )
)


class Candidate(NamedTuple):
    wish: str
    evidence: list[Sign]

    @property
    def times(self) -> int:
        """How often it was seen to be done or asked for. A script only shows that it could be."""
        return sum(sign.source in ("commit", "transcript") for sign in self.evidence)

    @property
    def months(self) -> int:
        """A chore comes back month after month, while a migration is many commits in one week."""
        return len({sign.when[:7] for sign in self.evidence if sign.source in ("commit", "transcript")})

    @property
    def repeated(self) -> bool:
        return self.times > 1


def candidates(signs: Iterable[Sign]) -> list[Candidate]:
    """Repeated work, the steadiest first; then leads, which are on a timer or have tooling but were not seen twice."""
    groups: dict[object, Candidate] = {}
    for sign in signs:
        plain = re.sub(r"(?<=\w)[_-](?=\w)", " ", folded(sign.text[:300]))
        chore = next(
            (name for name, shape in _CHORES.items() if re.search(shape, sign.text + "\n" + plain, re.I)), None
        )
        words = frozenset(word for word in re.findall(r"\w+", plain) if not re.search(r"\d", word)) - _FILLER
        if chore or sign.source == "timer" or len(words) > 1:
            groups.setdefault(chore or words, Candidate(chore or sign.text, [])).evidence.append(sign)

    def lead(each: Candidate) -> bool:
        files = {sign.place.partition(":")[0] for sign in each.evidence}
        return any(sign.source == "timer" for sign in each.evidence) or (each.wish in _CHORES and len(files) > 1)

    found = [each for each in groups.values() if each.repeated or lead(each)]
    return sorted(found, key=lambda each: (-each.months, -each.times, -len(each.evidence)))
