"""History and receipts as text and as Markdown."""

import re
import textwrap
from collections.abc import Iterator

from loopcron.report import layout
from loopcron.report.chores import Chore
from loopcron.report.layout import Item, ReceiptSection
from loopcron.report.lines import Line
from loopcron.report.receipt import Receipt
from loopcron.util.text import one_line, printable

_HEAD = ("NAME", "RUN", "STARTED", "OUTCOME", "WORK", "COST", "REASON")
_LABEL = 12
_LEAST_REASON = 20


def _cells(rows: list[tuple[Chore, Line]], *, named: bool) -> list[list[str]]:
    table = [_HEAD]
    for chore, line in rows:
        name = one_line(chore.name, 24)
        started = f"{line.started:%Y-%m-%d %H:%M}"
        table.append((name, line.run or "-", started, line.word, line.work, line.cost, chore.named(line.description)))
    return [[one_line(printable(cell), 500) for cell in (row if named else row[1:])] for row in table]


def table(rows: list[tuple[Chore, Line]], width: int | None, *, named: bool) -> str:
    """With no `width`, as in a pipe, reasons are as long as history has them."""
    cells = _cells(rows, named=named)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    room = max(width - sum(widths) - 2 * len(widths), _LEAST_REASON) if width else 500
    padded = ([*map(str.ljust, row[:-1], widths), one_line(row[-1], room)] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def markdown_table(rows: list[tuple[Chore, Line]], *, named: bool) -> str:
    head, *body = _cells(rows, named=named)
    lines = [[word.title() for word in head], ["---"] * len(head), *(list(map(_escaped, row)) for row in body)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _sections(receipt: Receipt) -> list[ReceiptSection]:
    title = f"{receipt.chore.name}, run {receipt.line.run}"
    return [(title, layout.summary(receipt)), *layout.rounds(receipt)]


def text(receipt: Receipt) -> str:
    parts = ["\n".join([title, *map(_text_item, items)]) for title, items in _sections(receipt)]
    for digest, values in receipt.definitions.items():
        parts.append(f"Definition {digest}\n{textwrap.indent(layout.definition(values), '  ')}")
    return "\n\n".join(parts)


def _text_item(item: Item) -> str:
    """Whatever an agent wrote stays to the right of the labels, so it cannot pass for a line of the receipt."""
    head = ": ".join(filter(None, (item.code, item.text)))
    lines = [*printable(head).split("\n"), *(f"| {line}" for line in printable(item.output).splitlines())]
    return f"  {item.label}".ljust(_LABEL) + ("\n" + " " * _LABEL).join(lines)


def markdown(receipt: Receipt) -> str:
    parts = []
    for place, (title, items) in enumerate(_sections(receipt)):
        parts.append(f"{'##' if place else '#'} {_escaped(title)}")
        parts.append("\n".join(line for item in items for line in _markdown_item(item)))
    for digest, values in receipt.definitions.items():
        parts += [f"## Definition {_escaped(digest)}", _fenced(layout.definition(values), "toml")]
    return "\n\n".join(parts)


def _markdown_item(item: Item) -> Iterator[str]:
    code = one_line(printable(item.code), 2000)
    ticks = "`" * (_longest_ticks(code) + 1)
    pad = " " if "`" in code else ""
    pieces = re.split(layout.CODE_SPAN, printable(item.text))
    words = "".join(f"`{piece}`" if place % 2 else _escaped(piece) for place, piece in enumerate(pieces))
    span = f"{ticks}{pad}{code}{pad}{ticks}" if code else ""
    yield f"- **{item.label}:** " + " ".join(filter(None, (span, words)))
    if item.output:
        yield textwrap.indent(_fenced(item.output), "  ", lambda line: True)


def _escaped(text: str) -> str:
    """So that the text cannot become an image, a link, a tag or a mention."""
    inert = re.sub(r"[\\`*_\[\]<>&|#~]|(?<=\w):(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))
    return re.sub(r"@(?=\w)", "@&#8203;", inert).replace("\n", "<br>")


def _fenced(text: str, language: str = "") -> str:
    text = printable(text)  # first, or dropping a control character could join backticks into a closing fence
    fence = "`" * max(_longest_ticks(text) + 1, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
