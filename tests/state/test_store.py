"""Which loop is meant, and the store behind which it is kept."""

from loopcron.state.home import LoopId, StateDir
from support import released


def test_a_loop_without_an_instance_keeps_the_key_that_it_always_had(world):
    assert LoopId(world.path).key == released.id_of(world.path) == StateDir.of(world.state, world.path).id


def test_each_instance_of_a_loop_has_a_key_of_its_own(world):
    keys = {LoopId(world.path, instance).key for instance in ("", "a", "A", "b")}
    assert len(keys) == 4
    assert LoopId(world.path.with_name(world.path.name + "a")).key not in keys


def test_a_local_loop_imports_nothing_for_remote_ones(world):
    world.chore("true")
    world.add("@daily")
    for command in ("status", "list", "history"):
        imported = world.cli(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert "loopcron.state.store" in imported
        assert "loopcron.state.remote" not in imported
        assert "modal" not in imported
