"""Print the tables of docs/gradient-checks.md, and list each case that jlinear gets wrong."""

import argparse
import collections

import jax

from . import costs, layers


def score_costs(seed: int) -> None:
    cases = list(costs.cases(seed))
    print(f"{len(cases) // 2} faults and as many right gradients\n")
    print("| checker | faults passed | right gradients failed | inconclusive |\n|---|---|---|---|")
    for name, checker in costs.CHECKERS.items():
        tally = collections.Counter((case.faulty, checker(case)) for case in cases)
        unsure = tally[True, "inconclusive"] + tally[False, "inconclusive"]
        print(f"| {name} | {tally[True, 'pass']} | {tally[False, 'fail']} | {unsure} |")


def score_layers(seed: int, dtypes: list[str]) -> None:
    print("| type | checker | faults passed | right rules failed | inconclusive | rule and argument named |")
    print("|---|---|---|---|---|---|")
    for dtype in dtypes:
        ours: collections.Counter = collections.Counter()
        theirs: collections.Counter = collections.Counter()
        named = 0
        for case in layers.cases(dtype, seed):
            report = layers.with_jlinear(case)
            ours[case.faulty, report.verdict] += 1
            theirs[case.faulty, layers.with_jax(case)] += 1
            named += case.is_named_in(report)
            if report.verdict != "pass" and not case.is_named_in(report):
                print(f"\n{case.name}\n{report}\n")
        faults = sum(count for (faulty, _), count in ours.items() if faulty)
        for checker, tally, last in [
            ("jlinear", ours, f"{named} of {faults}"),
            ("`check_grads`", theirs, ""),
        ]:
            unsure = sum(count for (_, verdict), count in tally.items() if verdict not in ("pass", "fail"))
            cells = [dtype, checker, tally[True, "pass"], tally[False, "fail"], unsure, last]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["costs", "layers"])
    parser.add_argument("--dtypes", nargs="+", default=layers.DTYPES, help="for the layers")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if args.only != "layers":
        score_costs(args.seed)
        print()
    if args.only != "costs":
        score_layers(args.seed, args.dtypes)


if __name__ == "__main__":
    main()
