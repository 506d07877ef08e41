"""A whole `jlinear smooth` process on a small file, beside the imports that it cannot avoid."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ..definitions import Contender, Target, Trial, Workload
from ..local_problem import LocalProblem, uniform


def process(name: str, *arguments: str, note: str = "", **environment: str) -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        folder = tempfile.TemporaryDirectory()
        table = np.column_stack(problem[:2])
        np.savetxt(Path(folder.name, "rows.csv"), table, delimiter=",", header="x,y", comments="")
        root = str(Path(__file__).parents[2])
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder.name, "PYTHONPATH": root} | environment
        options = {"env": env, "check": True, "capture_output": True}
        return Trial(
            lambda: subprocess.run([sys.executable, *arguments], cwd=folder.name, **options), lambda _: None
        )

    return Contender(name, prepare, ["pandas", "sklearn"], note=note)


SMOOTH = "-m", "jlinear", "smooth", "rows.csv", "--x", "x", "--y", "y"
WORKLOADS = [
    Workload(
        "start-up",
        "jlinear smooth as a whole process, with tau chosen",
        400,
        lambda size, dtype: uniform(size, 1, 1, 0.0, dtype),
        [
            process("jlinear", *SMOOTH, note="compiles each time", JAX_ENABLE_COMPILATION_CACHE="false"),
            process("imports", "-c", "import jax, sklearn.base", note="import jax, sklearn.base"),
            process("jlinear, cached", *SMOOTH, note="as it runs by default"),
        ],
        target=Target(["imports"], 1 / 4),
    )
]
