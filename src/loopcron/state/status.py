"""Where a loop stands. It only reads, so it can never make a firing skip."""

from typing import Any

from loopcron.state import entries, snapshot
from loopcron.state.home import StateDir
from loopcron.state.store import store_of
from loopcron.util.times import iso, zone_named


def status_of(folder: StateDir, now: float) -> dict[str, Any]:
    store = store_of(folder)
    with store.view() as view:
        holder = store.holder(view)
        state = snapshot.load(view)
        running = holder if holder and holder.alive else None
        record = entries.load(view)
        pause = entries.pause_of(view)
        died = holder and not running and not state.removed_itself(holder.since, record)
        crashed = bool(died and store.holder(view) == holder)  # or else it has only just ended
    entry = record if record and not record.ended else None
    attempt = state.attempt
    last = state.last
    zone = zone_named(entry.timezone if entry else None)
    return {
        "running": running is not None,
        "pid": running.pid if running else None,
        "hung": bool(running and running.hung),
        "crashed": crashed,
        "phase": attempt.phase if running else None,
        "round": attempt.rounds,
        "usd": None if attempt.unmetered else round(attempt.usd, 6),
        "usd_24h": round(state.usd_today(now), 6),
        "usd_total": round(state.usd_total, 6),
        "outcome": last.outcome if last else None,
        "reason": last.why.full() if last else None,
        "why": last.why._asdict() if last else None,
        "ended": iso(last.ended, zone) if last else None,
        "not_before": iso(state.not_before, zone) if state.not_before > now else None,
        "model_looked": iso(state.model_looked, zone) if state.model_looked else None,
        "verdicts": [{**ruling._asdict(), "at": iso(ruling.at, zone)} for ruling in state.verdicts],
        "entry": entry.id if entry else None,
        "schedule": entry.schedule if entry else None,
        "entry_ended": record.ended if record else None,
        "paused": pause.reason if pause.paused else None,
    }
