"""Locally weighted regression as a pure function."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import platforms
from .._core.blocks import Rows
from .._core.checks import as_array, check_choice, is_concrete
from .._core.labels import check_labels, column_labels
from .._core.precision import working_dtype
from .._core.pure import pure
from .._core.sharding import AnyMesh, find_mesh
from .._core.streams import Stream, is_stream
from ..models.linear import linear
from ..models.model import Model
from ..solvers.inputs import check_model, read_model
from . import inputs
from .geometry import Points, Queries
from .guarded import fit_data, fit_guarded
from .kernels import Kernel
from .regression import LocalFit
from .settings import Settings, check_ridge, check_settings, check_tau
from .streamed import fit_streamed


@pure
def lwr(
    X: Any,
    y: ArrayLike | None,
    queries: ArrayLike,
    *,
    tau: Any = None,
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
) -> LocalFit:
    """At each query x, minimise Σ wᵢ (yᵢ − θᵀxᵢ)² with wᵢ = exp(−‖xᵢ − x‖² / (2τ²)), and return θᵀx.

    The same methods run under `jit`, `vmap`, `grad` and `jvp`. Pass the queries together, since they share
    the work. To have τ chosen for you, use `LocalRegression`.

    Args:
        X: The predictors, (m,) or (m, d), with no column of ones. With a fixed `tau` it may be a
            memory-mapped array, or a source of chunks `(X, y)` or `(X, y, weights)` with `y=None`.
        y: The response, (m,), or several that share the weights, (m, r).
        queries: Where to fit, (q,) or (q, d).
        tau: A fixed bandwidth: one number, one for each predictor, or a row for each query, (q, d) or (q, 1).
        span: In place of `tau`, the share of rows in each neighbourhood, as in R's loess.
        degree: 0, 1 or 2.
        kernel: "gaussian" (the default with `tau`), "tricube" (the default with `span`), "epanechnikov",
            "triangular", "uniform", a `Kernel`, or a JAX function of the distance in bandwidths.
        weights: Row weights, which multiply the kernel. For standard errors they are precisions.
        scale: Divide each column by its SD ("std"), or by R's trimmed SD ("trimmed"), for distances.
        robust_passes: How many times to refit with outliers weighted down. R's "symmetric" family is 3.
        coordinates: The rows' and the queries' positions, if distance is measured in something other than
            the predictors. The local coefficients then vary over those positions.
        stderr: "constant" for R's standard errors, or "robust" for noise whose size varies.
        method: "auto" chooses. "direct" forbids the grid and the tree. "grid", "tree" and "tiled" start with
            that method, and pass on what it cannot vouch for. "exact" is the lecture's formula alone.
            "fused" is "tiled" as one GPU kernel, for float32.
        mesh: Devices over which to split the queries. Rows that arrive split stay so.
        leave_out: Query i does not see row i.
        causal: Query i sees rows 0 … i, or with `leave_out` 0 … i − 1.
        ridge: Adds ridge · θⱼ² to the sum for each term but the intercept, with xᵢ − x in bandwidths.
        model: A smooth `Model`, whose loss takes the place of ½ (y − θᵀx)². The value is still θᵀx, which
            `model.h` turns into a probability or a rate. Its time grows with rows × queries.

    Returns:
        A `LocalFit`, with a value, a slope and a status for each query.
    """
    if tau is None and span is None:
        raise ValueError(
            "give tau for a fixed bandwidth or span for a share of the rows; LocalRegression can choose"
        )
    check_choice("stderr", stderr, (None, "constant", "robust"))
    if model is not None:
        check_model(model, "a local fit")
    model = None if model == linear else model
    options = {
        "degree": degree,
        "kernel": kernel,
        "scale": scale,
        "robust_passes": robust_passes,
        "method": method,
        "leave_out": leave_out,
        "causal": causal,
    }

    inputs.check_frames(X, y, weights, queries, coordinates, leave_out is True or causal is True)
    if is_stream(X, y):
        extras: dict[str, object] = {
            "span": span,
            "scale": scale,
            "robust_passes": robust_passes or None,
            "coordinates": coordinates,
        }
        extras |= {"stderr": stderr, "mesh": mesh, "leave_out": leave_out or None, "causal": causal or None}
        extras["model"] = model
        extras[f"method={method!r}"] = method in ("grid", "tree", "fused") or None
        extras["JAX transform"] = None if is_concrete(queries, tau, ridge) else True
        refused = [name for name, extra in extras.items() if extra is not None]
        if not refused:
            if y is None and column_labels(queries) and not isinstance(X, Iterator):
                head = next((chunk[0] for chunk in X if isinstance(chunk, tuple | list) and chunk), None)
                check_labels("queries", column_labels(queries), column_labels(head), "X")
            stream = Stream(Rows(X, y, weights), X_axes=(1, 2), y_axes=(1, 2))
            return _from_stream(stream, queries, tau, ridge, options)
        if y is None:
            raise ValueError(
                f"a source of chunks takes a fixed tau, and no {refused[0]}; for that, pass arrays"
            )
    X, y = as_array("X", X, (1, 2)), as_array("y", y, (1, 2))
    given, points = inputs.check_data(X, y, weights, queries, coordinates)
    (rows, predictors), axes = given.points.x.shape, given.points.at.shape[1]
    settings = check_settings(predictors, axes, tau=tau, span=span, **options)
    settings = settings if span is None else settings.with_span(span, rows, predictors)
    settings = dataclasses.replace(settings, weighted=weights is not None)
    settings = settings if model is None else _with_model(settings, model, y, stderr)

    dtype, mesh = (
        working_dtype(*jax.tree.leaves((given, points))),
        find_mesh(mesh, X) or find_mesh(None, queries),
    )
    fitted = max(len(points.x), rows if stderr else 0) // (1 if mesh is None else mesh.size)
    settings.check_size(fitted, predictors, given.y.shape[1], dtype)
    arrays = [leaf for leaf in jax.tree.leaves((given, points)) if isinstance(leaf, jax.Array)]
    on_card = bool(arrays) and platforms.current(*arrays).name == "gpu"
    on_host = mesh is None and is_concrete(given, points, tau, ridge) and not on_card
    given, points = inputs.to_host((given, points)) if on_host else (given, points)
    data, moved = inputs.convert(given, points, dtype)
    asked, smoothing = _asked(moved, points.x, tau, ridge, dtype)
    if asked.queries.radius is not None and (robust_passes or stderr):
        raise ValueError(
            "robust_passes and stderr fit the rows too, so they need one tau for all queries, or a span"
        )
    if leave_out or causal:
        _check_masks(rows, len(points.x), settings)
        data = data._replace(number=np.arange(rows, dtype=np.int32))
        asked = asked._replace(queries=asked.queries._replace(number=data.number))

    if on_host:
        asked, smoothing = inputs.to_host((asked, smoothing))
        inputs.warn_of_rounding(data, given.points.at, asked, smoothing.tau, settings)
        fit = fit_data(data, asked, smoothing, settings, stderr)
    else:
        fit = fit_guarded(
            data, asked, smoothing, settings, stderr, mesh, mesh is not None and _split_rows(X, mesh)
        )
    return fit.squeeze(
        response=y.ndim == 1 and not getattr(settings.model, "width", 0), predictor=X.ndim == 1
    )


def _asked(
    points: Points, x: Any, tau: Any, ridge: Any, dtype: np.dtype
) -> tuple[inputs.Asked, inputs.Smoothing]:
    """The queries and the smoothing. A τ for each query becomes its radius."""
    tau, radius = None if tau is None else check_tau(tau, points.at.shape[1], len(x)), None
    if tau is not None and tau.ndim == 2:
        tau, radius = np.ones(()), tau
    x, tau, radius, ridge = jax.tree.map(
        lambda a: a.astype(dtype, copy=False), (x, tau, radius, check_ridge(ridge))
    )
    return inputs.Asked(Queries(*points, radius), x), inputs.Smoothing(tau, ridge)


def _with_model(settings: Settings, model: Model, y: Any, stderr: str | None) -> Settings:
    if y.ndim != 1:
        raise ValueError(f"{model!r} takes one response, but y has shape {y.shape}; fit each column alone")
    if stderr or settings.robust_passes or settings.method not in ("auto", "direct", "exact"):
        raise ValueError(
            "stderr, robust_passes and the tiled, fused, grid and tree methods are for least squares only"
        )
    model = read_model(model, [Rows(None, y)])
    model.check_targets(y)
    return dataclasses.replace(settings, model=model)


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


def _from_stream(stream: Stream, queries: Any, tau: Any, ridge: Any, options: dict[str, Any]) -> LocalFit:
    X, y, _, offset = stream.first
    if offset is not None:
        raise ValueError("a local fit has no offset; its chunks are (X, y) or (X, y, weights)")
    settings = check_settings(X.size, X.size, tau=tau, span=None, **options)
    queries = np.asarray(inputs.check_queries(queries, X.size))
    settings.check_size(len(queries), X.size, y.size, stream.dtype)
    asked, smoothing = inputs.to_host(_asked(Points(queries, None), queries, tau, ridge, stream.dtype))
    fit = fit_streamed(stream, asked, smoothing, settings)
    return fit.squeeze(response=y.ndim == 1, predictor=X.ndim == 1)


def _split_rows(X: Any, mesh: AnyMesh) -> bool:
    """Whether the rows arrive split, or would crowd one device once they are sorted and tiled."""
    if find_mesh(None, X) is not None:
        sharding = jax.typeof(X).sharding if isinstance(X, jax.core.Tracer) else X.sharding
        if any(sharding.spec[:1]):
            return True
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
    return bool(8 * X.size * X.dtype.itemsize > memory)
