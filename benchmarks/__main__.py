"""Time jlinear beside its peers, and check every answer against an independent reference."""

import argparse
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from jlinear.bench import report
from jlinear.bench.definitions import Workload
from jlinear.bench.measure import Failed, Job, describe_machine, in_fresh_process
from jlinear.bench.run import run_and_report

from .workloads import discover

EXAMPLES = """examples:
  python -m benchmarks --list
  python -m benchmarks dense dense-8
  python -m benchmarks everyday mapped     every workload of those modules
  python -m benchmarks dense --sizes 1000 10000 100000 --only jlinear PyKeOps
  python -m benchmarks --minutes 10        as much as the current device can do in that time

`jlinear bench` runs the GPU's headline table.
The exit status is 1 if a first contender fails or misses its bound on the error."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def meant(given: str, known: dict[str, tuple[str, Workload]]) -> list[str]:
    """The workload of that name, or else all those of the module of that name."""
    family = [name for name, (module, _) in known.items() if module.rpartition(".")[2] == given]
    if given in known or not family:
        return [given]
    return family


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all that suit the device")
    add("--list", action="store_true", help="describe the workloads and their contenders")
    add("--sizes", nargs="+", type=positive, metavar="N", help="default: each workload's own")
    add("--dtype", choices=["float64", "float32"], default="float64", help="default: float64")
    add("--device", choices=["cpu", "gpu"], help="default: JAX's")
    add("--only", nargs="+", default=[], metavar="CONTENDER", help="run only these contenders")
    add("--repeats", type=positive, default=10, help="most warm calls; the best counts (default: 10)")
    add("--minutes", type=float, help="end within this time, leaving out the last peers if need be")
    add("--output", type=Path, default=Path("results"), metavar="FOLDER", help="default: results")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    start = time.monotonic()
    parser = make_parser()
    args = parser.parse_args(argv)
    known = discover()
    args.workloads = [name for given in args.workloads for name in meant(given, known)]
    if unknown := [name for name in args.workloads if name not in known]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(known)}")
    chosen = [known[name] for name in dict.fromkeys(args.workloads or known)]
    contenders = {c.name.lower(): c.name for _, workload in chosen for c in workload.contenders}
    if unknown := [name for name in args.only if name.lower() not in contenders]:
        parser.error(f"no contender is called {unknown[0]}; choose from {', '.join(contenders.values())}")
    if args.list:
        for _, workload in chosen:
            print(f"{workload.name} (size {workload.size:,}): {workload.description}")
            print("    " + ", ".join(contender.name for contender in workload.contenders))
        return 0

    try:
        machine = in_fresh_process(describe_machine, args.dtype, device=args.device)
    except Failed as error:
        parser.error(f"the device cannot be used: {error}")
    jobs = [
        Job(module, workload.name, size, args.dtype)
        for module, workload in chosen
        if args.workloads or machine["device"] in workload.devices
        for size in dict.fromkeys(args.sizes or [workload.size])
    ]
    deadline = None if args.minutes is None else start + 60 * args.minutes
    rows, has_passed = run_and_report(jobs, machine, args.only, args.repeats, deadline, args.output)
    if args.sizes and len(args.sizes) > 1 and find_spec("matplotlib"):
        report.plot(rows, args.output / "scaling.png")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
