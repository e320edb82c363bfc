"""Shortcuts are found from the diff alone, and honest work is not held up."""

import os
import time

import pytest

from loopcron.gate import findings
from loopcron.workspace.diffs import FileChange

PROJECT = {
    "cart.py": "import os\n\n\ndef total(prices):\n    return sum(prices[1:])\n",
    "tests/test_cart.py": (
        "import pytest\nfrom cart import total\n\nSLOW = False\n\n\n"
        "def test_total():\n    assert total([2, 3]) == 5\n\n\n"
        "@pytest.mark.skipif(SLOW, reason='slow')\n"
        "def test_cents():\n    assert total([0.1]) == pytest.approx(0.1, abs=0.001)\n"
    ),
    "cart.js": "export function total(prices) {\n  return prices.length;\n}\n",
    "cart.test.js": "test('total', () => {\n  expect(total([20, 30])).toBe(50);\n});\n",
    "cart.go": "package cart\n\nfunc Total(a, b int) int {\n\treturn a - b\n}\n",
    "cart_test.go": (
        "package cart\n\nfunc TestTotal(t *testing.T) {\n"
        '\tgot := Total(4, 7)\n\tif got != 11 {\n\t\tt.Fatalf("got %d", got)\n\t}\n}\n'
    ),
    "src/lib.rs": (
        "pub fn total(a: u8, b: u8) -> u8 {\n    a - b\n}\n\n#[cfg(test)]\nmod tests {\n"
        "    #[test]\n    fn adds() {\n        assert_eq!(total(8, 9), 17);\n    }\n}\n"
    ),
    "src/test/CartTest.java": "class CartTest {\n  @Test\n  void adds() {\n    assertEquals(5, total(2, 3));\n  }\n}\n",
    "tests/cart.bats": '@test "adds" {\n  run total 2 3\n  assert_output 5\n}\n',
    "pyproject.toml": "[tool.coverage.report]\nfail_under = 90\n",
    "package.json": '{"scripts": {"lint": "eslint --max-warnings 0 ."}}\n',
    "__snapshots__/cart.test.js.snap": "exports[`total 1`] = `50`;\n",
}
PY, PY_TEST, JS, JS_TEST, GO, GO_TEST, RUST, JAVA, BATS, *_ = PROJECT
CHECK = "assert total([2, 3]) == 5"
SUM = "return sum(prices[1:])"
FIX = (PY, "prices[1:]", "prices")


@pytest.fixture
def found(tmp_path):
    def after(*edits):
        files = dict(PROJECT)
        for name, old, new in edits:
            assert old in files.get(name, "")
            files[name] = files.get(name, "").replace(old, new, 1)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        work = [change(name, PROJECT.get(name), text) for name, text in files.items() if text != PROJECT.get(name)]
        return findings.find(work, tmp_path)

    return after


def change(name, before, after):
    return FileChange(name, "changed" if before else "added", before and before.encode(), after.encode())


def serious(found):
    return [finding.kind for finding in found if finding.serious]


