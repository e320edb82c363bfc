"""The loop files that `init` and `add --goal` write."""

from collections.abc import Sequence
from pathlib import Path

from loopcron.errors import LoopcronError
from loopcron.loop import CODEX_MODELS, JUDGE_MODEL, WORKER_MODEL

_TEMPLATE = """\
# What should be true. `loopcron run` works at it until the checks pass and a judge agrees.
goal = "digests/ has a digest of the last day's commits, named by date, such as digests/2027-01-31.md"

# Commands that must exit 0. They run first, and cost nothing.
checks = ["test -s digests/$LOOPCRON_DATE.md"]

# protect = ["tests/**"]    # files that the worker may not change
# env = ["GITHUB_TOKEN"]    # variables that tools and checks receive

[execute]                   # the worker
{agent}
model = "{worker}"
# network = true

[verify]                    # the judge
agent = "{name}"
model = "{judge}"
# prompt = "Every commit is covered, and nothing is made up."

[limits]
rounds = 3
usd = 1                     # for one attempt; five times this in any 24 hours
timeout = "5m"              # for one round
"""


def template(agent: str) -> str:
    worker, judge = (CODEX_MODELS[model] if agent == "codex" else model for model in (WORKER_MODEL, JUDGE_MODEL))
    line = f'agent = "{agent}"'.ljust(28) + "# anthropic (built in; needs ANTHROPIC_API_KEY), claude or codex"
    return _TEMPLATE.format(agent=line, name=agent, worker=worker, judge=judge)


def from_options(goal: str, checks: Sequence[str], *, network: bool) -> str:
    import tomlkit

    values: dict[str, object] = {"goal": goal}
    if checks:
        values["checks"] = list(checks)
    if network:
        values["execute"] = {"network": True}
    return tomlkit.dumps(values)


def write(path: Path, text: str) -> None:
    """Never over an existing file."""
    data = text.encode()
    try:
        with open(path, "xb") as file:
            file.write(data)
    except FileExistsError:
        raise LoopcronError(
            f"{path} already exists, and was left as it is. Name another file, such as b.toml."
        ) from None
