"""The CPU seconds, over all threads, that tracing and compiling take. Nothing is run."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.local_problem import LocalProblem, on_device, uniform

from .traced import SHAPES, gradient, maker, total


@contextlib.contextmanager
def no_folding_alarm() -> Iterator[None]:
    """Fail if XLA complains of slow constant folding, which it does only on the process's standard error."""
    with tempfile.TemporaryFile() as log:
        original = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
        log.seek(0)
        if b"constant folding" in log.read().lower():
            raise RuntimeError("XLA raised its alarm for slow constant folding")


def compiler(name: str, *functions: Callable) -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        arguments = on_device(problem, np.ones(len(problem.queries), problem.X.dtype))

        def call() -> None:
            jax.clear_caches()
            with no_folding_alarm():
                for function in functions:
                    jax.jit(function).lower(*arguments).compile()

        return Trial(call, lambda _: None, clock=time.process_time)

    return Contender(name, prepare, compiles=False, note="CPU time")


WORKLOADS = [
    Workload(
        "compile",
        "compiling jit-2 and then its gradient in X and tau",
        SHAPES[2][0],
        maker(uniform, 2),
        [
            compiler("jlinear", total, gradient),
            compiler("jlinear, forward", total),
            compiler("jlinear, gradient", gradient),
        ],
        target=Target(seconds=15),
    )
]
