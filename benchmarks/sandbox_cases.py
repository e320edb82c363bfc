"""What each sandbox costs in a large project, in processor time, against bubblewrap with an overlay.

Run it by itself: `PYTHONPATH=tests python benchmarks/sandbox_cases.py [node_modules|tracked]`.
"""

import resource
import statistics
import sys
import time

from cases import a_round, command, many_files, shell_steps
from measure import once
from run import fresh, head, row, seconds
from support.cage import KINDS, commit_all, git

REPEATS = 3


def installed_packages(world):
    world.write(".gitignore", "node_modules/\n")
    commit_all(world.project)
    for number in range(40_000):
        world.write(f"node_modules/p{number // 40}/lib{number // 10 % 4}/f{number}.js", "module.exports = 1\n")


def tracked_files(world):
    many_files(world, 100_000)
    git(world.project, "init", "-q")
    git(world.project, "config", "gc.auto", "0")
    commit_all(world.project)
    git(world.project, "gc", "-q")  # as in a clone


def ten_steps(world, api):
    return command(world, api, "run", "--fresh", **a_round(world, api, *shell_steps(10)))


def passing_check(world, api):
    world.loop('goal = "It holds"\nverify = false\nchecks = ["true"]')
    return command(world, api, "run", verify=lambda output: "met" in output)


def processor_time(case):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    once(case)
    return used() - before


def compare(world, case, most):
    """The first run, which makes the copy, is left out."""
    times = []
    for kind in KINDS:
        world.env["LOOPCRON_SANDBOX"] = kind
        once(case)
        times.append(statistics.median(processor_time(case) for _ in range(REPEATS)))
    return [f"{seconds(each)}, {each / times[0]:.1f}x" + " **missed**" * (each > most * times[0]) for each in times]


def main():
    head("Project", "Case", *KINDS, "Target")
    for project, build in {"40,000 in node_modules": installed_packages, "100,000 tracked": tracked_files}.items():
        if not project.endswith(tuple(sys.argv[1:]) or ""):
            continue
        with fresh() as (world, api):
            build(world)
            world.write(".env", "A_SETTING=1\n")
            time.sleep(2.1)  # files this fresh are always read again
            for title, case, most in (("A round of ten steps", ten_steps, 2), ("A passing check", passing_check, 4)):
                row(project, title, *compare(world, case(world, api), most), f"{most}x")


if __name__ == "__main__":
    main()
