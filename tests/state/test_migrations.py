"""Stored records can change shape, and nothing is lost on the way."""

import json

import pytest

from loopcron import wake
from loopcron.alerts.outbox import Outbox
from loopcron.entry import Entry, Pause
from loopcron.state import files, migrations
from loopcron.state.snapshot import Snapshot
from support import ROOT

OLD = json.loads((ROOT / "tests/data/state-v1/state.json").read_text())


def paths(record, above=()):
    for key, value in record.items():
        yield (*above, key)
        if isinstance(value, dict):
            yield from paths(value, (*above, key))


@pytest.mark.parametrize("path", list(paths(OLD)), ids=".".join)
def test_an_old_snapshot_that_lost_a_field_is_damaged_and_left_alone(tmp_path, path):
    holder = record = json.loads(json.dumps(OLD))
    for key in path[:-1]:
        holder = holder[key]
    del holder[path[-1]]
    file = tmp_path / "state.json"
    file.write_text(text := json.dumps(record))
    with pytest.raises(files.Damaged):
        files.load(file, Snapshot)
    assert file.read_text() == text


def test_reading_an_old_file_writes_nothing_and_saving_gives_the_new_version(tmp_path):
    file = tmp_path / "state.json"
    file.write_text(json.dumps(OLD))
    state = files.load(file, Snapshot)
    assert json.loads(file.read_text()) == OLD
    files.save(file, state)
    assert json.loads(file.read_text())["version"] == migrations.current_version(Snapshot) > 1
    assert files.plain(files.load(file, Snapshot)) == files.plain(state)
    assert state.usd_total == OLD["usd_total"] > 0
    assert state.attempt.definition_hash == OLD["attempt"]["bar"]


def test_what_is_sent_to_an_app_on_modal_is_still_version_1():
    assert [migrations.current_version(kind) for kind in (Entry, Pause)] == [1, 1]


def test_an_idle_firing_reads_the_current_versions():
    assert {
        "state.json": migrations.current_version(Snapshot),
        "told.json": migrations.current_version(Outbox),
    } == wake.NEWEST
