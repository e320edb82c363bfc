"""Whether two failures are the same one. Signatures are stored, so the value for a given text must never change."""

import hashlib
import re

from loopcron.util.normalize_output import normalize_output

_TEMPORARY_PATH = r"/tmp/\S+"
_VARIES_BY_ROUND = rf"\b\d\d:\d\d:\d\d(?:[.,]\d+)?|\b0x[0-9a-f]{{6,}}|{_TEMPORARY_PATH}|\b\d+(?:\.\d+)? ?m?s\b"
_VARIES_BY_RUN = (
    rf"{_TEMPORARY_PATH}|\b(?=[a-f-]*\d)[0-9a-f-]{{7,}}\b|\b0x[0-9a-f]+|\d+|\[\.\.\. .*? cut \.\.\.\]|\s+"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\b"
)
_STATUS = r"(?i:\b(?:exit|status|code|error|errno|http)\W{1,3}\d{1,3}\b)"
_A_MODELS_WORDS = r"(?s)(?:\nThe judge adds:|It printed:).*"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def failure_signature(failure: str) -> str:
    """For comparing rounds. Counts are kept, since fewer failing tests are progress."""
    return digest(re.sub(_VARIES_BY_ROUND, "", normalize_output(failure)))


def for_alert(failure: str) -> str:
    """For comparing runs: the text without dates, counts, ids and timings. A status is kept."""
    return re.sub(f"({_STATUS})|{_VARIES_BY_RUN}", r"\1", re.sub(_A_MODELS_WORDS, "", failure))
