import pytest

CHARTER = """
---
title: Support
type: domain
cadence: "every morning, more or less"
---

# Support loop

## Trigger

Scheduled.

## Charter

Answer every ticket kindly.

## Backlog

- Look into refunds

## Timeline

- 2026-06-01 | domain created
"""
SIGNAL = """
---
title: Export times out on large reports
type: signal
frequency: 2   # counted by support
domain: [billing]
status: open
---

Seen above 10,000 rows.

## Timeline
- 2026-06-15 | billing — first report
- 2026-06-19 | billing — again
"""
LOG = """
# Activity log

Format: `YYYY-MM-DD HH:MM | domain | summary | links`

## Entries

- 2026-06-22 16:00 | billing | looked at exports | [[slow-export]]
"""


@pytest.fixture
def base(world):
    """A base as people keep one, with the domain of a loop in the folder `project`."""
    world.write("knowledge/domains/project/README.md", CHARTER)
    world.write("knowledge/signals/README.md", "# Signals\n\nThe schema of a signal.\n")
    world.write("knowledge/signals/slow-export.md", SIGNAL)
    world.write("LOG.md", LOG)
    return world.project / "knowledge"
