"""What a judge was shown. If that and the workspace are still the same, its verdict stands without asking again."""

import hashlib
import json
from typing import NamedTuple

from loopcron.agents.tools.toolbox import GLOB, GREP, READ, RECORDS, Toolbox
from loopcron.events import ToolAnswered, Verdict
from loopcron.loop import Role
from loopcron.state import files
from loopcron.state.home import StateDir, private

FOLDER = "evidence"


class Observation(NamedTuple):
    tool: str
    arguments: str
    result: str
    brief: ToolAnswered
    """What a receipt shows of it."""

    @property
    def of_the_work(self) -> bool:
        """It read the diff or the workers' calls, which are not kept once the work is accepted."""
        arguments = json.loads(self.arguments)
        return self.tool == READ.name and isinstance(arguments, dict) and str(arguments.get("path")) in RECORDS


class Evidence(NamedTuple):
    questions: list[str]
    """A hash of the judge's settings and tools, with each prompt that the verdict answers."""
    workspace: str
    """Its fingerprint, from before the judge looked."""
    observations: list[Observation]
    verdict: Verdict
    usd: float
    """What the verdict cost."""


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def record(folder: StateDir, role: Role, evidence: Evidence) -> None:
    tools = {observation.tool for observation in evidence.observations}
    isolated = role.permissions == "read" and not role.network
    if tools and tools <= {READ.name, GLOB.name, GREP.name, *(["shell"] if isolated else [])}:
        files.save(private(folder / FOLDER) / _name(role), evidence, sync=False)


def forget(folder: StateDir, role: Role | None = None) -> None:
    """What this judge saw, or what all did."""
    for path in [folder / FOLDER / _name(role)] if role else (folder / FOLDER).glob("*"):
        path.unlink(missing_ok=True)


def recorded(folder: StateDir, role: Role, question: str) -> Evidence | None:
    evidence = files.load_hint(folder / FOLDER / _name(role), Evidence)
    return evidence if evidence and question in evidence.questions else None


def _name(role: Role) -> str:
    return f"{digest(role.name)[:12]}.json"


def still_holds(evidence: Evidence, workspace: str, toolbox: Toolbox, *, accepted: bool) -> bool:
    """`workspace` is its fingerprint now. `accepted`: no work is new."""
    if workspace != evidence.workspace:
        return False
    repeated = (seen for seen in evidence.observations if not (accepted and seen.of_the_work))
    return all(digest(toolbox.run(seen.tool, json.loads(seen.arguments))) == seen.result for seen in repeated)
