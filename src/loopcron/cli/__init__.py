"""The command line. Each group of commands is a module, imported only when one of them is used."""

import contextlib
import importlib
import os
import sys

import click

import loopcron
from loopcron.diagnostics import program
from loopcron.errors import LoopcronError
from loopcron.outcomes import EXIT_CODES, Explanation

SECTIONS = {
    "Run a loop": {"init": "run", "run": "run", "status": "status", "stop": "entries"},
    "Schedule it": {
        "add": "add",
        "list": "listing",
        "remove": "entries",
        "pause": "entries",
        "resume": "entries",
        "pull": "pull",
        "env": "env",
    },
    "See what happened": {"history": "history", "logs": "history", "report": "report"},
    "Review its work": {"undo": "undo", "approve": "approve"},
    "Keep it healthy": {"doctor": "doctor", "completion": "completion"},
    "Design it": {"discover": "discover", "craft": "craft", "lint": "lint", "show": "show", "debrief": "debrief"},
    "Reuse loops": {"catalog": "catalog", "import": "importing", "skill": "skill"},
}
_MODULES = {name: module for commands in SECTIONS.values() for name, module in commands.items()}
_FORWARDED = ("run", "undo", "approve")
"""These need the loop's lock or its workspace, so for a remote entry they are run over there."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"loopcron.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        if "_LOOPCRON_COMPLETE" in os.environ:
            from loopcron.cli.completion import offer_names

            offer_names(command)
        elif cmd_name in _FORWARDED:
            from loopcron.cli.forwarding import where_it_lives

            return where_it_lives(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                for command in filter(None, (self.get_command(ctx, name) for name in names)):
                    example = (command.epilog or "").partition("\n")[0].removeprefix("Example: ")
                    about = click.wrap_text(command.get_short_help_str(200), 80, f"  {command.name:<11} ", " " * 14)
                    formatter.write(f"{about}\n{'':14}$ {example}\n")


@click.group("loopcron", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(loopcron.__version__, prog_name="loopcron")
def commands() -> None:
    """Cron for goals: say what should be true, and when."""
    if os.path.expanduser("~") == "~":
        raise LoopcronError("HOME is not set, and this user has no home folder on record. Export HOME=/some/folder")


def main(arguments: list[str]) -> int:
    def dispatch() -> int:
        try:
            return commands.main(arguments or ["--help"], "loopcron", standalone_mode=False) or 0
        except click.ClickException as problem:
            problem.show()
            if arguments[:1] == ["run"] and "--json" in arguments:  # its last line is always an exit
                from loopcron import events
                from loopcron.cli.common import print_json

                print_json(events.as_json(events.Exit.of("error", Explanation(problem.format_message()))))
            return EXIT_CODES["error"]  # click's own 2 would mean `impossible`
        except click.Abort:
            return EXIT_CODES["cancelled"]

    code = program.guarded(dispatch)
    if _takes_notes(arguments):
        with contextlib.suppress(OSError, RuntimeError):  # no entry has ever been in trouble; no home folder
            _mention_trouble(arguments[0])
    return code


def _takes_notes(arguments: list[str]) -> bool:
    """Not output that a program reads. Nor `env`, whose fix only the next firing can prove."""
    if not arguments or arguments[0] not in _MODULES or arguments[0] in ("completion", "env"):
        return False
    options = {word.partition("=")[0] for word in arguments}
    firing = arguments[0] == "run" and "--entry" in options
    return not firing and options.isdisjoint({"--json", "--help", "-h", "--inside"})


def _mention_trouble(command: str) -> None:
    """Afterwards, since the command may have fixed it. With no trouble, this is one look at an empty folder."""
    from loopcron.alerts import FLAGS
    from loopcron.state import home

    if ids := os.listdir(home.default() / FLAGS):
        from loopcron.alerts.mention import mentions
        from loopcron.util.text import printable

        shows_all = command in ("list", "doctor")
        for line in mentions(home.default(), ids, ended_only=shows_all, seen=shows_all or sys.stderr.isatty()):
            click.echo(f"Note: {printable(line)}", err=True)
