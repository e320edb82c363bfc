"""Running commands: in a sandbox if a model chose them, and never leaving a process behind."""

# Every command under Landlock loads this file, so it imports nothing until it is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from loopcron.state.home import StateDir


def space_used(folder: "StateDir") -> int:
    """The bytes that a loop's copies and caches take."""
    from loopcron.sandbox import space

    return space.size_of(folder / "sandbox")


def free_space(folder: "StateDir") -> None:
    """Remove a loop's copies and caches. The loop must not be running. Its next run makes what it needs again."""
    from loopcron.sandbox import space

    space.free(folder / "sandbox")
