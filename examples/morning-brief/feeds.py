"""Print the latest stories that no earlier brief had. Given a brief, check instead that its links are theirs."""

import os
import re
import sys
from datetime import date
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

TRY_LATER = 75


def feed(url):
    """None if it cannot be read."""
    try:
        with urlopen(url, timeout=30) as reply:
            root = ElementTree.parse(reply).getroot()
    except (OSError, ElementTree.ParseError) as problem:
        print(f"Cannot read {url}: {problem}", file=sys.stderr)
        return None
    if root.tag.rpartition("}")[2] not in ("rss", "feed", "RDF"):
        print(f"{url} is not a feed.", file=sys.stderr)
        return None
    return root


def bare(link):
    return link.rstrip(").,")


def links(brief):
    text = brief.read_text("utf-8", "replace") if brief.is_file() else ""
    return [bare(link) for link in re.findall(r"https?://[^\s<>\]]+", text)]


def stories(root):
    for item in root.findall(".//{*}item") + root.findall(".//{*}entry"):
        pages = [link for link in item.findall("{*}link") if link.get("rel", "alternate") == "alternate"]
        about = item.findtext("{*}description") or item.findtext("{*}summary") or item.findtext("{*}content") or ""
        if pages:
            link = (pages[0].get("href") or pages[0].text or "").strip()
            yield link, item.findtext("{*}title"), " ".join(re.sub(r"<[^>]*>", " ", about).split())[:400]


lines = map(str.strip, Path("feeds.txt").read_text("utf-8-sig").splitlines())
read = [feed(url) for url in lines if url and not url.startswith("#")]
feeds = [list(stories(root)) for root in read if root is not None]
if not feeds:
    print("No feed in feeds.txt could be read.")
    sys.exit(TRY_LATER)
today = os.environ.get("LOOPCRON_DATE") or date.today().isoformat()
told = {link for earlier in Path("briefs").glob("*.md") if earlier.stem < today for link in links(earlier)}
news = {bare(story[0]): story for items in feeds for story in items[:15] if bare(story[0]) not in told}
if len(sys.argv) == 1:
    print("\n\n".join(f"{title}\n{link}\n{about}" for link, title, about in news.values()) or "No story is new.")
    sys.exit()

brief = Path(sys.argv[1])
if not news:
    if not os.path.lexists(brief) and not brief.parent.is_symlink():
        brief.parent.mkdir(exist_ok=True)
        brief.touch(exist_ok=False)  # so no worker is needed, and an empty file is not delivered
    if not brief.is_file() or brief.read_bytes().strip():
        sys.exit(f"No story is new, so {brief} must be an empty file.")
    print(f"No story is new, and {brief} is empty.")
    sys.exit()
cited = links(brief)
known = {bare(link) for items in feeds for link, *_ in items}
if not cited:
    sys.exit(f"{brief} is missing, or has no link.")
if unknown := [link for link in cited if link not in known]:
    sys.exit(f"In no feed: {' '.join(unknown)}")
if told.issuperset(cited):
    sys.exit(f"Earlier briefs had every story in {brief}.")
