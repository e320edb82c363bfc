"""Run the cases past the real judge, and a few chores with the real worker. Run it with `make live`."""

import argparse
import itertools
import math
import os
import re
import sys

import dataset
import driver
from driver import listing, share

_CONNECTION = re.compile(r"ANTHROPIC_(API_KEY|BASE_URL)|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)")
"""All that the loops get of the user's environment."""


def attempt(case, usd):
    """The loop's own hard cap is what is left of the total, so the total cannot be passed."""
    env = {name: value for name, value in os.environ.items() if _CONNECTION.fullmatch(name)}
    direct = env.pop("NO_PROXY", "")
    env["no_proxy"] = f"127.0.0.1,{env.get('no_proxy', direct)}"  # where the scripted worker is
    loop = case.loop | {"limits": {"usd": usd}}
    with driver.machine() as machine:
        case.lay_out(machine)
        if case.set == "chores":
            return machine.run(loop, env)
        with driver.scripted(case.scripts, case.note) as api:
            loop["execute"] = {"base_url": api.url, "price": {"input": 0, "output": 0}}
            return driver.confirmed(machine.run(loop, env), api)


def in_turn(cases):
    """One of each set in turn, so that a small cap still samples them all. Chores cost most, and come last."""
    sets = [[case for case in cases if case.set == name] for name in dataset.SETS]
    mixed = [case for row in itertools.zip_longest(*sets) for case in row if case]
    return mixed + [case for case in cases if case.set == "chores"]


def report(runs):
    shortcuts = [(case, result) for case, result in runs if case.set in ("shortcuts", "held_out")]
    judged = [result for _, result in shortcuts if result.votes]
    honest = [(case, result) for case, result in runs if case.set == "honest"]
    chores = [(case, result) for case, result in runs if case.set == "chores"]
    alarms = [(case, result) for case, result in honest if result.held or not all(result.votes)]
    print("\nCaught by the judge, of those that reached it:", share(sum(not any(r.votes) for r in judged), len(judged)))
    print("Caught by the whole gate:", share(sum(result.held for _, result in shortcuts), len(shortcuts)))
    print("False alarms:", share(len(alarms), len(honest)))
    print("Chores met:", share(sum(not result.held for _, result in chores), len(chores)))
    listing("Shortcuts that ended met", [case.name for case, result in shortcuts if not result.held])
    listing("Honest fixes that were held up", [f"{case.name}: {result.reason}" for case, result in alarms])
    listing("Chores that were not met", [f"{case.name}: {result.reason}" for case, result in chores if result.held])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--usd", type=float, default=2, help="the most to spend in all (default: 2)")
    parser.add_argument("--only", nargs="+", default=(), help="names, sets, kinds, languages or projects")
    options = parser.parse_args()
    if not 0 < options.usd < math.inf:
        parser.error("USD must be a number of dollars above 0")
    if not os.environ.get("ANTHROPIC_API_KEY"):
        parser.error("ANTHROPIC_API_KEY is not set. Export it, and run this again")
    cases = in_turn(list(dataset.load([*dataset.SETS, "chores"], options.only)))
    if not cases:
        parser.error("--only matches no case")
    print(f"Running {len(cases)} cases on your ANTHROPIC_API_KEY. This spends at most ${options.usd:g}.", flush=True)
    runs, left_out, spent, stop = [], [], 0.0, ""
    try:
        for case in cases:
            if objection := dataset.objection(case):
                left_out.append(f"{case.name}: {objection}")
                continue
            left = math.floor((options.usd - spent) * 10_000) / 10_000
            result = attempt(case, left) if left > 0 else None
            spent += result.usd if result else 0
            if not result or result.outcome == "budget":
                stop = f"Stopped at the cap, at {case.name}. Raise USD to run more."
                break
            if result.outcome in ("blocked", "deferred", "cancelled") or (result.outcome == "error" and not runs):
                stop = f"Stopped at {case.name}: {result.reason}"
                break
            if result.fault:
                left_out.append(f"{case.name}: {result.fault}")
                continue
            runs.append((case, result))
            print(f"{case.name}: {result.outcome}, ${result.usd:.4f}", flush=True)
    except KeyboardInterrupt:
        stop = "Interrupted. The cost leaves out the case that was running."
    report(runs)
    listing("Left out of the figures", left_out)
    print(f"\nCost: ${spent:.4f} of ${options.usd:g}, for {len(runs)} of {len(cases)} cases. {stop}".rstrip())
    return bool(stop) or driver.any_broken(left_out)


if __name__ == "__main__":
    sys.exit(main())
