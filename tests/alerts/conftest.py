import json

import pytest

from loopcron.util.times import DAY
from support.inbox import Mail, Web
from support.world import at


@pytest.fixture
def web():
    yield (web := Web())
    web.close()


@pytest.fixture
def mail():
    yield (mail := Mail())
    mail.close()


class Chore:
    """A daily chore whose check prints the file `mode`, and passes if that says "fine"."""

    def __init__(self, world):
        self.world, self.due = world, at("2026-03-01T08:00")

    def write(self, worker="true", check="cat mode; grep -qx fine mode", top="", **notify):
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in notify.items())
        self.world.chore(worker, check, f"[limits]\nrounds = 1\n[notify]\n{lines}", top)

    def add(self, until="forever", wish=None, **options):
        self.write(**options)
        self.world.now = self.due + DAY - 60
        self.world.add("0 8 * * *", until, **(wish or {}))

    def day(self, mode="fine"):
        """The firing at the next due time."""
        self.world.write("mode", mode)
        self.due += DAY
        return self.world.fire(self.due)

    def wake(self, seconds):
        return self.world.fire(self.world.now + seconds)


@pytest.fixture
def chore(world):
    return Chore(world)
