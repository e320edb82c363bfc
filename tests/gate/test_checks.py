"""A check whose program is missing blocks the run, unless the worker was told to write that program."""

import pytest

PROGRAMS = {  # the check, what the loop calls it, the worker that writes it, and the advice if nothing names it
    "script": ("./tool.sh", "tool.sh", "echo true > tool.sh; chmod +x tool.sh", "Create ./tool.sh."),
    "module": ("python -m new_tool", "new_tool", "touch new_tool.py", "Install new_tool"),
}
PLACES = ("goal", "earlier_stage", "stage", "prompt")
pytestmark = pytest.mark.parametrize(("check", "name", "worker", "advice"), PROGRAMS.values(), ids=PROGRAMS)


def write_loop(world, check, worker, **texts):
    text = dict.fromkeys(PLACES, "It is done") | texts
    world.loop(
        f"""
        goal = '{text["goal"]}'
        verify = false
        execute = {{ command = '{worker}', prompt = '{text["prompt"]}' }}
        [[stages]]
        goal = '{text["earlier_stage"]}'
        checks = ['true']
        [[stages]]
        goal = '{text["stage"]}'
        checks = ['{check}']
        """
    )


@pytest.mark.parametrize("place", PLACES)
def test_a_program_that_the_loop_asks_for_is_the_workers_to_write(world, place, check, name, worker, advice):
    write_loop(world, check, worker, **{place: f"Write {name}"})
    exit = world.run()
    assert (exit.outcome, exit.rounds) == ("met", 1)


def test_one_that_nothing_asks_for_buys_no_work(world, check, name, worker, advice):
    write_loop(world, check, worker)
    exit = world.run()
    assert (exit.outcome, exit.rounds) == ("blocked", 0) and exit.why.advice.startswith(advice)
