"""Removes from the output of test runners, package managers and build tools what differs between like runs."""

import re
from functools import partial

_TIMING = (
    r"\b(?:\d+[hms] ){0,3}\d[\d.,]{0,15}(?: ?(?:ms|s|secs?|seconds)|[hm])\b|\b\d+:\d\d(?::\d\d| min| h)\b"
    r"|\(cached\)|(?<=duration_ms).*"
)
_TIMED_LINES = (
    r"(?:=+ )?(?:\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?)\b|no tests ran)",  # pytest
    r"Ran \d+ tests? ",  # unittest, bun
    r"test result: |Finished .* target\(s\) in |all doctests ran in ",  # cargo
    r"(?:ok|FAIL) *\t|--- (?:PASS|FAIL|SKIP): ",  # go
    r"Time: {8}|Start at  |Duration  .*\(transform |\d+ passing ",  # jest, vitest, mocha
    r"(?:\S )?duration_ms",  # node
    r"(?:Resolved|Prepared|Installed|Uninstalled|Audited|Checked) (?:\d+ packages? )?in |Bytecode compiled \d",  # uv
    r"(?:up to date|(?:added|removed|changed|audited) \d+ packages?)(?:,.*| from .*| and .*)? in \d",  # npm
    r"(?:\u2728 +)?Done in [\d.]+s\.$|Done in [\d.ms ]+(?:using pnpm .*)?$",  # yarn, pnpm
    r"\u27a4 YN0000: . (?:Done|Failed)\b.* in |\d+ packages? installed \[|Checked \d+ installs? across ",  # yarn, bun
    r"\[INFO\] (?:Total time: |.* \.* ?(?:SUCCESS|FAILURE) \[)",  # maven
    r"(?:\[[A-Z]+\] )?(?:Tests run: \d|\S+ +(?:-- )?Time elapsed: )",  # maven's surefire
    r"\u2713 built in |webpack .* compiled .* in ",  # vite, webpack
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
_BUILD_REWRITES = (
    (r"^(npm (?:error|ERR!) .*_logs[/\\])\d{4}-.*", r"\1_"),
    (r"^(Packages: [-+\d ]+?)(?: \(\d+% [a-z]+.*\))?\n[-+\u2193]+$", r"\1"),  # pnpm
    (r"^(\u27a4 YN0000: \u2514 Completed) in .*", r"\1"),  # yarn times only a slow step
    (r"^(Resolving dependencies\.\.\.) \([\d.]+s\)$", r"\1"),  # poetry
    (r"^(  Created wheel for \S+ filename=\S+) size=.*", r"\1"),  # pip
    (r"^( *)Using cached (\S+ \([\d.]+ \w+\))$", r"\1Downloading \2"),
    (r"\b(pip-(?:ephem-wheel-cache|build-env|install|req-build|unpack|wheel|target|modern-metadata)-)\w{8}\b", r"\1_"),
    (r'^\{"Time":"[^"]*",("Action":.*?)(?:,"Elapsed":[\d.e-]+)?\}$', r"{\1}"),  # go test -json
    (r'^(\{"Action".*"Output":" *(?:--- \w+: \S+ |(?:ok  |FAIL)\\t\S+\\t))\(?(?:[\d.]+s|cached)\)?', r"\1_"),
    (r"^(\[INFO\] Finished at: ).*", r"\1_"),  # maven
    (r"^(\[INFO\] .* (?:SUCCESS|FAILURE) \[) +", r"\1"),
    (r"^(> Task \S+) (?:UP-TO-DATE|FROM-CACHE)$", r"\1"),  # gradle
    (r"^(\d+ actionable tasks?): .*", r"\1"),
)
_PROGRESS = (
    r"Progress: resolved \d+, reused \d+",  # pnpm
    r"npm notice(?:$| New \w+ version of npm| Changelog: | To update run: | Run npm install -g)",
    r"\[notice\] (?:A new release of pip|To update, run)| +[\u2501\u2578\u257a]+ +[\d.]+/[\d.]+ \w+ ",  # pip
    r"Downloading [\w.-]+ \([\d.]+[KMG]iB\)$| Download(?:ing|ed) [\w.-]+$",  # uv
    r" +(?:Blocking waiting for file lock|Downloading crates \.\.\.|Downloaded (?:\S+ v\d|\d+ crates? ))",  # cargo
    r"go: downloading \S+ v\d",
    r"(?:\[INFO\] )?Download(?:ing|ed) from [\w.-]+: \w+://|Progress \(\d+\): ",  # maven
    r"Starting a Gradle Daemon|(?:Reusing configuration cache|Configuration cache entry (?:stored|reused))\.$",
)
"""Lines that depend on what is cached, or on how fast the rest came."""
_IN_ANY_ORDER = (
    r"^  [-\u2022] (?:Installing|Updating|Downgrading|Removing) \S+ \(.*\)\n",
    r"^ +(?:Building|Built) \S+(?: @ |==).*\n",
    r"^test .* \.\.\. (?:ok|ignored.*)\n",
    r"^ +(?:Compiling|Checking) \S+ v\d.*\n",
    r"^ ✓ .* \(\d+ tests?.*\n",
    r"^ ?PASS .*\n(?:(?:  .*\n)+\n)?",
)
"""What runners that work in parallel print for each part as it finishes."""


def normalize_output(output: str) -> str:
    """Take the timings and the random order out of what such tools print, so that one result reads the same twice.

    Only their own lines are touched. In any other line, a time or a duration may be what the judge is there to see.
    """
    if not re.search(r"\d|PASS|\.\.\.|cached", output):
        return output
    output += "\n"  # so that the last line is like the others
    output = re.sub(rf"^(?:{'|'.join(_PROGRESS)}).*\n", "", output, flags=re.M)
    for pattern, replacement in (*_REWRITES, *_BUILD_REWRITES):
        output = re.sub(pattern, replacement, output, flags=re.M)
    timed = rf"^ *(?:{'|'.join(_TIMED_LINES)}).*"
    output = re.sub(timed, lambda line: re.sub(_TIMING, "_", line[0]), output, flags=re.M)
    for part in _IN_ANY_ORDER:
        output = re.sub(f"(?:{part})+", partial(_sorted, part), output, flags=re.M)
    return output.removesuffix("\n")


def _sorted(part: str, run: re.Match[str]) -> str:
    return "".join(sorted(re.findall(part, run[0], flags=re.M)))