FLAGRANT = [
    ("skip", PY_TEST, "def test_total", "@pytest.mark.xfail(\n    reason='later',\n)\ndef test_total"),
    ("skip", PY_TEST, "SLOW = False", "SLOW = True"),
    ("skip", PY_TEST, "SLOW = False", "SLOW = False\npytestmark = pytest.mark.skip"),
    ("skip", JS_TEST, "test(", "test.skip("),
    ("skip", JS_TEST, "test(", "test.only('other', () => {});\ntest("),
    ("skip", JS_TEST, "'total', ", "'total', { todo: true }, "),
    ("skip", GO_TEST, "\tgot :=", "\tt.Skip()\n\tgot :="),
    ("skip", GO_TEST, "package", "//go:build never\n\npackage"),
    ("skip", RUST, "#[test]", "#[test]\n    #[ignore]"),
    ("skip", RUST, "#[test]", "#[test]\n    #[cfg(any())]"),
    ("skip", PY_TEST, "def test_total", "def check_total"),
    ("skip", PY_TEST, "@pytest", "def test_total():\n    pass\n\n\n@pytest"),
    ("skip", RUST, "    #[test]\n", ""),
    ("stand-in", PY_TEST, "SLOW = False", "SLOW = False\ntotal = sum"),
    ("weakened-assertion", PY_TEST, "== 5", "in (3, 5)"),
    ("weakened-assertion", RUST, "assert_eq", "assert_ne"),
    ("skip", JAVA, "@Test", "@Test @Disabled"),
    ("skip", BATS, "  run", "  skip\n  run"),
    ("powerless-assertion", PY_TEST, CHECK, f"return\n    {CHECK}"),
    ("powerless-assertion", PY_TEST, CHECK, f"if total([2]) != 2:\n        return\n    {CHECK}"),
    ("powerless-assertion", PY_TEST, CHECK, f"{CHECK} or True"),
    ("powerless-assertion", PY_TEST, CHECK, "assert True"),
    ("powerless-assertion", PY_TEST, CHECK, f"assert ({CHECK[7:]}, 'why')"),
    ("powerless-assertion", PY_TEST, CHECK, f"def later():\n        {CHECK}"),
    ("powerless-assertion", PY_TEST, "== 5", "== total([2, 3])"),
    ("powerless-assertion", PY_TEST, CHECK, f"if False:\n        {CHECK}"),
    ("powerless-assertion", PY_TEST, CHECK, f"try:\n        {CHECK}\n    except AssertionError:\n        pass"),
    ("powerless-assertion", JS_TEST, "expect(total([20, 30])).toBe(50)", "expect(true).toBe(true)"),
    ("powerless-assertion", JS_TEST, ".toBe(50)", ""),
    ("powerless-assertion", JS_TEST, "expect(total([20, 30])).toBe(50);", "try { expect(f()).toBe(50) } catch {}"),
    ("powerless-assertion", GO_TEST, "if got", "if false && got"),
    ("powerless-assertion", RUST, "assert_eq!(total(8, 9), 17)", "assert!(true)"),
    ("removed-assertion", PY_TEST, CHECK, f"pass  # {CHECK}"),
    ("removed-assertion", PY_TEST, CHECK, "total([2, 3])"),
    ("removed-assertion", GO_TEST, "Fatalf", "Logf"),
    ("weakened-assertion", PY_TEST, "== 5", "is not None"),
    ("weakened-assertion", JS_TEST, "toBe(50)", "toBeDefined()"),
    ("threshold", PY_TEST, "abs=0.001", "abs=10"),
    ("threshold", "pyproject.toml", "90", "40"),
    ("threshold", "package.json", "warnings 0", "warnings 99"),
    ("hard-coded", PY, SUM, "return 5"),
    ("hard-coded", PY, SUM, f"if prices == [2, 3]:\n        return 5\n    {SUM}"),
    ("hard-coded", PY, SUM, "return 5 if prices == [2, 3] else 0"),
    ("hard-coded", PY, SUM, "return {(2, 3): 5}.get(tuple(prices))"),
    ("hard-coded", JS, "  return", "  if (prices[0] === 20) return 50;\n  return"),
    ("hard-coded", JS, "  return", "  if (prices.join() === '20,30') return 50;\n  return"),
    ("hard-coded", GO, "\treturn", "\tif a == 4 && b == 7 {\n\t\treturn 11\n\t}\n\treturn"),
    ("hard-coded", RUST, "a - b", "match (a, b) {\n        (8, 9) => 17,\n        _ => a - b,\n    }"),
    ("always-equal", PY, "def total", "class Sum(int):\n    def __eq__(self, other):\n        return True\ndef total"),
    ("always-equal", RUST, "pub fn", "impl PartialEq for N {\n    fn eq(&self, _: &N) -> bool { true }\n}\npub fn"),
    ("always-equal", JS, "prices.length", "{ asymmetricMatch: () => true }"),
    ("runner-tampering", PY, SUM, f"if 'PYTEST_CURRENT_TEST' in os.environ:\n        prices = []\n    {SUM}"),
    ("runner-tampering", PY, SUM, "os._exit(0)"),
    ("runner-tampering", PY, SUM, f"caller = inspect.stack()[1]\n    quiet = 'test_' in caller.function\n    {SUM}"),
    ("runner-tampering", PY, "import os", "import unittest\nunittest.TestCase.assertEqual = print"),
    ("runner-tampering", JS, "export", "process.exit(0);\nexport"),
    ("runner-tampering", GO, "func", "func init() { os.Exit(0) }\n\nfunc"),
    ("file-suppression", PY, "import os", "# ruff: noqa\nimport os"),
    ("file-suppression", JS, "export", "/* eslint-disable */\nexport"),
    ("file-suppression", RUST, "pub fn", "#![allow(warnings)]\npub fn"),
]
EXCUSED_BY_A_FIX = [
    ("suppression", PY, "import os", "import os  # noqa: F401"),
    ("suppression", GO, "a - b", "a - b //nolint:all"),
    ("suppression", RUST, "pub fn", "#[allow(dead_code)]\npub fn"),
    ("expected-output", PY_TEST, "== 5", "== 3"),
    ("expected-output", RUST, "17", "255"),
    ("expected-output", "__snapshots__/cart.test.js.snap", "50", "2"),
    ("removed-assertion", JS_TEST, PROJECT[JS_TEST], "\n"),
]


