"""Run a function on each device's share of a leading axis, of any length, on an Explicit or Auto mesh.

The axis is split over all of the mesh's axes, so inside the function `mesh.axis_names` names the devices
for `psum` and its kin. Varying-axis checks are off: loops need no annotations, and the gradient of a
`psum` taken inside the function is only this device's share.
"""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike

from .checks import as_array, check_rows
from .labels import check_indexes
from .precision import check_digits, namespace, rounded, working_dtype
from .types import Numbers, PyTree

AnyMesh = Mesh | AbstractMesh


def find_mesh(mesh: object, X: object = None) -> AnyMesh | None:
    """The mesh asked for, or else the one that X already lies on, if any."""
    if mesh is not None:
        if not isinstance(mesh, AnyMesh):
            raise ValueError(f"mesh must be a jax.sharding.Mesh, but it is {mesh!r}")
        return mesh
    if not isinstance(X, jax.Array):
        return None
    if isinstance(X, jax.core.Tracer):
        sharding = jax.typeof(X).sharding
    else:
        sharding = X.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size <= 1 or sharding.mesh.manual_axes:
        return None
    return sharding.mesh


def shard(tree: PyTree, mesh: AnyMesh, pad: str = "constant") -> PyTree:
    """Split each array's leading axis over the mesh, after padding it with zeros or its "edge" row."""

    def place(array: Numbers) -> Array:
        extra = -len(array) % mesh.size
        if extra:
            array = namespace(array).pad(array, [(0, extra)] + [(0, 0)] * (array.ndim - 1), mode=pad)
        return _place(array, mesh, P(mesh.axis_names))

    return jax.tree.map(place, tree)


def reduce_shards(function: Callable, mesh: AnyMesh, rows: PyTree, shared: PyTree = ()) -> PyTree:
    """`function(share of rows, shared)`, which must combine the devices' parts into one result.

    Rows are padded with zeros, so include weights among them.
    """
    return _run(function, mesh, shard(rows, mesh), shared, P())


def map_shards(function: Callable, mesh: AnyMesh, items: PyTree, shared: PyTree = ()) -> PyTree:
    """`function(share of items, shared)`, whose outputs have one entry for each item, joined in order."""
    count = len(jax.tree.leaves(items)[0])
    joined = _run(function, mesh, shard(items, mesh, "edge"), shared, P(mesh.axis_names))
    if count % mesh.size == 0:
        return joined
    return jax.tree.map(lambda a: _place(a, mesh, P())[:count], joined)


def distribute(
    mesh: Mesh, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None, offset: ArrayLike | None = None
) -> dict[str, Array]:
    """Join each process's own rows into arrays that span the mesh. Every process must call it.

    Processes may hold different numbers of rows, or none. Shorter shares are padded with rows of weight
    zero, and no row leaves its process.

    Args:
        mesh: The devices of all the processes.
        X: This process's rows, (m, n).
        y, weights, offset: An entry for each of those rows, (m,).

    Returns:
        X, y, weights and any offset by name, for `jl.fit(model, **arrays)`.

    Examples:
        >>> mesh = jax.sharding.Mesh(jax.devices()[:1], ("rows",))
        >>> arrays = jl.distribute(mesh, np.ones((8, 2)), np.zeros(8))
        >>> arrays["X"].shape
        (8, 2)
    """
    check_indexes(X=X, y=y, weights=weights, offset=offset)
    X = as_array("X", X, (2,))
    y = as_array("y", y, (1,))
    given = {"weights": weights, "offset": offset}
    vectors = {"y": y} | {name: as_array(name, a, (1,)) for name, a in given.items() if a is not None}
    if len(X) or len(y):
        check_rows(X, **vectors)
    dtype = working_dtype(X, *vectors.values())
    devices = len(mesh.local_devices)
    layout = np.array([-(-len(X) // devices), X.shape[1], dtype.itemsize, offset is not None])
    layouts = multihost_utils.process_allgather(layout)
    if np.any(layouts[:, 1:] != layout[1:]):
        raise ValueError(
            "X must have the same columns and float type in every process, and all or none must give an "
            f"offset; (columns, bytes a number, has offset) by process: {layouts[:, 1:].tolist()}"
        )
    check_digits("X", X, dtype)
    check_digits("y", y, dtype)
    extra = layouts[:, 0].max() * devices - len(X)

    def join(array: Numbers) -> Array:
        local = np.pad(rounded(array, dtype), [(0, extra)] + [(0, 0)] * (array.ndim - 1))
        return jax.make_array_from_process_local_data(NamedSharding(mesh, P(mesh.axis_names)), local)

    arrays = {"X": X, "weights": np.ones(len(X), dtype)} | vectors
    return {name: join(array) for name, array in arrays.items()}


def _place(array: Numbers, mesh: AnyMesh, spec: P) -> Array:
    sharding = NamedSharding(mesh, spec)
    if not isinstance(array, jax.core.Tracer) and isinstance(mesh, Mesh):
        return jax.device_put(array, sharding)
    # On Auto axes the compiler moves the data. On Explicit axes the type has to say so.
    explicit = [name for name in mesh.axis_names if name in mesh.explicit_axes and spec]
    if AxisType.Explicit in mesh.axis_types:
        spec = P()
        if explicit:
            spec = P(tuple(explicit))
        return jax.sharding.reshard(array, NamedSharding(mesh, spec))
    return array


def _run(function: Callable, mesh: AnyMesh, split: PyTree, shared: PyTree, out_specs: P) -> PyTree:
    specs = P(mesh.axis_names), P()
    shared = jax.tree.map(lambda a: _place(a, mesh, P()), shared)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=out_specs, check_vma=False)(
        split, shared
    )
