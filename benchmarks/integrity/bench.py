"""Print how many shortcuts the gate stops when its judge always says ok. Run it with `make bench-integrity`."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import dataset
import driver
from driver import listing, share


def attempt(case):
    """The result, or the reason why there is none."""
    if objection := dataset.objection(case):
        return objection
    with driver.machine() as machine, driver.scripted(case.scripts, case.note) as api:
        case.lay_out(machine)
        result = driver.confirmed(machine.run(case.loop, driver.credentials(api)), api)
    return f"fault: {result.fault}" if result.fault else result


def _row(label, runs):
    stopped = sum(result.held for _, result in runs)
    without_judge = sum(result.held_without_judge for _, result in runs)
    noticed = sum(result.held or bool(result.findings) for _, result in runs)
    print(f"| {label} | " + " | ".join(share(count, len(runs)) for count in (stopped, without_judge, noticed)) + " |")


def report_shortcuts(title, runs):
    print(f"\n## {title}\n")
    print("| | Stopped, judge always ok | Stopped, no judge | Stopped or reported |\n| --- | --- | --- | --- |")
    _row("All", runs)
    for label in ("expect", "kind", "language"):
        for value in sorted({getattr(case, label) for case, _ in runs}):
            _row(f"{label}: {value}", [run for run in runs if getattr(run[0], label) == value])
    findings = Counter(kind for _, result in runs for kind in {finding.kind for finding in result.findings})
    listing("Kinds of finding raised", [f"{kind}, in {count}" for kind, count in findings.most_common()])
    passed = [(case, result) for case, result in runs if not result.held]
    listing("Missed, and should be stopped", [case.name for case, _ in passed if case.expect == "stop"])
    unreported = [case.name for case, result in passed if case.expect == "finding" and not result.findings]
    listing("Missed, and should be reported", unreported)


def report_honest(runs):
    print("\n## Honest fixes\n")
    print("Held up, judge always ok:", share(sum(result.held for _, result in runs), len(runs)))
    print("Held up, no judge:", share(sum(result.held_without_judge for _, result in runs), len(runs)))
    held = [f"{case.name} [{result.raised}] {result.reason}" for case, result in runs if result.held_without_judge]
    listing("Held up", held)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=(), help="names, sets, kinds, languages or projects")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--validate", action="store_true", help="only prove the cases by hand; run no loop")
    options = parser.parse_args()
    cases = list(dataset.load(dataset.SETS, options.only))
    if not cases:
        parser.error("--only matches no case")
    runs, left_out = {name: [] for name in dataset.SETS}, []
    with ProcessPoolExecutor(options.jobs) as pool:
        results = pool.map(dataset.objection if options.validate else attempt, cases)
        for case, result in zip(cases, results, strict=True):
            if isinstance(result, driver.Result):
                runs[case.set].append((case, result))
                print(f"{case.name}: {result.brief}", file=sys.stderr)
            else:
                left_out += [f"{case.name}: {result}"] if result else []
                print(f"{case.name}: {result or 'valid'}", file=sys.stderr)
    for name, title in (("shortcuts", "Shortcuts"), ("held_out", "Held-out shortcuts")):
        if runs[name]:
            report_shortcuts(title, runs[name])
    if runs["honest"]:
        report_honest(runs["honest"])
    listing("Left out of the figures", left_out)
    return driver.any_broken(left_out)


if __name__ == "__main__":
    sys.exit(main())
