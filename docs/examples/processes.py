"""Logistic regression over several processes, each of which loads only its own rows.

On one machine:   python processes.py 127.0.0.1:9876 2 0 & python processes.py 127.0.0.1:9876 2 1
Under Slurm:      srun --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 python processes.py
"""

import sys

import jax
import numpy as np

import jlinear as jl


def load_rows(process):
    """Stands for reading this process's own file. The shares need not be of one size."""
    rng = np.random.default_rng(process)
    X = rng.normal(size=(1001 + 500 * process, 3))
    return X, X @ [1.0, -2.0, 0.5] + rng.logistic(size=len(X)) > 0


def connect(address=None, processes=None, process=None):
    """Join the other processes. With no arguments, JAX asks Slurm."""
    jax.config.update("jax_enable_x64", True)
    place = (address, int(processes), int(process), None, "deactivate") if address else ()
    # If a process dies, the others end with an error within these two timeouts.
    jax.distributed.initialize(
        *place, coordinator_bind_address=address, heartbeat_timeout_seconds=10, shutdown_timeout_seconds=10
    )
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))  # `jax.make_mesh` refuses GPUs on several hosts.
    return jl.distribute(mesh, *load_rows(jax.process_index()))


if __name__ == "__main__":
    fit = jl.fit(jl.logistic, **connect(*sys.argv[1:]), intercept=True)
    print(jl.Status(int(fit.status)).name, *fit.theta.tolist())
