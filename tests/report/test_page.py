"""The page, as Chromium shows it."""

import stat
from pathlib import Path

import pytest

from loopcron.state import history
from loopcron.util.times import DAY, HOUR
from support.browser import Browser
from support.faults import billed

MARKUP = '</pre></dd><script>document.title = "ran"</script><img src="x.png"> "quoted" `<b>code</b>` \u202e' + "w" * 300
EVERY = "[...document.querySelectorAll('{}')]".format


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(scratch := tmp_path_factory.mktemp("browser")))
        started = Browser(scratch)
    with started:
        yield started


@pytest.fixture
def page(world, api, ask, brief):
    """Two chores over five days: one that is met, with a day missed, and one that fails."""
    brief(MARKUP)
    failing = world.write("<i>odd.toml", "goal = '<u>g'\nchecks = ['false']\nverify = false\nexecute.command = 'true'")
    world.now = start = (world.clock() // DAY - 4) * DAY - HOUR
    world.add("0 0 * * *")
    for day in (0, 1, 3, 4):
        world.fire(start + HOUR + day * DAY)
    world.run()
    world.add("0 0 * * *", path=failing)
    world.run(failing)
    return Path(ask("report", "--json")["path"])


def test_the_page_shows_every_chore_its_days_and_its_spend(world, api, ask, page, browser):
    browser.show(page)
    assert browser.value("document.querySelector('h1').innerText") == "1 of 2 chores needs you"
    assert browser.value(EVERY("h3, .state") + ".map(e => e.innerText)") == ["<i>odd", "failing", "project", "ok"]
    strip = browser.value(EVERY("article:last-of-type .strip .m") + ".map(e => [e.classList[1], e.title])")
    marks = [mark for mark, _ in strip if mark != "none"]
    assert len(strip) == 30 and marks == ["worked", "held", "missed", "held", "held"]
    assert any(title.endswith("met, no-op (2 times)") for _, title in strip)
    totals = ask("report", "--json")
    assert totals["usd"] == pytest.approx(billed(api.requests), abs=1e-6)
    assert totals["saved_usd"] == pytest.approx(billed(api.requests[-2:]), abs=1e-6)
    assert (totals["runs"], totals["no_ops"], totals["missed"], totals["unmetered"]) == (6, 4, 1, 1)
    heights = browser.value(EVERY("figure .spent") + ".map(e => e.getBBox().height)")
    daily = [line["metered_usd"] for line in world.history("run")[:4]]
    assert [h / heights[0] for h in heights] == pytest.approx([usd / daily[0] for usd in daily], abs=0.01)
    assert browser.value(EVERY("figure .saved") + ".length") == 1

    # A day opens its receipt where it stands.
    receipt = "document.getElementById(document.querySelector('.strip a.worked').hash.slice(1))"
    assert not browser.value(f"{receipt}.checkVisibility()")
    browser.value("document.querySelector('.strip a.worked').click(), new Promise(requestAnimationFrame)")
    assert browser.value(f"{receipt}.checkVisibility()") and "changed brief.md" in browser.value(f"{receipt}.innerText")


def test_agents_text_stays_text_and_the_page_asks_for_nothing(page, browser):
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    browser.show(page)
    browser.value(EVERY("details") + ".forEach(e => e.open = true)")
    text = browser.value("document.body.innerText")
    assert '<script>document.title = "ran"</script>' in text and "<b>code</b>" in text and "\u202e" not in text
    advice = {code for code in browser.value(EVERY("code") + ".map(e => e.innerText)") if "--fresh" in code}
    assert "<code>" not in text and [len(code.split()) for code in advice] == [4]  # loopcron run ID --fresh
    assert browser.value(EVERY("script, img, u, code b, h3 i") + ".length") == 0
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [page.as_uri()]
    assert browser.seen("Log.entryAdded") == []

    # Were something to slip through, the policy would stop it.
    slipped = "<script>document.title = 'ran'</script><style>h1 { display: none }</style></body>"
    page.write_text(page.read_text().replace("</body>", slipped))
    browser.show(page)
    assert browser.value("document.title != 'ran' && document.querySelector('h1').checkVisibility()")


CONTRAST = """(() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= .04045 ? v / 12.92 : ((v + .055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [.2126, .7152, .0722][i], .05);
  const behind = e => (c => c == 'rgba(0, 0, 0, 0)' ? behind(e.parentElement) : c)(getComputedStyle(e).backgroundColor);
  const ratios = [...document.body.querySelectorAll('*')].filter(e => e.innerText).map(e => {
    const ratio = light(getComputedStyle(e).color) / light(behind(e));
    return Math.max(ratio, 1 / ratio);
  });
  return [Math.min(...ratios), light(behind(document.body))];
})()"""
SHAPE = """mark => {
  const e = Object.assign(document.body.appendChild(document.createElement('i')), {className: 'm ' + mark});
  const box = getComputedStyle(e), glyph = getComputedStyle(e, '::after');
  const solid = box.color == getComputedStyle(document.querySelector('.m.worked')).color;
  return [solid, box.backgroundImage != 'none', box.borderStyle, glyph.clipPath, glyph.inset].join();
}"""


def test_it_reads_in_light_and_dark_on_a_phone_and_without_colour(page, browser):
    for scheme in ("light", "dark"):
        browser.show(page, width=320, scheme=scheme)
        browser.value(EVERY("details") + ".forEach(e => e.open = true)")
        contrast, background = browser.value(CONTRAST)
        assert contrast >= 4.5 and (background > 0.5) == (scheme == "light")
        outside = ".filter(e => e.getBoundingClientRect().right > 320).map(e => e.outerHTML)"
        assert browser.value(EVERY("body *:not(.why *)") + outside) == []
    marks = ["worked", "held", "recovered", "failed", "waiting", "missed", "skipped", "running", "note", "none"]
    assert len(set(browser.value(f"{marks}.map({SHAPE})"))) == len(marks)


def test_a_report_is_private_wherever_it_is_written(world, ask):
    assert "No chores yet" in ask("report", "-o", "-")
    path = world.project / "out.html"
    for _ in range(2):
        ask("report", "-o", "out.html")
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        path.chmod(0o644)


def test_an_alert_does_not_hide_the_run_that_it_is_about(world, ask):
    world.chore("touch done")
    world.run()
    alert = {"kind": "alert", "started": world.history()[-1]["ended"], "about": "news", "to": "a hook", "sent": True}
    history.record(world.folder, alert)
    shown, folded = ask("report", "-o", "-").split('<details class="more">')
    assert "Run 1" in shown and "a hook" not in shown and "a hook" in folded and "Run 1" not in folded


def test_missed_weeks_mark_only_the_days_that_were_due(world, ask):
    world.chore("touch done")
    world.now = world.clock() - 22 * DAY
    world.add("@weekly", catch_up=0)
    world.fire(world.now + 21 * DAY)
    (missed,) = world.history("missed")
    assert ask("report", "-o", "-").count('class="m missed" title') == missed["count"] > 1
