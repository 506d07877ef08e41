"""`jlinear bench`: the headline table on this machine, as Markdown that can be pasted."""

import time
from argparse import Namespace
from pathlib import Path

from ..bench import headline
from ..bench.measure import Failed, Job, describe_machine, in_fresh_process
from ..bench.run import run_and_report
from ..selftest.devices import missing_gpu
from .terminal import say

_DTYPE = "float32"
_REPEATS = 10
_SMALLER_ON_A_CPU = 64  # The table's sizes are a GPU's, and would take a CPU hours.


def run(args: Namespace) -> int:
    """This process never opens the device, since JAX would take most of a card's memory from the others."""
    deadline = time.monotonic() + 60 * args.minutes
    known = {workload.name: workload for workload in headline.WORKLOADS}
    for name in args.workloads:
        if name not in known:
            raise ValueError(f"no workload is called {name}; choose from {', '.join(known)}")
    try:
        if args.device != "cpu" and (cause := in_fresh_process(missing_gpu, args.device, device=None)):
            raise Failed(cause)
        machine = in_fresh_process(describe_machine, _DTYPE, device=args.device)
    except Failed as error:
        say(f"error: {error}")
        return 1

    jobs = []
    for name in dict.fromkeys(args.workloads or known):
        size = known[name].size
        if machine["device"] == "cpu":
            size //= _SMALLER_ON_A_CPU
        jobs.append(Job(headline.__name__, name, args.size or size, _DTYPE))
    _, has_passed = run_and_report(jobs, machine, [], _REPEATS, deadline, Path(args.output))
    return int(not has_passed)
