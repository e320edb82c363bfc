"""History, receipts, logs and the report of an entry on Modal."""

from support.world import until


def test_a_run_on_modal_can_be_followed_and_read_back(world, cloud, waiting):
    cloud.add()
    container = cloud.wake()
    until(lambda: "started" in cloud.files())
    with world.start("logs", "--follow") as watcher:
        try:
            assert any("round 1 of 3" in line for line in iter(watcher.stdout.readline, ""))
        finally:
            (cloud.workspace(container) / "go").touch()
        assert watcher.stdout.read().endswith("met (1 round, cost unknown)\n")
    container.wait()
    receipt = world.json("history", "1", cwd=world.home)
    assert (receipt["loop"], receipt["definition"]["goal"]) == (str(world.path), "It is done")
    assert "added done" in receipt["by_round"][1]["changes"]
    assert "added done" in world.cli("report", "-o", "-").stdout

    # When Modal cannot be reached, that is said, and the other chores still show.
    world.run(world.write("local.toml", "goal = 'g'\nchecks = ['true']\nverify = false\nexecute.command = 'true'"))
    cloud.refused.add("*")
    listed = world.cli("history", "--all")
    assert "project: its history could not be fetched" in listed.stderr and "\nlocal " in listed.stdout
