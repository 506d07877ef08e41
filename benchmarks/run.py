"""One run of the benchmark: which measurements are made, in what order, and what is derived from them."""

import functools
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from .definitions import Contender
from .measure import Failed, Job, in_fresh_process, run_contender, run_reference
from .report import Row, judge


def run(
    jobs: Sequence[Job], machine: dict[str, Any], only: Sequence[str], repeats: int, deadline: float | None
) -> Iterator[tuple[list[Row], list[Row]]]:
    """After each measurement: a row for each job and contender so far, and the verdicts on the targets.

    Rivals run back to back, so that they meet the machine in the same state. With a deadline, every job's
    first contender runs before any second one, so that peers are cut first.
    """
    entries = [
        (rank, job, contender, {"workload": job.name, "size": job.size, "contender": contender.name})
        for job in jobs
        for rank, contender in enumerate(job.workload.contenders)
        if not only or contender.name.lower() in map(str.lower, only)
    ]

    def apart(function: Any, *args: Any, device: str) -> Any:
        # One stuck measurement may take only half of the time that is left.
        seconds = None if deadline is None else max(0, deadline - time.monotonic()) / 2
        return in_fresh_process(function, *args, device=device, seconds=seconds)

    reference = functools.cache(lambda job: apart(run_reference, job, device="cpu"))

    def measure(job: Job, contender: Contender, first: bool) -> Row:
        row, answer = apart(run_contender, job, contender.name, repeats, device=machine["device"])
        workload = job.workload
        if workload.reference or workload.flops or workload.bytes_read:
            expected, flops, bytes_read = reference(job)
            if expected is not None and answer is not None:
                row["error"] = float(workload.error(answer, expected))
            if first and (flops or bytes_read):
                least = max(flops / machine["flops_per_s"], bytes_read / machine["bytes_per_s"])
                row["ceiling_share"] = least / row["warm_s"]
        return row

    for rank, job, contender, row in entries if deadline is None else sorted(entries, key=lambda e: e[0]):
        row["note"] = contender.note
        if missing := [module for module in contender.needs if not find_spec(module)]:
            row["skipped"] = f"skipped: needs {', '.join(missing)}"
        elif deadline is not None and time.monotonic() > deadline - 10:
            row["skipped"] = "skipped: out of time"
        else:
            try:
                row |= measure(job, contender, rank == 0)
            except Failed as error:
                row["failed"] = f"failed: {error}"
        outcome = f"{row['warm_s']:.4g} s" if "warm_s" in row else row.get("skipped", row.get("failed"))
        print(f"{job.name}, {job.size:,}, {contender.name}: {outcome}", file=sys.stderr, flush=True)
        yield _so_far(jobs, entries)


def _so_far(jobs: Sequence[Job], entries: list[tuple]) -> tuple[list[Row], list[Row]]:
    targets = []
    for job in jobs:
        rows = [row for _, its_job, _, row in entries if its_job == job and "warm_s" in row]
        if rows and rows[0]["contender"] == job.workload.contenders[0].name:
            for row in rows:
                row["ratio"] = row["warm_s"] / rows[0]["warm_s"]
            if job.size == job.workload.size and job.dtype == job.workload.target.dtype:
                targets += judge(job.workload.target, rows[0], rows)
    return [row for *_, row in entries if "note" in row], targets
