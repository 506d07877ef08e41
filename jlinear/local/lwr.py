"""Locally weighted regression as a pure function."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core.blocks import Rows
from .._core.checks import as_array, check_choice, is_concrete
from .._core.precision import working_dtype
from .._core.sharding import AnyMesh, find_mesh
from .._core.streams import Stream, is_stream
from . import inputs
from .regression import LocalFit, Regression, about_origin
from .settings import check_settings, check_tau, column_scales
from .smoother import Sites, Smoother
from .streamed import fit_streamed
from .traced import fit_traced


def lwr(
    X: Any,
    y: ArrayLike | None,
    queries: ArrayLike,
    *,
    tau: Any = None,
    span: float | None = None,
    degree: int = 1,
    kernel: str | Callable[[Array], Array] | None = None,
    weights: ArrayLike | None = None,
    scale: str | None = None,
    robust_passes: int = 0,
    coordinates: tuple[ArrayLike, ArrayLike] | None = None,
    stderr: str | None = None,
    method: str = "auto",
    mesh: AnyMesh | None = None,
) -> LocalFit:
    """At each query x, minimise Σ wᵢ (yᵢ − θᵀxᵢ)² with wᵢ = exp(−‖xᵢ − x‖² / (2τ²)), and return θᵀx.

    It works under `jit`, `vmap`, `grad` and `jvp`. To have τ chosen for you, use `LocalRegression`.

    Args:
        X: The predictors, (m,) or (m, d), with no column of ones. With a fixed `tau` it may be a
            memory-mapped array, or a source of chunks `(X, y)` or `(X, y, weights)` with `y=None`.
        y: The response, (m,), or several that share the weights, (m, r).
        queries: Where to fit, (q,) or (q, d).
        tau: A fixed bandwidth: one number, or one for each predictor.
        span: In place of `tau`, the share of rows in each neighbourhood, as in R's loess.
        degree: 0, 1 or 2.
        kernel: "gaussian" (the default with `tau`), "tricube" (the default with `span`), "epanechnikov",
            "uniform", or a JAX function of the distance in bandwidths.
        weights: Row weights, which multiply the kernel. For standard errors they are precisions.
        scale: Divide each column by its SD ("std"), or by R's trimmed SD ("trimmed"), for distances.
        robust_passes: How many times to refit with outliers weighted down. R's "symmetric" family is 3.
        coordinates: The rows' and the queries' positions, if distance is measured in something other than
            the predictors. The local coefficients then vary over those positions.
        stderr: "constant" for R's standard errors, or "robust" for noise whose size varies.
        method: "direct" forbids the fast methods for one or two predictors.
        mesh: Devices over which to split the queries. Rows that arrive split stay so.

    Returns:
        A `LocalFit`, with a value, a slope and a status for each query.
    """
    if tau is None and span is None:
        raise ValueError(
            "give tau for a fixed bandwidth or span for a share of the rows; LocalRegression can choose"
        )
    check_choice("stderr", stderr, (None, "constant", "robust"))
    options = {
        "degree": degree,
        "kernel": kernel,
        "scale": scale,
        "robust_passes": robust_passes,
        "method": method,
    }

    if is_stream(X, y):
        extras = [span, scale, robust_passes or None, coordinates, stderr, mesh]
        if all(extra is None for extra in extras) and is_concrete(queries, tau):
            return _from_stream(
                Stream(Rows(X, y, weights), X_axes=(1, 2), y_axes=(1, 2)), queries, tau, options
            )
        if y is None:
            raise ValueError(
                "a source of chunks takes a fixed tau, and no span, scale, robust_passes, coordinates, "
                "stderr, mesh or JAX transform; for those, pass arrays"
            )
    X, y = as_array("X", X, (1, 2)), as_array("y", y, (1, 2))
    given, asked = inputs.check_data(X, y, weights, queries, coordinates)
    (rows, predictors), axes = given.points.x.shape, given.points.at.shape[1]
    settings = check_settings(predictors, axes, tau=tau, span=span, **options)
    settings = settings if span is None else settings.with_span(span, rows, predictors)
    dtype = working_dtype(*jax.tree.leaves((given, asked)))
    tau = None if tau is None else check_tau(tau, axes).astype(dtype)

    mesh = find_mesh(mesh, X) or find_mesh(None, queries)
    if mesh is None and is_concrete(given, asked, tau):
        given, asked, tau = inputs.to_host((given, asked, tau))
        data, moved = inputs.convert(given, asked, dtype)
        sites = Sites(*data.points, column_scales(data.points.at, data.weights, settings.scale))
        smoother = Smoother(sites, settings, tau)
        inputs.warn_of_rounding(smoother, given.points.at)
        fit = Regression(smoother, data.y, data.weights).at(*moved, stderr)
    else:
        data, moved = inputs.convert(given, asked, dtype)
        fit = fit_traced(data, moved, tau, settings, stderr, mesh, mesh is not None and _split_rows(X, mesh))
    if inputs.origin_of(given.points.x, dtype) is not None:
        fit = fit._replace(theta=about_origin(fit.coefficients, asked.x.astype(dtype), settings.degree))
    fit = fit.squeeze(response=y.ndim == 1, predictor=X.ndim == 1)
    return jax.device_put(fit) if isinstance(fit.value, np.ndarray) else fit


def _from_stream(stream: Stream, queries: Any, tau: Any, options: dict[str, Any]) -> LocalFit:
    X, y, _, offset = stream.first
    if offset is not None:
        raise ValueError("a local fit has no offset; its chunks are (X, y) or (X, y, weights)")
    settings = check_settings(X.size, X.size, tau=tau, span=None, **options)
    tau, queries = np.asarray(check_tau(tau, X.size), stream.dtype), inputs.check_queries(queries, X.size)
    fit = fit_streamed(stream, np.asarray(queries), tau, settings)
    return jax.device_put(fit.squeeze(response=y.ndim == 1, predictor=X.ndim == 1))


def _split_rows(X: Any, mesh: AnyMesh) -> bool:
    """Whether the rows arrive split, or would crowd one device once they are sorted and tiled."""
    if find_mesh(None, X) is not None:
        sharding = jax.typeof(X).sharding if isinstance(X, jax.core.Tracer) else X.sharding
        if any(sharding.spec[:1]):
            return True
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
    return bool(8 * X.size * X.dtype.itemsize > memory)
