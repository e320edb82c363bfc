"""`[notify]`. An address may hold a secret, so no message here repeats a value."""

import re

from loopcron.config.table import Table
from loopcron.loop import VARIABLE, Notify


def read_notify(top: Table) -> Notify:
    if not isinstance(top.values.get("notify", {}), dict):
        top.fail("notify", 'must be a table: [notify], and on the next line urls = ["..."]')
    table = top.table("notify", Notify._fields)
    urls, ping, deliver = table.values.get("urls", []), table.values.get("ping"), table.text("deliver")
    if not isinstance(urls, list):
        table.fail("urls", 'must be a list, in square brackets, such as ["ntfy://my-topic"].')
    if deliver and (odd := re.search(r"\{(?!date\})[^}]*\}?|\$\w+|\*", deliver)):
        table.fail("deliver", f'names one file, and only {{date}} is filled in, not "{odd[0]}".')
    return Notify(
        tuple(_address(table, f"urls[{number}]", url, "ntfy://my-topic") for number, url in enumerate(urls, 1)),
        deliver,
        None if ping is None else _address(table, "ping", ping, "https://hc-ping.com/UUID"),
    )


def _address(table: Table, key: str, value: object, example: str) -> str:
    text = value.strip() if isinstance(value, str) else ""
    if not text.isprintable() or not re.match(rf"\w+://|{VARIABLE}", text):
        table.fail(key, f'must be an address in quotes, such as "{example}", or a variable, such as "$ALERT_URL".')
    if "${" in re.sub(VARIABLE, "", text):
        table.fail(key, "has a ${ that starts no variable. Write ${NAME}, or %24 for a dollar sign.")
    return text
