import pytest

from loopcron.util.normalize_output import normalize_output
from loopcron.util.text import dollars


@pytest.mark.parametrize(
    ("usd", "shown"),
    [
        (None, "cost unknown"),
        (0, "$0.00"),
        (0.00004, "<$0.0001"),
        (0.012, "$0.0120"),
        (0.09996, "$0.10"),
        (2, "$2.00"),
    ],
)
def test_a_cost_never_reads_as_free(usd, shown):
    assert dollars(usd) == shown


@pytest.mark.parametrize(
    ("once", "again"),
    [
        ("297 passed in 0.43s", "297 passed in 12.02s"),
        ("=== 1 failed, 2 passed in 61.02s (0:01:01) ===", "=== 1 failed, 2 passed in 75.10s (0:01:15) ==="),
        ("Ran 3 tests in 0.001s", "Ran 3 tests in 0.020s"),
        ("  py: OK (4.44 seconds)", "  py: OK (5.01=setup[4.00]+cmd[1.01] seconds)"),
        ("Installed 1 package in 0.84ms", "Installed 1 package in 12ms"),
        ("Time:        1.355 s", "Time:        0.494 s, estimated 1 s"),
        ("PASS ./b.test.js (5.2 s)\nPASS ./a.test.js\n", "PASS ./a.test.js\nPASS ./b.test.js\n"),
        ("PASS b\n  ✓ y (2 ms)\n\nPASS a\n  ✓ x\n\n", "PASS a\n  ✓ x (1 ms)\n\nPASS b\n  ✓ y\n\n"),
        (" ✓ b (2 tests) 467ms\n   ✓ waits  464ms\n ✓ a (1 test) 3ms\n", " ✓ a (1 test) 4ms\n ✓ b (2 tests) 26ms\n"),
        ("   Start at  13:07:09", "   Start at  13:12:10"),
        ("   Duration  1.52s (transform 30ms, tests 975ms)", "   Duration  998ms (transform 9ms, tests 1.20s)"),
        ("  duration_ms: 0.794326\n# duration_ms 86.672077", "  duration_ms: 1.2\n# duration_ms 90.1"),
        ("test b ... ok\ntest a ... ok", "test a ... ok\ntest b ... ok"),
        ("    Finished `test` profile target(s) in 2.66s", "    Finished `test` profile target(s) in 1m 02s"),
        ("test result: ok. 8 passed; finished in 0.00s", "test result: ok. 8 passed; finished in 0.01s"),
        ("--- PASS: TestA (0.00s)\nok  \tx\t0.003s", "--- PASS: TestA (0.01s)\nok  \tx\t(cached)"),
        ("drwx------ 3 me me 4096 Jan  4 13:07 ..", "drwx------ 3 me me 4096 Jan  4 13:12 .."),
    ],
)
def test_one_result_of_a_test_runner_reads_the_same_twice(once, again):
    assert normalize_output(once) == normalize_output(again) == normalize_output(normalize_output(once))


@pytest.mark.parametrize(
    "evidence",
    [
        "latency test: 950 ms",
        "backup finished at 03:00:12",
        "14:02:11 login failed for root",
        "ok 200 in 31.5s",
        "time: 4500ms",
        "Duration 95 s",
        "test b ... FAILED\ntest a ... ok\n",
        "drwxr-xr-x 2 me me 4096 Jan  4 13:07 backups",
    ],
)
def test_any_other_time_is_evidence(evidence):
    assert normalize_output(evidence) == evidence
