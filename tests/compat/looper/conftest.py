import json

import pytest

from loopcron.state import snapshot
from loopcron.state.home import StateDir

_PROGRAM = """\
name=$(basename "$0"); seen="$(dirname "$0")/../../seen"
echo "$name" >> "$seen/order"; n=$(grep -cx "$name" "$seen/order"); cat > "$seen/$name.$n"
"""


class Spec:
    """A looper project, whose programs are shell scripts that keep their prompts outside it."""

    PASS = """echo '{"verdict": "pass", "notes": "Fine."}'"""
    ALIKE = """echo '{"verdict": "revise", "blocking_issues": ["No frost dates."], "notes": "Look '$n'."}'"""
    ANEW = """echo '{"verdict": "revise", "blocking_issues": ["Flaw '$n'."]}'"""

    def __init__(self, world):
        self.world, self.path, self.workspace = world, world.project / "loop.resolved.json", world.project / "out"
        self.seen = world.home / "seen"
        self.seen.mkdir()
        gate = {"verdict_policy": "revise_until_clean", "verdict_source": "critic", "max_revisions": 1}
        self.values = {
            "version": 1,
            "goal": {"statement": "Lay out a vegetable bed.", "definition_of_done": "Each row has a crop."},
            "host": {"cli": "sh", "invoke": self.program("host", 'echo "text $n"')},
            "criteria_by_id": {"rows": {"type": "judge", "rubric": "No row is bare."}},
            "council_by_id": {"critic": {"role": "judge", "local": True, "invoke": self.program("critic", self.PASS)}},
            "gates": {f"{s}_gate": {**gate, "members": ["critic"], "criteria": ["rows"]} for s in ("plan", "delivery")},
            "loop_control": {"max_iterations": 1},
            "workspace": {"dir": "./out"},
        }
        self.set({})

    def program(self, name, body):
        """`$n` in `body` counts its calls."""
        self.world.script(f"bin/{name}", _PROGRAM + body + "\n")
        return [f"bin/{name}"]

    def set(self, changes):
        """By dotted paths. None deletes."""
        for path, value in changes.items():
            *above, key = path.split(".")
            holder = self.values
            for name in above:
                holder = holder.setdefault(name, {})
            holder[key] = value
            if value is None:
                del holder[key]
        self.path.write_text(json.dumps(self.values))

    def criterion(self, id, gate="delivery", **fields):
        self.values["gates"][f"{gate}_gate"]["criteria"].append(id)
        self.set({f"criteria_by_id.{id}": fields})

    def reviewer(self, gate="plan", **fields):
        self.values["gates"][f"{gate}_gate"]["members"].append("peer")
        invoke = self.program("peer", 'echo "Remark $n."')
        self.set({"council_by_id.peer": {"role": "reviewer", "local": True, "invoke": invoke, **fields}})

    def run(self, *typed, **options):
        """`typed` are a person's answers. The questions are kept in `asked`."""
        answers, self.asked = iter(typed), []

        def listen(question):
            self.asked.append(question)
            return next(answers, None)

        return self.world.run(self.path, ask=lambda question: listen(question) == "yes", listen=listen, **options)

    def prompts(self, name):
        return [(self.seen / f"{name}.{n}").read_text() for n in range(1, self.calls.count(name) + 1)]

    def read(self, name):
        return (self.workspace / name).read_text()

    def log(self, event=None):
        lines = [line.split(" ", 3)[2:] for line in self.read("run-log.md").splitlines()]
        found = [{"event": name.strip("`"), **json.loads(fields)} for name, fields in lines]
        return [line for line in found if event in (None, line["event"])]

    @property
    def calls(self):
        return self.world.lines("../seen/order")

    @property
    def files(self):
        return {path.name for path in self.workspace.iterdir()}

    @property
    def state(self):
        return json.loads(self.read("state.json"))

    @property
    def ending(self):
        return self.state["status"], self.state.get("failure")

    @property
    def snapshot(self):
        return snapshot.load(StateDir.of(self.world.state, self.path))


@pytest.fixture
def spec(world):
    return Spec(world)
