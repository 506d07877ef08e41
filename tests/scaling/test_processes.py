import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.problems import newton

EXAMPLE = Path(__file__).parents[2] / "docs/examples/processes.py"

# The victim dies in the middle of the fit, after its first pass over the rows.
DYING = """
import os, runpy, sys, jlinear as jl
from jlinear.solvers import optimum
example, victim, *place = sys.argv[1:]
rows = runpy.run_path(example)["connect"](*place)
if place[-1] == victim:
    optimum.smooth = lambda *_: os._exit(9)
print("answer", jl.fit(jl.logistic, **rows).theta)
"""


def launch(*command, seconds):
    """The exit status and the output of each of two processes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    options = {"stdout": subprocess.PIPE, "text": True, "env": env | {"JAX_PLATFORMS": "cpu"}}
    running = [subprocess.Popen([sys.executable, *command, address, "2", k], **options) for k in "01"]
    try:
        return [(process.communicate(timeout=seconds)[0], process.returncode) for process in running]
    finally:
        for process in running:
            process.kill()


@pytest.mark.slow
def test_two_processes_give_the_one_device_fit():
    X, y = map(np.concatenate, zip(*map(runpy.run_path(EXAMPLE)["load_rows"], (0, 1)), strict=True))
    for output, code in launch(EXAMPLE, seconds=180):
        status, *theta = output.splitlines()[-1].split()
        assert (code, status) == (0, "OK")
        assert_allclose(np.array(theta, float), newton("logistic", np.c_[np.ones(len(X)), X], y), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("victim", "01")
def test_if_one_process_dies_the_other_ends_with_an_error(victim):
    outcomes = launch("-c", DYING, EXAMPLE, victim, seconds=90)
    assert outcomes[int(victim)][1] == 9
    assert all(code != 0 and "answer" not in output for output, code in outcomes)
