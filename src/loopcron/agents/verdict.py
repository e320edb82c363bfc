"""Reading a judge's answer. One that cannot be read is never a pass."""

from loopcron.events import Verdict


def verdict_from(answer: object) -> Verdict:
    """Raises ValueError, saying what is wrong with it."""
    if not isinstance(answer, dict):
        raise ValueError("it is not a JSON object")
    ok = answer.get("ok")
    impossible = answer.get("impossible", False)
    reason = answer.get("reason")
    if not isinstance(ok, bool) or not isinstance(impossible, bool):
        raise ValueError("`ok` and `impossible` must be true or false")
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError("it gives no `reason`")
    if ok and impossible:
        raise ValueError("`ok` and `impossible` cannot both be true")
    return Verdict(ok, impossible, reason.strip())
