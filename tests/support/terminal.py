"""The real program on a terminal of its own, where Ctrl-C and Ctrl-D are keys."""

import fcntl
import os
import select
import termios


class Terminal:
    def __init__(self, world, *arguments):
        self._ours, theirs = os.openpty()
        self.screen, self._seen = "", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        control = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)  # noqa: E731
        self._process = world.start(*arguments, **streams, start_new_session=True, preexec_fn=control)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._ours)

    def answer(self, question, text, end="\n"):
        while question not in self.screen[self._seen :]:
            assert self._read(), f"it never asked {question!r}:\n{self.screen}"
        self._seen = self.screen.index(question, self._seen) + len(question)
        os.write(self._ours, (text + end).encode())

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.screen and "a bug in" not in self.screen, self.screen
        return self._process.wait(60)

    def _read(self):
        assert select.select([self._ours], [], [], 90)[0], self.screen
        try:
            data = os.read(self._ours, 65536)
        except OSError:  # Linux, once the other side is closed
            return False
        self.screen += data.decode(errors="replace")
        return bool(data)
