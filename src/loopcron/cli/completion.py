"""The `completion` command, and the names that the shell is offered."""

import contextlib
import glob
from pathlib import Path

import click
from click.shell_completion import CompletionItem, get_completion_class

from loopcron.entry import Entry
from loopcron.errors import LoopcronError
from loopcron.loop import name_of
from loopcron.state import entries, home
from loopcron.state.home import StateDir
from loopcron.util.text import one_line, printable

_LOOPS = ("loop", "loops", "words")


@click.command("completion", epilog='Example: eval "$(loopcron completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and entries.

    \b
    bash, in ~/.bashrc:  eval "$(loopcron completion bash)"
    zsh, in ~/.zshrc:    eval "$(loopcron completion zsh)"
    fish, once:          loopcron completion fish \\
                           > ~/.config/fish/completions/loopcron.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "loopcron", "_LOOPCRON_COMPLETE").source())


def offer_names(command: click.Command) -> None:
    """Parameters are known by their names, so that no command has to import any of this."""
    for parameter in command.params:
        if parameter.name in (*_LOOPS, "entry", "backend") and parameter.type is click.STRING:
            parameter.type = _Names()


class _Names(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from loopcron.backend import NAMES

        words = dict.fromkeys(NAMES, "") if param.name == "backend" else _entries(incomplete)
        if param.name in _LOOPS:
            words |= {name: "" for name in sorted(glob.glob("*.toml")) if name != "pyproject.toml"}
        found = [CompletionItem(word, help=about) for word, about in words.items() if word.startswith(incomplete)]
        found = [item for item in found if item.value.isprintable() and _is_plain(item.value)]
        return found if found or param.name not in _LOOPS else [CompletionItem(incomplete, type="file")]


def _is_plain(word: str) -> bool:
    """bash puts a completion on the line unquoted."""
    return all(letter.isalnum() or letter in "_.+@-" for letter in word)


def _entries(begun: str) -> dict[str, str]:
    """Each by its name, or by its id where the name will not do or an id has been begun. No scheduler is asked."""
    live: list[Entry] = []
    with contextlib.suppress(OSError):
        for folder in StateDir.all(home.default()):
            with contextlib.suppress(LoopcronError):
                live += filter(None, [entries.live(folder)])
    names = [name_of(Path(entry.loop)) for entry in live]
    words = {}
    for entry, name in zip(live, names, strict=True):
        usable = names.count(name) == 1 and _is_plain(name) and name.startswith(begun)
        words[name if usable else entry.id] = one_line(printable(entry.schedule if usable else name))
    return words
