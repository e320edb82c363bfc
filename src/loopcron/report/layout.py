"""The content of a receipt as labelled items, from which its text, Markdown and HTML are all rendered."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from loopcron import events
from loopcron.outcomes import verdict_word
from loopcron.report.receipt import Receipt, ReceiptCall, ReceiptRound
from loopcron.util.text import count, dollars
from loopcron.util.times import duration

Tone = Literal["", "good", "bad"]
_TONES: dict[str, Tone] = {"worked": "good", "held": "good", "failed": "bad", "waiting": "bad"}
CODE_SPAN = r"`([^`\n]+)`"
"""How messages mark a command."""


class Item(NamedTuple):
    label: str
    text: str = ""
    code: str = ""
    """A command or a path, which comes before the text."""
    output: str = ""
    tone: Tone = ""


ReceiptSection = tuple[str, list[Item]]
"""A title, and what comes under it."""


def summary(receipt: Receipt) -> list[Item]:
    line = receipt.line
    work = f" after {line.work}" if line.rounds else ""
    seconds = ((line.ended or line.started) - line.started).total_seconds()
    took = f", took {duration(seconds)}" if seconds > 0 else ""
    by_hand = "; run by hand" if line.kind == "run" else ""
    due = f"; a firing, due {line.due:%Y-%m-%d %H:%M}" if line.due else by_hand
    last_verdict = any(each.verdict for each in receipt.rounds)
    items = [
        Item("outcome", "met, a clean no-op" if line.no_op else line.word + work, tone=_TONES.get(line.mark, "")),
        Item("reason", receipt.why.brief() if last_verdict and receipt.why else line.reason),
        Item("started", f"{line.started:%Y-%m-%d %H:%M:%S %z}{took}{due}"),
        Item("cost", "\n".join(_cost(receipt))),
        Item("limits", _limits(receipt.limits) if receipt.limits else ""),
        Item("next", receipt.advice),
        Item("log", "This run's log was pruned, so its rounds cannot be shown." if receipt.pruned else ""),
    ]
    return [item for item in items if item.text]


def _cost(receipt: Receipt) -> Iterator[str]:
    line = receipt.line
    total = dollars(line.usd)
    if line.usd is None:
        known = f"; {dollars(line.metered_usd)} is known" if line.metered_usd else ""
        total = f"unknown: an agent ran that reports none{known}"
    yield f"{total}; {_tokens(line.input_tokens, line.output_tokens)}" if line.input_tokens else total
    for each in receipt.usage:
        spent = f"{count(each.calls, 'call')}, {_tokens(each.input_tokens, each.output_tokens)}, {dollars(each.usd)}"
        estimated = " (a broken reply was charged at its worst)" if each.estimated else ""
        yield f"{each.who} {each.model}: {spent}{estimated}"
    if line.replays:
        yield f"{count(line.replays, 'verdict')} replayed, which saved {dollars(line.saved_usd)}"


def _tokens(read: int, written: int) -> str:
    return f"{read:,} tokens in, {written:,} out"


def _limits(limits: dict[str, Any]) -> str:
    caps = [count(limits["rounds"], "round")]
    if limits.get("tokens"):
        caps.append(f"{limits['tokens']:,} tokens")
    if limits.get("time"):
        caps.append(duration(limits["time"]))
    attempt = f"{', '.join(caps)} and {dollars(limits['usd'])}"
    each = f"{duration(limits['timeout'])} and {count(limits['steps'], 'step')} a round"
    return f"{attempt} an attempt; {each}; {dollars(limits['usd_per_day'])} a day"


def rounds(receipt: Receipt, most_calls: int | None = None) -> Iterator[ReceiptSection]:
    for place, each in enumerate(receipt.rounds):
        gate = "Gate" if place else "Opening gate"
        title = f"Round {each.round}" if each.round else gate
        stage = f", stage {each.stage}" if each.stage else ""
        cost = f", {dollars(each.usd)}" if each.usd else ""
        yield title + stage + cost, list(_round(each, most_calls))


def _round(each: ReceiptRound, most_calls: int | None) -> Iterator[Item]:
    yield from _calls("worker", each.actions, most_calls)
    if each.note:
        yield Item("note", each.note)
    if each.cut:
        yield Item("cut off", each.cut, tone="bad")
    if each.gave_up:
        yield Item("gave up", each.gave_up, tone="bad")
    if each.changes is not None:
        yield Item("files", "\n".join(each.changes) or "no changes")
    for check in each.checks:
        result = "passed" if check.ok else f"failed ({check.detail})"
        yield Item("check", result, check.command, check.output.strip("\n"), "good" if check.ok else "bad")
    yield from (Item("finding", found.described, tone="bad" if found.serious else "") for found in each.findings)
    yield from _calls("evidence", each.evidence, most_calls)
    yield from map(_verdict, each.votes)
    yield from (Item("review", f"{review.reviewer}: {review.note}") for review in each.reviews)
    if verdict := each.verdict:
        repeats_checks = verdict.by == "checks" and each.checks and not each.evidence
        yield _verdict(verdict._replace(reason="") if repeats_checks else verdict)
    yield from (Item("notice", text) for text in each.notices)


def _verdict(given: events.Voted | events.Judged) -> Item:
    word = verdict_word(ok=given.ok, impossible=given.impossible)
    rest = f"{' (replayed)' if given.replayed else ''}. {given.reason}".rstrip()
    tone: Tone = "good" if given.ok else "bad"
    if isinstance(given, events.Voted):
        return Item("vote", f"{given.judge}: {word}{rest}", tone=tone)
    by = "a person" if given.by == "person" else f"the {given.by}"
    return Item("verdict", f"{word}, by {by}{rest}", tone=tone)


def _calls(label: str, calls: list[ReceiptCall], most: int | None) -> Iterator[Item]:
    if most and len(calls) > most:
        yield Item(label, f"{count(len(calls) - most, 'earlier call')} left out; `loopcron history` shows them")
        calls = calls[-most:]
    for call in calls:
        name = f"{call.tool} {call.subject}".strip()
        item = Item(label, code=name, output=call.result or "")
        yield item._replace(text="failed", tone="bad") if call.failed else item


def definition(values: dict[str, Any] | None) -> str:
    """As TOML, without the settings that are empty."""
    import tomlkit

    def shown(value: Any) -> Any:
        if isinstance(value, dict):
            kept = {key: shown(item) for key, item in value.items()}
            return {key: item for key, item in kept.items() if item not in (None, "", [], {})}
        if isinstance(value, list):
            return [shown(item) for item in value if item is not None]
        return tomlkit.string(value, multiline=True) if isinstance(value, str) and "\n" in value else value

    return tomlkit.dumps(shown(values)).strip() if values else "# It is no longer kept."
