"""`history` and `report` over long histories. One real run's line and log are copied for each earlier day."""

import json
import shutil
import time

from cases import a_round, case, command, multiply
from loopcron.state import history
from loopcron.util.times import DAY, iso


def daily(world, api, days):
    """A chore that has had a round of work on each of so many days. Its history is in one file, never pruned."""
    a_round(world, api)
    world.cli("run")
    world.add("0 0 * * *")
    api.requests.clear()
    (line,), runs, lines = world.history(), world.folder / "runs", []
    log = (runs / "1.jsonl").read_bytes()
    (runs / "1.jsonl").unlink()
    for run in range(1, days + 1):
        when = iso(time.time() - (days - run) * DAY)
        lines.append(json.dumps({**line, "run": str(run), "started": when, "ended": when, "due": when}) + "\n")
        if run > days - history.KEEP_LOGS:
            (runs / f"{run}.jsonl").write_bytes(log)
    (world.folder / history.FILE).write_text("".join(lines))


@case("`history`, ten years of daily runs", "one week", ratio=2)
def ten_years(world, api):
    daily(world, api, 7)
    shutil.move(world.state, week := world.root / "week")
    (world.project / "brief.md").unlink()
    world.crontab.unlink()
    daily(world, api, 3653)
    floor = command(world, api, "history", verify=lambda output: output.count(" met ") == 7)
    floor.env = world.env | {"LOOPCRON_HOME": str(week)}
    yield command(world, api, "history", verify=lambda output: "\n3653 " in output, floor=floor)


for options in ((), ("--days", "365")):

    @case(f"`{' '.join(('report', *options))}`, 50 chores with a year each", "click", ratio=25)
    def fifty_chores(world, api, options=options):
        daily(world, api, 365)
        multiply(world, 50)
        expected = {"chores": 50, "troubled": [], "runs": 50 * (365 if options else 30)}
        whole = lambda output: expected.items() <= json.loads(output).items()  # noqa: E731
        yield command(world, api, "report", "--json", *options, verify=whole)
