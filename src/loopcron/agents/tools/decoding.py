"""Reading a file as text, whatever is in it. A NUL byte does not make it binary: a log often has some after a crash."""

import codecs
import io
import re
from pathlib import Path
from typing import Any, Literal

Kind = Literal["text", "text with NULs", "binary", "compressed"]
_HEAD = 8000
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")
_WIDE = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class _WithoutNuls(io.RawIOBase):
    """This also makes plain text of UTF-16 that has no byte order mark, as far as it is ASCII."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while chunk := self._file.read(len(buffer)):
            if kept := chunk.replace(b"\0", b""):
                buffer[: len(kept)] = kept
                return len(kept)
        return 0

    def close(self) -> None:
        self._file.close()
        super().close()


def open_text(path: str | Path, *, newline: str | None = None, nuls: bool = False) -> tuple[io.TextIOWrapper, Kind]:
    """The caller closes it. NULs near the start are left out, with all later ones, unless `nuls` keeps them."""
    file = open(path, "rb", buffering=1 << 16)  # noqa: SIM115
    assert isinstance(file, io.BufferedReader)
    try:
        head = file.peek(_HEAD)[:_HEAD]
    except OSError:
        file.close()
        raise
    wide = _WIDE.get(head[:4]) or _WIDE.get(head[:2])
    kind = "text" if wide else _kind(head)
    source = file if nuls or kind == "text" else io.BufferedReader(_WithoutNuls(file), 1 << 16)
    return io.TextIOWrapper(source, wide or "utf-8-sig", "replace", newline), kind


def _kind(head: bytes) -> Kind:
    if head.startswith(_COMPRESSED) or (head.startswith(b"%PDF-") and b"/FlateDecode" in head):
        return "compressed"
    if b"\0" not in head:
        return "text"
    text = head.replace(b"\0", b"").decode(errors="replace")
    odd = len(re.findall(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\ufffd]", text))
    return "binary" if odd * 20 > len(text) else "text with NULs"
