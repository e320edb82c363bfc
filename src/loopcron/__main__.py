"""The `loopcron` program."""

import gc
import os
import sys
import time


def main() -> None:
    gc.set_threshold(200_000, 20, 20)  # most runs are over before there is garbage worth looking for
    code = _dispatch(sys.argv[1:])
    for name in ("stdout", "stderr"):
        try:
            if stream := getattr(sys, name):
                stream.flush()
        except OSError:
            setattr(sys, name, None)  # or a normal exit would try again, and change the exit code to 120
    shutdown = sys.modules.get("loopcron.util.shutdown")
    if shutdown and shutdown.user_modules:
        shutdown.exit_normally(code)
    os._exit(code)  # everything is on disk, and tearing the SDK's modules down would take longer than most runs


def _dispatch(arguments: list[str]) -> int:
    """A firing, as backends spell it, goes round click: importing that costs more than an idle firing."""
    match arguments:
        case ["run", "--entry", id, "--home", home]:
            return _firing(id, home)
        case ["run", "--entry", id] if os.path.isdir(f"{(home := os.environ.get('LOOPCRON_HOME', ''))}/loops/{id}"):
            return _firing(id, home)
    from loopcron import cli

    return cli.main(arguments)


def _firing(id: str, home: str) -> int:
    from loopcron import wake

    if wake.quiet(home, id, time.time()):
        if os.environ.get("LOOPCRON_DEBUG", "") not in ("", "0") and sys.stderr:  # the log would slow this path
            print(f"debug: entry {id} is paused or not due", file=sys.stderr)
        return 0
    if sys.stdout is None and os.path.isdir(folder := os.path.join(home, "loops", id)):
        # Task Scheduler starts pythonw.exe, which has no streams.
        sys.stdout = sys.stderr = open(os.path.join(folder, "firings.log"), "a", encoding="utf-8")  # noqa: SIM115
    os.environ["LOOPCRON_HOME"] = home
    from pathlib import Path

    from loopcron.diagnostics import program
    from loopcron.outcomes import EXIT_CODES

    def fire() -> int:
        exit = wake.fire(Path(home).resolve(), id, program.stop_on_signals())
        return EXIT_CODES[exit.outcome] if exit else 0

    return program.guarded(fire)


if __name__ == "__main__":
    main()
