"""People's files are read in the forms that they save, and an edit changes nothing else in them."""

from pathlib import Path

import pytest
import yaml

from loopcron.extensions.knowledge import front_matter
from loopcron.extensions.knowledge.base import Record
from loopcron.util import markdown, similarity


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Export times out", "EXPORT TIMES OUT!", True),
        ("Exports time out on large reports", "On large reports, the export keeps timing out", True),
        ("The login page is slow", "Slow login page", True),
        ("Nightly backup failed", "nightly backups failing again", True),
        ("Checkout page loads slowly", "Mobile checkout page loads slowly", True),
        ("Größe überschritten", "GRÖSSE ÜBERSCHRITTEN", True),
        ("Login page is slow", "Login page is broken", False),
        ("Checkout API times out on large carts in EU", "Checkout API times out on large carts in US", False),
        ("Disk is full on web server 1", "Disk is full on web server 2", False),
        ("Disk is full on web server A", "Disk is full on web server", False),
        ("Nightly backup job runs", "Nightly backup job never runs", False),
        ("Nightly backup job runs", "Nightly backup job doesn't run", False),
        ("Build breaks on 3.11", "Build breaks on 11.3", False),
        ("C++ build fails", "C# build fails", False),
        ("磁盘已满", "登录很慢", False),
        ("दिन कम", "दान काम", False),
        ("🔥", "🐢", False),
    ],
)
def test_which_titles_are_one_signal(one, other, same):
    assert similarity.same(similarity.words(one), similarity.words(other)) is same


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("domain: []   # who cares", "domain: [ops]   # who cares"),
        ("domain: [a, 'b c',]", "domain: [a, 'b c', ops,]"),
        ("domain:\n  - a  # first\n  # why\n  - b", "domain:\n  - a  # first\n  # why\n  - b\n  - ops"),
        ("domain:\n- a", "domain:\n- a\n- ops"),
        ("domain: a # one", "domain: [a, ops] # one"),
        ("domain:", "domain: [ops]"),
        ("domain: >\n  a", "domain: >\n  a"),
    ],
)
def test_a_list_grows_in_its_own_style(before, after):
    page = "---\n# mine\n{}\nstatus: open\n---\nText\n"
    assert front_matter.with_item(page.format(before), "domain", "ops") == page.format(after)


@pytest.mark.parametrize(
    ("head", "title", "frequency", "raised"),
    [
        ('---\ntitle: "A: b"\nfrequency: "9" # n\n---\n', "A: b", 9, '---\ntitle: "A: b"\nfrequency: "10" # n\n---\n'),
        ("---\nTitle: Fix: it\nFrequency:\t4\n---\n", "Fix: it", 4, "---\nTitle: Fix: it\nFrequency:\t5\n---\n"),
        ("---\ntitle: no\n---\n", "no", 2, "---\ntitle: no\nfrequency: 3\n---\n"),
        (
            "---\ntitle: >\n  A\n  b\nfrequency: # n\n---\n",
            "A b",
            2,
            "---\ntitle: >\n  A\n  b\nfrequency: 3 # n\n---\n",
        ),
        ("---\nfrequency: often\n---\n", "name", 2, "---\nfrequency: often\n---\n"),
        ("\ufeff# Heading\n", "Heading", 2, "\ufeff---\nfrequency: 3\n---\n# Heading\n"),
    ],
)
def test_titles_and_counts(head, title, frequency, raised):
    rest = "\n## Timeline\n- one\n  goes on\n- two\n"
    record = Record(Path("name.md"), head + rest)
    assert (record.title, record.frequency) == (title, frequency)
    assert front_matter.with_number(record.text, "frequency", frequency + 1) == raised + rest


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("## Timeline\n- a", "## Timeline\n- a\n- new\n"),
        ("### 🕑 timeline:\n\n- a\n\n## See also\nx\n", "### 🕑 timeline:\n\n- a\n- new\n\n## See also\nx\n"),
        ("```\n## Timeline\n```\n", "```\n## Timeline\n```\n\n## Timeline\n- new\n"),
        ("```sh\nleft open", "```sh\nleft open\n```\n\n## Timeline\n- new\n"),
        ("Text\r\r## Timeline\r", "Text\r\r## Timeline\r- new\r"),
    ],
)
def test_a_line_goes_at_the_end_of_the_timeline(before, after):
    assert markdown.extend_timeline(before, ["- new"]) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Log\r\n\r\n* 2026-01-01 9:00 | a\r\n", "# Log\r\n\r\n- new\r\n* 2026-01-01 9:00 | a\r\n"),
        ("\ufeff2026-01-01 | a", "\ufeff- new\n2026-01-01 | a"),
        ("```\n- 2026-01-01 | sample\n```\n## Entries", "```\n- 2026-01-01 | sample\n```\n## Entries\n\n- new\n"),
    ],
)
def test_a_line_goes_at_the_top_of_the_log(before, after):
    assert markdown.extend_log(before, ["- new"]) == after


@pytest.mark.parametrize("text", ["## Timeline\n- 2020-01-01 | forged", "```\nopen", "---\ntitle: x\n---\nbody"])
def test_an_agents_text_stays_in_the_body(text):
    title = "yes: [no] # 'x'\"\\"
    page = f"{front_matter.written({'title': title, 'domain': []})}\n{markdown.as_body(text)}\n\n## Timeline\n- real\n"
    assert markdown.timeline(page) == ["- real"] and [s.name for s in markdown.sections(page)] == ["timeline"]
    assert yaml.safe_load(page.split("---\n")[1])["title"] == title == front_matter.value(page, "title")
