"""Locally weighted regression as a pure function."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import platforms
from .._core.blocks import Rows
from .._core.checks import as_array, check_choice, is_concrete
from .._core.labels import check_indexes
from .._core.precision import working_dtype
from .._core.pure import pure
from .._core.sharding import AnyMesh, find_mesh
from .._core.streams import is_stream
from .._core.types import Numbers, TableLike
from ..models.model import Model
from ..solvers.inputs import check_takes_prior
from ..solvers.kinks import refuse_kink
from . import blur, inputs
from .geometry import Points
from .guarded import fit_data, fit_guarded, is_tame
from .kernels import Kernel, find_kernel
from .regression import LocalFit
from .settings import Settings, check_settings
from .streamed import fit_streamed

_COPIES_OF_ROWS = 8  # about how many a fit holds at once


@pure
def lwr(
    X: TableLike,
    y: ArrayLike | None,
    queries: ArrayLike,
    *,
    tau: TableLike = None,
    span: float | None = None,
    degree: int = 1,
    kernel: str | Kernel | Callable[[Array], Array] | None = None,
    weights: ArrayLike | None = None,
    scale: str | None = None,
    robust_passes: int = 0,
    coordinates: tuple[ArrayLike, ArrayLike] | None = None,
    stderr: str | None = None,
    method: str = "auto",
    mesh: AnyMesh | None = None,
    leave_out: bool = False,
    causal: bool = False,
    ridge: ArrayLike = 0.0,
    model: Model | None = None,
    offset: ArrayLike | None = None,
) -> LocalFit:
    """At each query x, minimise Σ wᵢ (yᵢ − θᵀxᵢ)² with wᵢ = exp(−‖xᵢ − x‖² / (2τ²)), and return θᵀx.

    It works under `jit`, `vmap`, `grad` and `jvp`. Queries share their work, whether they are passed together
    or mapped with `vmap`. To have τ chosen for you, use `LocalRegression`.

    Args:
        X: The predictors, (m,) or (m, d), with no column of ones. With a fixed `tau` it may be a
            memory-mapped array, or a source of chunks `(X, y)` or `(X, y, weights)` with `y=None`.
        y: The response, (m,), or several that share the weights, (m, r).
        queries: Where to fit, (q,) or (q, d).
        tau: A fixed bandwidth: one number, one for each predictor, or a row for each query, (q, d) or (q, 1).
        span: In place of `tau`, the share of rows in each neighbourhood, as in R's loess.
        degree: 0, 1 or 2.
        kernel: "gaussian" (the default with `tau`), "tricube" (the default with `span`), "epanechnikov",
            "triangular", "uniform", a `Kernel`, or a JAX function of the distance in bandwidths. That may
            close over traced values.
        weights: Row weights, which multiply the kernel. For standard errors they are precisions.
        scale: Divide each column by its SD ("std"), or by R's trimmed SD ("trimmed"), for distances.
        robust_passes: How many times to refit with outliers weighted down. R's "symmetric" family is 3.
        coordinates: The rows' and the queries' positions, if distance is measured in something other than
            the predictors. The local coefficients then vary over those positions.
        stderr: "constant" for R's standard errors, or "robust" for noise whose size varies.
        method: "auto" chooses. "direct" forbids the grid and the tree. "grid", "tree" and "tiled" start with
            that method, and pass on what it cannot vouch for. "exact" fits each query alone.
            "fused" is "tiled" as one GPU kernel, for float32.
        mesh: Devices over which to split the queries. Rows that arrive split stay so.
        leave_out: Query i does not see row i.
        causal: Query i sees rows 0 … i, or with `leave_out` 0 … i − 1.
        ridge: Adds ridge · θⱼ² to the sum for each term but the intercept, with xᵢ − x in bandwidths.
        model: A `Model`, whose loss takes the place of ½ (y − θᵀx)². The value is still θᵀx, which
            `model.h` turns into a probability or a rate.
        offset: With a `model`, what is added to each row's θᵀx, such as the logarithm of an exposure. The
            value leaves it out.

    Returns:
        A `LocalFit`, with a value, a slope and a status for each query.

    Examples:
        >>> x = np.linspace(0, 1, 50)
        >>> fit = jl.lwr(x, 2 * x + 1, np.array([0.25, 0.5]), tau=0.1)
        >>> print(np.array(fit.value).round(3), np.array(fit.slope).round(3))
        [1.5 2. ] [2. 2.]
    """
    if tau is None and span is None:
        raise ValueError(
            "give tau for a fixed bandwidth or span for a share of the rows; LocalRegression can choose"
        )
    check_choice("stderr", stderr, (None, "constant", "robust"))
    model = inputs.check_local_model(model, offset)
    check_indexes(X=X, offset=offset)
    inputs.check_frames(X, y, weights, queries, coordinates, leave_out is True or causal is True)
    settings_for = functools.partial(
        check_settings,
        tau=tau,
        span=span,
        degree=degree,
        kernel=kernel,
        scale=scale,
        robust_passes=robust_passes,
        method=method,
        leave_out=leave_out,
        causal=causal,
    )

    if is_stream(X, y):
        traced_kernel = kernel is not None and find_kernel(kernel).is_traced
        needs_arrays = {
            "span": span is not None,
            "scale": scale is not None,
            "robust_passes": robust_passes,
            "coordinates": coordinates is not None,
            "stderr": stderr,
            "mesh": mesh is not None,
            "leave_out": leave_out,
            "causal": causal,
            "model": model is not None,
            f"method={method!r}": method in ("grid", "tree", "fused"),
            "JAX transform": traced_kernel or not is_concrete(queries, tau, ridge),
        }
        refused = [name for name, is_given in needs_arrays.items() if is_given]
        if not refused:
            return fit_streamed(Rows(X, y, weights), queries, tau, ridge, settings_for)
        if y is None:
            raise ValueError(
                f"a source of chunks takes a fixed tau, and no {refused[0]}; for that, pass arrays"
            )

    X = as_array("X", X, (1, 2))
    y = as_array("y", y, (1, 2))
    data, points = inputs.check_data(X, y, weights, queries, coordinates)
    rows, predictors = data.points.x.shape
    settings = settings_for(predictors, data.points.at.shape[1])
    settings = dataclasses.replace(settings, weighted=weights is not None)
    if span is not None:
        settings = settings.with_span(span, rows, predictors)
    if model is not None:
        if stderr:
            raise ValueError("stderr is for least squares only; LocalRegression(model=) has bands")
        if isinstance(ridge, jax.core.Tracer) or np.any(np.asarray(ridge)):
            check_takes_prior(model)
        model = inputs.read_local_model(model, y, offset, robust_passes, method)
        settings = dataclasses.replace(settings, model=model)
    if offset is not None:
        data = inputs.with_offset(data, offset)
    if leave_out or causal:
        _check_masks(rows, len(points.x), settings)

    mesh = find_mesh(mesh, X) or find_mesh(None, queries)
    fit = _fit_arrays(data, points, tau, ridge, settings, stderr, mesh, _splits_rows(X, mesh))
    if model is not None:
        refuse_kink(model, fit.status, y)
    has_columns = y.ndim == 2 or (settings.model is not None and settings.model.width is not None)
    return fit.squeeze(response=not has_columns, predictor=X.ndim == 1)


def _fit_arrays(
    given: inputs.Data,
    points: Points,
    tau: TableLike,
    ridge: ArrayLike,
    settings: Settings,
    stderr: str | None,
    mesh: AnyMesh | None,
    split_rows: bool,
) -> LocalFit:
    """Python steers the fit of concrete arrays on a CPU. Any other fit is one compiled program."""
    dtype = working_dtype(*jax.tree.leaves((given, points)))
    rows, predictors = given.points.x.shape
    fitted = max(len(points.x), rows if stderr else 0)
    settings.check_size(fitted // (mesh.size if mesh else 1), predictors, given.y.shape[1], dtype)

    on_host = mesh is None and is_concrete(given, points, tau, ridge, settings.kernel)
    on_host = on_host and not _on_gpu((given, points))
    if on_host:
        given, points = inputs.to_host((given, points))
    data, moved = inputs.convert(given, points, dtype)
    asked, smoothing = inputs.check_asked(moved, points.x, tau, ridge, dtype)
    if asked.queries.radius is not None and (settings.robust_passes or stderr):
        raise ValueError(
            "robust_passes and stderr fit the rows too, so they need one tau for all queries, or a span"
        )
    if settings.leave_out or settings.causal:
        on_host = on_host and all(is_tame(leaf).all() for leaf in jax.tree.leaves(data))
        data = data._replace(number=np.arange(rows, dtype=np.int32))
        asked = asked._replace(queries=asked.queries._replace(number=data.number))

    blurred = blur.judge(given.points.at, points.at, data, asked, smoothing, settings)
    if isinstance(blurred.needs_float64, jax.core.Tracer):  # The status is then INVALID_INPUT.
        assert smoothing.tau is not None
        smoothing = smoothing._replace(tau=jnp.where(jnp.logical_or(*blurred), jnp.nan, smoothing.tau))
    elif blurred.queries_came_rounded:
        raise ValueError(
            f"the queries are {dtype}, which rounds them by over 1% of the bandwidth; subtract one origin "
            "from X and the queries before JAX sees them, or turn on jax_enable_x64"
        )
    elif blurred.needs_float64:
        if not on_host:
            raise ValueError(f"{dtype} would round X by over 0.1% of the bandwidth; turn on jax_enable_x64")
        with jax.enable_x64(True):
            fit = _fit_arrays(given, points, tau, ridge, settings, stderr, None, False)
        narrowed = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), fit._replace(status=None))
        return narrowed._replace(status=fit.status)
    if not on_host:
        smoothing = smoothing._replace(parameters=settings.kernel.parameters)
        settings = dataclasses.replace(settings, kernel=settings.kernel.with_parameters(()))
        return fit_guarded(data, asked, smoothing, settings, stderr, mesh, split_rows)
    if data.weights is None:
        data = data._replace(weights=np.ones(rows, dtype))
    return fit_data(data, inputs.to_host(asked), inputs.to_host(smoothing), settings, stderr)


def _on_gpu(tree: object) -> bool:
    arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return bool(arrays) and platforms.current(*arrays).name == "gpu"


def _check_masks(rows: int, queries: int, settings: Settings) -> None:
    if settings.causal and settings.scale:
        raise ValueError(
            "scale would be measured on rows that causal should hide; give a tau for each column"
        )
    if queries != rows:
        raise ValueError(
            f"leave_out and causal pair query i with row i, but there are {queries} queries and {rows} rows"
        )
    if settings.robust_passes:
        raise ValueError(
            "robust_passes would weigh each row by residuals that leave_out or causal should hide; drop it, "
            "or pass weights of your own"
        )


def _splits_rows(X: Numbers, mesh: AnyMesh | None) -> bool:
    """Whether the rows arrive split, or would crowd one device once they are sorted and tiled."""
    if mesh is None:
        return False
    if find_mesh(None, X) is not None:
        if isinstance(X, jax.core.Tracer):
            sharding = jax.typeof(X).sharding
        else:
            sharding = X.sharding
        if any(sharding.spec[:1]):
            return True
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
    return bool(_COPIES_OF_ROWS * X.size * X.dtype.itemsize > memory)
