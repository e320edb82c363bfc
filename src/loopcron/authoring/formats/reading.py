"""Reads loops from a file, a folder or an address, and chooses the reader for their format."""

import json
import os
import re
import time
from pathlib import Path

from loopcron import __version__
from loopcron.authoring.formats import loopy
from loopcron.authoring.formats.recipe import Reading
from loopcron.config import syntax
from loopcron.config.table import decoded
from loopcron.errors import LoopcronError

MAX_JSON = 20_000_000
MAX_MARKDOWN = 2_000_000
TIMEOUT = 20.0
_IN_A_FOLDER = ("LOOPS.md", "loop.resolved.json", "loop.yaml", "catalog.json")


def is_address(source: str) -> bool:
    return bool(re.match(r"(?i)[a-z][a-z0-9+.-]+://", source))


def origin_of(source: str) -> str:
    """An address loses its password and query, since this is shown and written into loop files."""
    if is_address(source):
        return re.sub(r"[?#].*", "", re.sub(r"(?<=://)[^/?#]*@", "", source, count=1))
    return os.path.abspath(os.path.expanduser(source))


def read(source: str) -> Reading:
    origin = origin_of(source)
    if is_address(source):
        return _read_text(_fetch(source, origin), origin)
    path = Path(origin)
    if path.is_dir() or path.name.lower() == "readme.md":
        from loopcron.authoring.formats import domains

        if pages := domains.readmes(path):
            return domains.read(pages)
    if path.is_dir():
        name = next((name for name in _IN_A_FOLDER if (path / name).is_file()), None)
        if not name:
            raise LoopcronError(f"{path} holds no {', '.join(_IN_A_FOLDER)} or knowledge base. Name the file.")
        path /= name
    if not path.is_file():
        raise LoopcronError(f"There is no file at {path}.")
    if path.suffix.lower() in (".toml", ".py"):
        raise LoopcronError(f"{path} is in loopcron's own format. Run it as it is.")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _read_spec(path)
    _refuse_large(path.stat().st_size, MAX_JSON, str(path))
    return _read_text(path.read_bytes(), str(path))


def _read_spec(path: Path) -> Reading:
    from loopcron.authoring.formats import looper

    return looper.read(path)


def _read_text(data: bytes, origin: str) -> Reading:
    text = decoded(data, origin)
    suffix = os.path.splitext(origin)[1].lower()
    if suffix in (".yaml", ".yml"):
        raise LoopcronError(f"{origin} is a looper spec, which needs its folder. Download it, and name the file.")
    if suffix == ".json" or (suffix != ".md" and re.match(r"\s*(?:\{|\[\s*\{)", text)):
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as problem:
            raise syntax.invalid(origin, "JSON", text, problem) from None
        if isinstance(values, dict) and "gates" in values and not is_address(origin):
            return _read_spec(Path(origin))
        return loopy.read(values, origin)
    _refuse_large(len(data), MAX_MARKDOWN, origin)
    from loopcron.authoring.formats import loopsmd

    return loopsmd.read(text, origin)


def _refuse_large(size: int, most: int, origin: str) -> None:
    if size > most:
        raise LoopcronError(f"{origin} is larger than {most:,} bytes, and was not read. Split it.")


def _fetch(address: str, origin: str) -> bytes:
    import http.client
    import urllib.error
    import urllib.request

    if not address.lower().startswith(("http://", "https://")):
        raise LoopcronError(f"{origin} is not an http or https address. Give a file by its path.")
    if "@" in address.split("/")[2]:
        raise LoopcronError(f"{origin} was given with a password. Download it yourself, and name the file.")
    data = bytearray()
    deadline = time.monotonic() + TIMEOUT
    try:
        request = urllib.request.Request(address, headers={"User-Agent": f"loopcron/{__version__}"})
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            _refuse_large(response.length or 0, MAX_JSON, origin)
            while chunk := response.read1(1 << 16):
                data += chunk
                _refuse_large(len(data), MAX_JSON, origin)
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if response.length:
                raise http.client.HTTPException("the answer was cut short")
    except (OSError, ValueError, http.client.HTTPException) as problem:
        plain = isinstance(problem, urllib.error.URLError) and not isinstance(problem, urllib.error.HTTPError)
        why = str(getattr(problem, "reason", problem) if plain else problem).replace(address, origin)
        raise LoopcronError(f"{origin} could not be fetched: {why}. Check the address, or name a file.") from None
    return bytes(data)
