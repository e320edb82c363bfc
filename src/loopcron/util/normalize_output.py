"""Removes from the output of common test runners what differs between two runs with the same result."""

import re
from functools import partial

_TIMING = r"\b(?:\d+m )?\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds)\b|\b\d+:\d\d:\d\d\b|\(cached\)|(?<=duration_ms).*"
_TIMED_LINES = (
    r"(?:=+ )?(?:\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?)\b|no tests ran)",  # pytest
    r"Ran \d+ tests? ",  # unittest, bun
    r"test result: |Finished .* target\(s\) in |all doctests ran in ",  # cargo
    r"(?:ok|FAIL) *\t|--- (?:PASS|FAIL|SKIP): ",  # go
    r"Time: {8}|Start at  |Duration  .*\(transform |\d+ passing ",  # jest, vitest, mocha
    r"(?:\S )?duration_ms",  # node
    r"(?:Resolved|Prepared|Installed|Uninstalled|Audited|Checked) \d+ packages? in ",  # uv
    r"\d+/\d+ Test +#\d|Total Test time |BUILD \w+ in |Finished in .*(?:files took|runs/s)",  # ctest, gradle, Ruby
)
_ONE_RESULT = r"(?:PASS|FAIL|[✓✔✕✖\u00d7\u276f]) "
_REWRITES = (
    (r"^ {3,}✓ .*\S  \d+ms\n", ""),  # vitest names a passing test only if it was slow
    (rf"^( *{_ONE_RESULT}.*) (?:\([\d.]+ ?m?s\)|\d+ms)$", r"\1"),  # a quick test may be shown with no time
    (r"^(Time: {8}.*), estimated \d+ s$", r"\1"),
    (r"^( +(?:\S+: (?:OK|FAIL code -?\d+|SKIP)|congratulations :\)|evaluation failed :\()) \(.* seconds\)$", r"\1"),
    (r"^d[rwxsStT-]{9}.* (\.\.?)$", r"d \1"),  # in `ls -la`, these two are folders that the sandbox has just made
)
_IN_ANY_ORDER = (
    r"^test .* \.\.\. (?:ok|ignored.*)\n",
    r"^ +(?:Compiling|Checking) \S+ v\d.*\n",
    r"^ ✓ .* \(\d+ tests?.*\n",
    r"^ ?PASS .*\n(?:(?:  .*\n)+\n)?",
)
"""What runners that work in parallel print for each part as it finishes."""


def normalize_output(output: str) -> str:
    """Take the timings and the random order out of what test runners print, so that one result reads the same twice.

    Only their own lines are touched. In any other line, a time or a duration may be what the judge is there to see.
    """
    if not re.search(r"\d|PASS|\.\.\.|cached", output):
        return output
    output += "\n"  # so that the last line is like the others
    for pattern, replacement in _REWRITES:
        output = re.sub(pattern, replacement, output, flags=re.M)
    timed = rf"^ *(?:{'|'.join(_TIMED_LINES)}).*"
    output = re.sub(timed, lambda line: re.sub(_TIMING, "_", line[0]), output, flags=re.M)
    for part in _IN_ANY_ORDER:
        output = re.sub(f"(?:{part})+", partial(_sorted, part), output, flags=re.M)
    return output[:-1]


def _sorted(part: str, run: re.Match[str]) -> str:
    return "".join(sorted(re.findall(part, run[0], flags=re.M)))
