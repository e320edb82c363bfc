"""Upgrades of what earlier releases stored.

To change a stored record, give it the next version here, with a function that takes its JSON from the version before.
A function changes only the dictionary that it is given. The file stays as it is until its owner next replaces it
whole, so a kill at any point leaves either the old file or the new one. Nothing here may supply a field that the old
version should have had: a file that lacks one is damaged.

A record that never changed stays at version 1, which an older release that is still deployed on Modal can read.
"""

import re
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def _snapshot_to_2(state: Json) -> None:
    """Sentences that code used to search become typed fields, and the baseline is tracked."""
    state["attempt"]["definition_hash"] = state["attempt"].pop("bar")
    accepted = state["attempt"]["ended"] == "met" or state["attempt"]["first_run"] is None
    state |= {"accepted_at": state["rounds_total"] if accepted else 0, "objections": [], "findings": []}
    if question := state["question"]:
        question["about"] = None
    if report := state["report"]:
        report["gave_up"] = ""
        report["cut"] = report["cut"] and {"text": report["cut"], "cause": _cutoff_cause(report["cut"])}
    if last := state["last"]:
        last["why"] = _explanation(last["outcome"], last.pop("reason"))
    if text := state["progress"]["ending"]:
        state["progress"]["ending"] = {"text": text, "settled": text.startswith("settled"), "unmet": "unmet" in text}


def _outbox_to_2(outbox: Json) -> None:
    if trouble := outbox["trouble"]:
        trouble["signature"] = trouble.pop("likeness")


MIGRATIONS: dict[str, dict[int, Callable[[Json], None]]] = {
    "Snapshot": {2: _snapshot_to_2},
    "Outbox": {2: _outbox_to_2},
}
"""By the name of the record's class, and by the version that each function produces."""


def current_version(kind: type) -> int:
    return max(MIGRATIONS.get(kind.__name__, ()), default=1)


def upgrade(kind: type, record: Json) -> None:
    for version, migrate in sorted(MIGRATIONS.get(kind.__name__, {}).items()):
        if record["version"] < version:
            migrate(record)


def upgrade_line(line: Json) -> None:
    """For history and run logs. They are only ever appended to, so one file can hold lines of several versions."""
    kind = line.get("kind") or line.get("type")
    if kind == "run" and "cause" not in line:
        line["cause"] = _explanation(line["outcome"], line.get("reason", ""))["cause"]
    elif kind == "exit" and "why" not in line:
        line["why"] = _explanation(line["outcome"], line["reason"])
    elif kind == "handoff" and "cut_by" not in line:
        line |= {"cut_by": _cutoff_cause(line["cut"] or ""), "gave_up": ""}
    elif kind == "check" and "offline" not in line:
        line |= {"timed_out": line["detail"].startswith("timed out"), "offline": "it ran offline" in line["detail"]}
    elif kind == "ended" and "unmet" not in line:
        line["unmet"] = "unmet" in line.get("reason", "")


# Version 1 stored only sentences. These patterns describe that release's wording, and never follow later changes.

_CAUSES = {
    "budget": {key: rf"limits\.{key}\b" for key in ("usd_per_day", "usd", "tokens", "time")},
    "rounds": {"revisions": "revision", "rounds": ""},
    "stalled": {"no_progress": ""},
    "waiting": {"protected_files": "^Protected files changed", "question": "^The work(?:er asks| needs)"},
    "error": {
        "loop_file": r"\.(?:toml|py|ya?ml|json)(?::| is not valid|, line)",
        "agent": r"gave no (?:readable )?verdict|failed with exit status",
    },
}
_CUTOFFS = {"usd": "spending limit", "timeout": "out of time", "steps": "steps"}


def _explanation(outcome: str, reason: str) -> Json:
    summary, _, verdict = reason.partition(" Last verdict: ")
    return {"summary": summary, "advice": "", "cause": _match(_CAUSES.get(outcome, {}), summary), "verdict": verdict}


def _cutoff_cause(text: str) -> str:
    return _match(_CUTOFFS, text)


def _match(patterns: dict[str, str], text: str) -> str:
    return next((cause for cause, pattern in patterns.items() if re.search(pattern, text)), "other")
