"""What is left of history that is pruned for its size, so that a frequent chore's earlier days and spend still show."""

import contextlib
from collections.abc import Iterable
from typing import Any

_ADDED = ("rounds", "metered_usd", "input_tokens", "output_tokens", "replays", "saved_usd")


def by_day(lines: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each day's runs that ended alike become one line, in the place of the last of them. Other lines stay."""
    kept: dict[object, dict[str, Any]] = {}
    for place, line in enumerate(lines):
        if line.get("kind") != "run":
            kept[place] = line
            continue
        with contextlib.suppress(KeyError, TypeError):
            key = (line["started"][:10], line["outcome"], not line["rounds"], line["usd"] is None)
            before = kept.get(key, {"started": line["started"], "count": 0})
            sums = {name: total for name in _ADDED if (total := round(before.get(name, 0) + line.get(name, 0), 9))}
            summed = {
                "kind": "runs",
                "started": before["started"],
                "ended": line["ended"],
                "count": before["count"] + 1,
            }
            kept.pop(key, None)
            kept[key] = {**summed, "outcome": line["outcome"], **sums, **({"usd": None} if key[-1] else {})}
    return list(kept.values())
