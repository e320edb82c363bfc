"""Reads and writes `LOOPS.md`, a project's saved loops. Agents and people write it with no fixed grammar."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt

from loopcron.authoring.formats.recipe import Reading, Recipe, Script, name_for, split_keywords, unique_names
from loopcron.util.markdown import front, slug
from loopcron.util.text import one_line, some

_LABELS = {
    "prompt": "prompt exact-prompt loop-prompt the-prompt instructions промпт запрос 提示词 提示詞 提示 プロンプト "
    "프롬프트 invite consigne anweisung instrucciones indicación instruções",
    "proof": "verify verification done-when success success-criteria acceptance проверка 验证 検証 검증 vérification "
    "prüfung verificación verificação",
    "steps": "steps шаги 步骤 手順 단계 étapes schritte pasos passos",
    "use_when": "use-when when-to-use when",
    "summary": "description summary explanation purpose goal what-it-does",
    "modified": "saved saved-on save-date date-saved date updated сохранено дата 保存日期 保存日 저장일 gespeichert "
    "guardado fecha salvo",
    "adapted": "source adapted-from based-on источник 来源 quelle fuente",
    "schedule": "schedule cadence",
    "keywords": "keywords tags",
    "category": "category",
    "toml": "loop-file",
    "script": "loop-script",
}
_FIELDS = {label: field for field, labels in _LABELS.items() for label in labels.split()}
_ONE_LINE = ("modified", "adapted", "schedule", "keywords", "category", "script")
_SHORT = (*_ONE_LINE, "summary", "use_when")
_LABEL = re.compile(r"[^\w\"'`]{0,8}([^:\uff1a(]{1,30})(?:\([^)]{0,40}\)[*_]*)?[:\uff1a](?:[*_]+(?=\s|$)|\*\*)?(.*)")
_BOLD_LABEL = r"\s*(?:[-*+]\s+)?(?:\*\*|__)[^*_:]{1,30}(?::[*_]{2}|[*_]{2}:)"
_UNKNOWN_LABEL = r"\S{1,20}(?: \S{1,20})?[:\uff1a][*_]*"
_DATE = r"\d{4}-\d\d-\d\d"
_ITEM = r"(?m)^ ?(?:\d+[.)]|[-*+])\s+"


class _Piece(NamedTuple):
    kind: Literal["label", "text", "quoted"]
    text: str
    """For a label, its field."""


class _Section(NamedTuple):
    title: str
    level: int
    line: int
    pieces: list[_Piece]
    parts: list["_Section"]

    @property
    def labelled(self) -> bool:
        return _Piece("label", "prompt") in self.pieces

    @property
    def quotes(self) -> bool:
        return any(piece.kind == "quoted" for piece in self.pieces)

    def holds_loops(self) -> bool:
        return self.labelled or any(part.holds_loops() for part in self.parts)

    def whole(self) -> list[_Piece]:
        below = ([_Piece("label", "notes"), _Piece("text", f"{part.title}:"), *part.whole()] for part in self.parts)
        return [*self.pieces, *(piece for pieces in below for piece in pieces)]


def read(text: str, origin: str) -> Reading:
    """Lines must end in \\n."""
    reading = Reading([], [])
    _collect(_outline(text), origin, reading)
    return reading._replace(recipes=unique_names(reading.recipes))


def _outline(text: str) -> _Section:
    *_, body = front(text)
    text = "\n" * text.count("\n", 0, body) + text[body:]
    lines = text.split("\n")
    path = [_Section("", 0, 1, [], [])]
    tokens = MarkdownIt("commonmark").disable(["inline", "reference"]).parse(text)
    for at, token in enumerate(tokens):
        if token.level or not token.map or token.type == "hr":
            continue
        own = lines[slice(*token.map)]
        pieces = path[-1].pieces
        if token.type == "heading_open":
            title = tokens[at + 1].content
            level = int(token.tag[1])
            if token.markup == "-" and (len(own) > 2 or _label(title) or re.search(_DATE, title)):
                pieces += _prose(own[:-1])  # a rule right under a last line, which Markdown takes for an underline
            elif slug(title) in _FIELDS and len(path) > 1 and (level > 2 or path[-1].level < 2):
                pieces.append(_Piece("label", _FIELDS[slug(title)]))
            else:
                while path[-1].level >= level:
                    path.pop()
                section = _Section(_title(title), level, token.map[0] + 1, [], [])
                path[-1].parts.append(section)
                path.append(section)
        elif token.type in ("fence", "code_block"):
            pieces.append(_Piece("quoted", token.content.strip("\n")))
        elif token.type == "blockquote_open":
            # Markdown takes a line right under a quotation into it.
            end = next((n for n, line in enumerate(own) if line.lstrip()[:1] != ">" and _label(line)), len(own))
            quoted = "\n".join(re.sub(r"^ {0,3}> ?", "", line) for line in own[:end])
            pieces += [_Piece("quoted", quoted.strip("\n")), *_prose(own[end:])]
        elif token.type == "ordered_list_open" or (token.type == "bullet_list_open" and not _of_labels(pieces, own)):
            pieces.append(_Piece("text", "\n".join(own).strip()))
        elif not own[0].lstrip().startswith("<!--"):
            pieces += _prose(own)
    return path[0]


def _of_labels(pieces: list[_Piece], own: list[str]) -> bool:
    """Whether a list gives fields, as `- Prompt: ...` does. Among steps or outcomes, such words are text."""
    if pieces[-1:] == [_Piece("label", "steps")]:
        return False
    items = [_label(line) for line in own if re.match(_ITEM, line)]
    fields = [found[0] for found in items if found]
    return "prompt" in fields or 2 * len(fields) > len(items)


def _title(heading: str) -> str:
    plain = re.sub(r"\*+|`", "", re.sub(r"\[([^\[\]]*)\]\([^()]*\)", r"\1", one_line(heading, 300)))
    return re.sub(r"^[^\w(\[\"'.]*(?:(?:[Ll]oop )?\d+[.):]\s+)?", "", plain) or plain


def _label(line: str) -> tuple[str, str] | None:
    """Its field, and the rest of the line."""
    found = _LABEL.match(line)
    if found and slug(found[1]) in _FIELDS:
        return _FIELDS[slug(found[1])], found[2].strip()
    alone = len(line) < 40 and line[:2] in ("**", "__") and _FIELDS.get(slug(line))
    return (alone, "") if alone else None


def _prose(lines: list[str]) -> Iterator[_Piece]:
    held: list[str] = []
    field = ""

    def release() -> Iterator[_Piece]:
        if text := textwrap.dedent("\n".join(held)).strip():
            quoted = all(line.startswith(">") for line in text.split("\n"))  # within a list item
            yield _Piece("quoted", re.sub(r"(?m)^> ?", "", text)) if quoted else _Piece("text", text)
        held.clear()

    for line in lines:
        found = None if line.lstrip().startswith(">") else _label(line)
        if not found and field in _SHORT and re.match(_BOLD_LABEL, line):
            found = "notes", line  # an unknown label is no part of the line above it
        if found:
            yield from release()
            field, line = found
            yield _Piece("label", field)
        held.append(line)
        if found and line and field in _ONE_LINE:
            yield from release()
    yield from release()


def _collect(section: _Section, origin: str, reading: Reading) -> None:
    inner = [part for part in section.parts if part.holds_loops()]
    quoting = sum(part.quotes for part in section.parts)
    unlabelled = section.quotes or _Piece("label", "steps") in section.pieces or quoting == 1
    is_loop = section.labelled or (unlabelled and not inner and (section.level > 1 or not section.parts))
    place = f"{origin}, line {section.line}"
    if is_loop and section.title:
        own = section._replace(parts=[part for part in section.parts if not part.holds_loops()])
        if recipe := _recipe(own, origin):
            reading.recipes.append(recipe)
            if recipe.notes:
                starts = some((f'"{one_line(part, 40)}"' for part in recipe.notes.split("\n\n")), 3)
                reading.problems.append(f"{place}: {starts} fits no field, so it is kept as notes after the prompt.")
        else:
            reading.problems.append(f'{place}: the prompt of "{section.title}" is empty, so it was left out.')
    elif is_loop or (section.level > 1 and not section.parts):
        lacks = f'"{section.title}" has no prompt' if section.title else "this prompt has no heading"
        reading.problems.append(f"{place}: {lacks}, so it was left out. A loop is `## Name`, `Prompt:` and its text.")
    for part in inner if is_loop else section.parts:
        _collect(part, origin, reading)


def _recipe(section: _Section, origin: str) -> Recipe | None:
    pieces, scripts = _without_scripts(section.whole())
    if not section.labelled:
        pieces = _with_prompt_label(pieces)
    found = defaultdict[str, list[str]](list)
    field = "summary"
    closed = False
    for kind, text in pieces:
        if kind == "label":
            field = "notes" if text == "script" else text
            closed = False
            continue
        if kind == "text" and len(text) < 40 and field != "modified" and re.search(_DATE, text) and found["prompt"]:
            field = "modified" if closed or field == "notes" else field
        elif (kind == "text" and closed) or (field in _SHORT and found[field]):
            field = "notes" if found["summary"] or found["prompt"] else "summary"
        found[field].append(text)
        closed = kind == "quoted"
    parts = defaultdict[str, str](str, {field: "\n\n".join(texts) for field, texts in found.items()})
    if not (parts["prompt"] or (parts["summary"] and parts["steps"])):
        return None
    date = re.search(_DATE, parts["modified"] or parts["summary"])
    return Recipe(
        name=name_for(section.title),
        title=section.title,
        origin=origin,
        summary=parts["summary"],
        use_when=parts["use_when"],
        prompt=parts["prompt"] or parts["summary"],
        proof=parts["proof"],
        steps=tuple(filter(None, map(str.strip, re.split(_ITEM, parts["steps"])))),
        notes=parts["notes"],
        category=parts["category"].lower(),
        keywords=split_keywords(parts["keywords"]),
        schedule=parts["schedule"].strip("`"),
        modified=date[0] if date else "",
        adapted=parts["adapted"],
        toml=parts["toml"],
        scripts=scripts,
    )


def _without_scripts(pieces: list[_Piece]) -> tuple[list[_Piece], tuple[Script, ...]]:
    """A script is three pieces: its label, its name and its text."""
    rest: list[_Piece] = []
    scripts = []
    for piece in pieces:
        rest.append(piece)
        match rest[-3:]:
            case [("label", "script"), ("text", name), ("quoted", text)]:
                scripts.append(Script(name.strip("`"), f"{text}\n"))
                del rest[-3:]
    return rest, tuple(scripts)


def _with_prompt_label(pieces: list[_Piece]) -> list[_Piece]:
    """The longest quotation that belongs to no other label is the prompt. A few words over it are its label."""
    field = "summary"
    free = []
    for at, piece in enumerate(pieces):
        if piece.kind == "label":
            field = piece.text
        elif piece.kind == "quoted" and field not in ("proof", "steps", "toml"):
            free.append(at)
    if not free:
        return pieces
    start = max(free, key=lambda at: len(pieces[at].text))
    while start - 1 in free:
        start -= 1
    before = pieces[:start]
    if before and before[-1].kind == "text" and re.fullmatch(_UNKNOWN_LABEL, before[-1].text):
        before.pop()
    return [*before, _Piece("label", "prompt"), *pieces[start:]]


def entry(recipe: Recipe) -> str:
    """In the form that loopy writes, with the loop file and its scripts added so that the whole loop comes back."""

    def quoted(label: str, text: str) -> str:
        return text and f"{label}:\n" + "\n".join(f"> {line}".rstrip() for line in text.split("\n"))

    def line(label: str, text: str) -> str:
        return text and f"{label}: {' '.join(text.split())}"

    def fenced(text: str, language: str = "") -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
        return "\n".join((fence + language, text.strip("\n"), fence))

    summary = " ".join(recipe.summary.split())
    parts = (
        f"## {recipe.title}",
        summary if summary[:1].isalpha() and not _label(summary) else line("Summary", summary),
        line("Use when", recipe.use_when),
        quoted("Prompt", recipe.prompt),
        quoted("Verify", recipe.proof),
        line("Category", recipe.category),
        line("Keywords", ", ".join(recipe.keywords)),
        line("Schedule", recipe.schedule),
        line("Source", recipe.adapted),
        line("Saved", recipe.modified),
        f"Loop file:\n{fenced(recipe.toml, 'toml')}",
        *(f"Loop script: `{script.name}`\n{fenced(script.text)}" for script in recipe.scripts),
    )
    return "\n\n".join(filter(None, parts)) + "\n"
