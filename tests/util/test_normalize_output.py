"""What package managers and build tools print. test_text.py has the test runners."""

import pytest

from loopcron.util.normalize_output import normalize_output

PNPM = "Progress: resolved 4, reused 4, downloaded 0, added 4, done\n"
GO = '{{"Time":"2027-01-04T17:34:{}Z","Action":"{}","Package":"a",{}}}'


@pytest.mark.parametrize(
    ("once", "again"),
    [
        ("\nup to date in 266ms\n", "\nup to date in 1s\n"),
        ("added 4 packages, and audited 5 packages in 539ms", "added 4 packages, and audited 5 packages in 2m"),
        (
            "npm error A complete log of this run can be found in: /h/.npm/_logs/2027-01-04T17_33_34_743Z-debug-0.log",
            "npm error A complete log of this run can be found in: /h/.npm/_logs/2027-01-04T17_33_30_606Z-debug-0.log",
        ),
        (f"{PNPM}Packages: +4 (100% reused)\n++++\n", f"{PNPM * 2}Packages: +4 (100% downloaded)\n↓↓↓↓\n"),
        ("Done in 120ms using pnpm v12.31.0", "Done in 1m 2.4s using pnpm v12.31.0"),
        ("Done in 0.07s.", "Done in 0.34s."),
        ("➤ YN0000: └ Completed\n", "➤ YN0000: └ Completed in 0s 214ms\n"),
        ("➤ YN0000: · Done in 0s 47ms", "➤ YN0000: · Done in 2s"),
        ("     ━━━━━ 70.7/70.7 kB 388.0 MB/s eta 0:00:00\n", "     ━━━━━ 70.7/70.7 kB 364.5 MB/s eta 0:00:00\n"),
        ("  Downloading idna-3.22.whl (70 kB)", "  Using cached idna-3.22.whl (70 kB)"),
        ("Stored in /tmp/pip-ephem-wheel-cache-68msummv/w", "Stored in /tmp/pip-ephem-wheel-cache-7bouv7al/w"),
        ("Resolving dependencies... (0.7s)", "Resolving dependencies... (11.0s)"),
        ("  - Installing a (1.0)\n  - Installing b (2.0)", "  - Installing b (2.0)\n  - Installing a (1.0)"),
        ("    Blocking waiting for file lock on package cache\nok 1", "ok 1"),
        (GO.format("40.02", "pass", '"Elapsed":0'), GO.format("37.9", "pass", '"Elapsed":0.005')),
        ("[INFO] Total time:  0.578 s", "[INFO] Total time:  01:02 min"),
        ("[INFO] Finished at: 2027-01-04T17:34:49Z", "[INFO] Finished at: 2027-01-04T17:34:44Z"),
        ("[INFO] core ...... SUCCESS [  1.204 s]", "[INFO] core ...... SUCCESS [ 11.020 s]"),
        ("[INFO] Tests run: 3, Time elapsed: 0.077 s -- in A", "[INFO] Tests run: 3, Time elapsed: 1.5 s -- in A"),
        ("> Task :jar\nBUILD SUCCESSFUL in 1m", "> Task :jar UP-TO-DATE\nBUILD SUCCESSFUL in 15s"),
        ("1 actionable task: 1 executed", "1 actionable task: 1 up-to-date"),
    ],
)
def test_one_result_of_a_build_tool_reads_the_same_twice(once, again):
    assert normalize_output(once) == normalize_output(again)
    assert normalize_output(normalize_output(once)) == normalize_output(once)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("added 4 packages in 1s", "added 5 packages in 1s"),
        ("[INFO] core ... SUCCESS [  1.2 s]", "[INFO] core ... FAILURE [  1.2 s]"),
        ("Tests run: 3, Failures: 0, Time elapsed: 1 s", "Tests run: 3, Failures: 1, Time elapsed: 1 s"),
        ("> Task :test", "> Task :test FAILED"),
        ("Downloading failed", ""),
        ("Backup done in 3s", "Backup done in 300s"),
    ],
)
def test_different_results_stay_different(one, other):
    assert normalize_output(one) != normalize_output(other)
