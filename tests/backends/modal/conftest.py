import json
import pickle

import pytest

from support.modal_service import Modal
from support.world import program

WAITS = "touch started; until test -f go; do sleep 0.05; done; echo worked >> log; touch done"


class Cloud(Modal):
    """The stand-in, with short words for the project's one entry."""

    def add(self, *more, schedule="* * * * *", until="forever", rehearse=False, due=True, **options):
        # A rehearsal costs a container, so most tests let it fail, which `add` only warns of.
        self.refused |= set() if rehearse else {"FunctionMap"}
        added = self.world.cli("add", schedule, "--until", until, "--backend", "modal", *more, **options)
        self.refused -= {"FunctionMap"}
        if due and not added.returncode and not (self.state / "state.json").exists():
            self.make_due()
        return added

    def make_due(self):
        for path in (self.world.folder / "entry.json", self.state / "entry.json"):
            record = json.loads(path.read_text())
            path.write_text(json.dumps({**record, "created": record["created"] - 60}))

    def wake(self, **options):
        return self.tick(self.id, **options)

    @property
    def id(self):
        return self.world.folder.id

    @property
    def state(self):
        return self.named("vo", self.id) / "state/loops" / self.id

    @property
    def snapshot(self):
        return json.loads((self.state / "state.json").read_text())

    def workspace(self, container=None):
        """On the Volume, or on a container's own disk."""
        root = container.root / "disk" if container else self.named("vo", self.id)
        return root / "files" / self.world.project.relative_to("/")

    def files(self):
        top = self.workspace()
        return {path.relative_to(top).as_posix(): path.read_text() for path in top.rglob("*") if path.is_file()}

    def calls_of(self, container):
        return [name for name, caller, _ in self.log if caller is container]

    def leases(self):
        """Whether each claim so far has been released."""
        held = {pickle.loads(key): pickle.loads(value) for key, value in dict(self.named("di", self.id)).items()}
        return [claim[-1] for key, claim in held.items() if key.startswith("lease/")]


@pytest.fixture
def cloud(world):
    program("bwrap")
    cloud = Cloud(world)
    yield cloud
    cloud.close()
    assert not cloud.faults


@pytest.fixture
def waiting(world):
    """A chore whose worker says that it has started, and waits for the word to go on."""
    world.chore(WAITS)
