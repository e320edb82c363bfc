"""A new snapshot in place of a damaged one. Only `--fresh` asks for this, and even that may not reset a cap."""

from datetime import datetime

from loopcron.state import entries, files, history, snapshot
from loopcron.state.home import StateDir
from loopcron.state.snapshot import Progress, Snapshot
from loopcron.util import log


def salvage(folder: StateDir, now: float, unrecorded: float) -> Snapshot:
    """Keep the damaged file, and rebuild the counts from history. `unrecorded` is the most that history can lack."""
    state, entry, runs = Snapshot(), entries.live(folder), 0
    for line in history.read(folder):
        with log.ignoring(KeyError, TypeError, ValueError):
            total, ended = float(line["usd_total"]), datetime.fromisoformat(line["ended"]).timestamp()
            # Going by the running total makes up for torn lines. The oldest line's also covers all that was pruned.
            spent = total - state.usd_total if state.usd_total else float(line.get("metered_usd", total))
            if spent > 0:
                state.charge(spent, ended)
            state.usd_total = max(total, state.usd_total)
            if entry and ended > entry.created:
                runs = int(line["entry_runs"])
    if unrecorded:
        state.charge(unrecorded, now)
    if entry:
        state.progress = Progress(entry.created, handled=now, runs=runs)
    files.replace(folder / f"state.damaged-{now:.3f}.json", (folder / snapshot.FILE).read_bytes())
    snapshot.save(folder, state)
    return state
