"""It takes a second firing to find that the first has hung, and systemd and launchd start none while one runs.

So the first starts this file as a program of its own, which supplies those firings until the first has ended.
"""

import select
import subprocess
import sys
import weakref
from collections.abc import Sequence

EVERY = 300.0


def post(command: Sequence[str], holder: object) -> None:
    """It ends when its input does: with `holder`, or with this process."""
    argv = [sys.executable, "-I", "-S", __file__, str(EVERY), *command]
    weakref.finalize(holder, subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True).communicate)


if __name__ == "__main__":
    while not select.select([sys.stdin], [], [], float(sys.argv[1]))[0]:
        subprocess.run(sys.argv[2:], stdin=subprocess.DEVNULL)
