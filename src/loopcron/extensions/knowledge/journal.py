"""What a run has yet to write to the base. It is saved before each round, so that a crash loses none of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from loopcron.extensions import JOURNAL
from loopcron.state import files
from loopcron.state.home import StateDir


class Memo(NamedTuple):
    kind: str
    title: str
    text: str


@dataclass
class Journal:
    base: str
    log: str
    domain: str
    date: str
    runs: list[str]
    """This run's name, after those of any crashed runs whose work it took up. Together they count a signal once."""
    rounds_before: int
    kept: dict[str, str] = field(default_factory=dict)
    """The text, before the round, of each file with a history that the worker could reach."""
    printed: list[Memo] = field(default_factory=list)
    """What a command asked to have remembered, until it is."""
    links: list[str] = field(default_factory=list)
    summary: str = ""
    line: str = ""
    """For LOG.md. It is saved here first, so after a crash its absence there means that it was not written."""

    def stamp(self, run: str) -> str:
        """How a run's timeline lines begin."""
        return f"- {self.date} | {self.domain}, run {run}"


def load(folder: StateDir) -> Journal | None:
    return files.load(folder / JOURNAL, Journal, "Delete it, and the last run goes without its line in LOG.md.")


def save(folder: StateDir, journal: Journal) -> None:
    files.save(folder / JOURNAL, journal)