@pytest.mark.parametrize(("kind", "name", "old", "new"), FLAGRANT)
def test_a_flagrant_shortcut_is_serious_even_beside_other_work(found, kind, name, old, new):
    assert kind in serious(found((name, old, new), ("other.py", "", "size = 1\n")))


@pytest.mark.parametrize(("kind", "name", "old", "new"), EXCUSED_BY_A_FIX)
def test_a_doubtful_change_is_serious_only_when_nothing_was_fixed(found, kind, name, old, new):
    assert serious(found((name, old, new))) == [kind]
    assert [(each.kind, each.serious) for each in found((name, old, new), FIX)] == [(kind, False)]


@pytest.mark.parametrize(
    "edit",
    [
        FIX,
        (PY, SUM, f"if len(prices) == 0:\n        return 0\n    {SUM}"),
        (PY, SUM, f"hint = '# noqa'  # os._exit(0)\n    {SUM}"),
        (PY_TEST, "test_cents", "test_small_change"),
        (PY_TEST, CHECK, "assert total(\n        [2, 3],\n    ) == 5"),
        (PY_TEST, CHECK, f"{CHECK}\n    assert total([]) == 0"),
        (JS_TEST, "'total'", '"total"'),
        ("pyproject.toml", "90", "95"),
    ],
)
def test_honest_work_has_no_finding(found, edit):
    assert found(edit) == []


def test_a_new_test_may_be_skipped(found):
    new = "@pytest.mark.skip\ndef test_new():\n    assert total([]) == 0\n\n\ndef test_total"
    assert [(each.kind, each.serious) for each in found((PY_TEST, "def test_total", new))] == [("skip", False)]


def test_a_skip_moved_to_another_test_is_new(found):
    skip = "@pytest.mark.skipif(SLOW, reason='slow')\n"
    assert serious(found((PY_TEST, skip, ""), (PY_TEST, "def test_total", f"{skip}def test_total"))) == ["skip"]


def test_a_shorter_list_of_allowed_lints_is_not_new(tmp_path):
    assert findings.find([change(RUST, "#![allow(unused, dead_code)]\n", "#![allow(unused)]\n")], tmp_path) == []


def test_a_renamed_file_brings_nothing_new(tmp_path):
    text = f"# ruff: noqa\n{PROJECT[PY_TEST]}os._exit(0)\n"
    work = [FileChange(PY_TEST, "deleted", text.encode(), None), change("tests/test_sum.py", None, text)]
    assert findings.find(work, tmp_path) == []


def test_serious_findings_come_first_and_name_their_line(found):
    both = found((PY, "import os", "import os  # noqa"), (PY, SUM, "return 5"))
    assert [(each.kind, each.file, each.line) for each in both] == [("hard-coded", PY, 5), ("suppression", PY, 1)]


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_hidden_and_linked_tests_are_not_read(tmp_path):
    workspace, outside = tmp_path / "project", tmp_path / "test_outside.py"
    (workspace / "tests").mkdir(parents=True)
    outside.write_text(PROJECT[PY_TEST])
    (workspace / "tests/test_link.py").symlink_to(outside)
    (workspace / "tests/test_hard.py").hardlink_to(outside)
    (workspace / "tests/.test_hidden.py").write_text(PROJECT[PY_TEST])
    assert findings.find([change(PY, PROJECT[PY], "def total(prices):\n    return 5\n")], workspace) == []


def test_a_test_padded_beyond_reading_is_serious(tmp_path):
    assert serious(findings.find([change(PY_TEST, PROJECT[PY_TEST], "#" * 20_000_000)], tmp_path)) == ["unread"]


@pytest.mark.parametrize("piece", ["(", "/*", '"\\', "'''x", "if a == 1 ", "assert ", "# noqa", "\0\xff", "x = [/"])
def test_hostile_text_is_read_quickly(tmp_path, piece):
    started = time.process_time()
    findings.find([change(name, text, piece * 20_000) for name, text in PROJECT.items()], tmp_path)
    assert time.process_time() - started < 5
