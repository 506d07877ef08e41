"""What the global estimators share: coefficients, standard errors, paths and resamples."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._core.blocks import Rows
from .._core.checks import check_switch
from .._core.labels import check_indexes
from .._core.status import Status, warn
from ..frames.responses import Target, row_values
from ..frames.tables import finite, series_order
from ..inference import likelihood, paths, resampling
from ..inference.baseline import Baseline, baseline
from ..inference.sandwich import read_errors, sandwich
from ..inference.student import check_level
from ..models import binomial
from ..models.model import Model
from ..solvers.fit import fit
from ..solvers.inputs import read_start
from ..solvers.optimum import Fit
from .base import Estimator, Learned, Unavailable
from .boundary import (
    encoding_of,
    feature_names,
    input_columns,
    query_data,
    regression_data,
    run,
    terms_of,
    warn_statuses,
    widened,
)
from .callers import refuse_selectors
from .effects import restricted
from .summary import Summary, summarise

# An offset is part of the model, so wherever one is routed it is wanted.
WANTS_OFFSET = {"offset": True}
CLUSTERED = ("cluster", "CR1")


def key_of(random_state: Any) -> jax.Array:
    return jax.random.key(int(check_random_state(random_state).randint(2**31 - 1)))


def _for_each_column(estimator: "LinearEstimator", coefficients: np.ndarray) -> np.ndarray:
    """`coef_`, unless a feature selector would pair it with the wrong columns."""
    count = coefficients.shape[-1]
    spread = any(len(column.get("levels", ())) > 2 for column in estimator._columns)
    if spread or estimator._formula is not None or count != estimator.n_features_in_:
        refuse_selectors(count, estimator.n_features_in_)
    return coefficients


class LinearEstimator(Estimator):
    """An estimator whose decision function is θᵀx."""

    fit_intercept: bool
    _model: Model
    _level: Any  # the intercept at the encoder's origins, if it has moved any
    _formula: Any
    _columns: list[dict[str, Any]]
    _target: Target
    formula: str | None
    coef_ = Learned(_for_each_column)

    def _data(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Any:
        """X, y and the weights as numbers."""
        return regression_data(self, X, y, sample_weight, **options)

    def _read(self, X: Any, y: Any, sample_weight: Any, offset: Any = None, **options: Any) -> Rows:
        """The rows to fit, in one float type. The options are those of `regression_data`."""
        check_switch("fit_intercept", self.fit_intercept)
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset)
        if not options.get("reset", True):
            self._check_unchanged()
        rows = Rows(*self._data(X, y, sample_weight, **options))
        return widened(rows._replace(offset=row_values("offset", offset, rows.X)))

    def _check_unchanged(self) -> None:
        """`partial_fit` goes on with the columns that the first rows made."""
        text = None if self._formula is None else self._formula["text"]
        if self.formula != text or (text is None and bool(self.fit_intercept) != self._intercept):
            raise ValueError("formula or fit_intercept changed after the first rows; start again with fit")

    def _explained(self, summary: Summary) -> Summary:
        """The summary, with what its coefficients mean."""
        return summary.with_meanings(input_columns(self), self._outcomes, self._intercept)

    @property
    def _outcomes(self) -> list[Any]:
        """The classes, if y holds labels."""
        if hasattr(self, "classes_"):
            return self.classes_.tolist()
        return list(self._target.get("classes", ()))

    @property
    def _constant(self) -> bool:
        """Whether to fit an intercept, which a formula may leave out."""
        terms = terms_of(self)
        return bool(terms.intercept if terms else self.fit_intercept)

    def _keep(self, theta: Any, status: Any) -> None:
        """Store θ, whose last axis is the coefficient."""
        if hasattr(self, "classes_"):  # scikit-learn has one row for two classes, and otherwise one for each.
            theta = theta[None] if theta.ndim == 1 else np.pad(theta, ((1, 0), (0, 0)))
        origins = encoding_of(self).origins
        self._intercept = theta.shape[-1] > len(origins)
        self._level = theta[..., 0] if origins.any() else None
        theta = self._from_zero(theta)
        self.coef_ = theta[..., int(self._intercept) :]
        self.intercept_ = (theta[..., 0] if self._intercept else np.zeros_like(theta[..., 0]))[()]
        self.status_ = Status(int(np.argmax(np.bincount(np.ravel(status), np.ravel(status) != Status.OK))))

    def _from_zero(self, theta: Any, sign: int = 1) -> Any:
        """θ as it is reported: with the intercept where each column is 0, not at the encoder's origins."""
        origins = encoding_of(self).origins
        if not origins.any():
            return theta
        return np.concatenate(
            [theta[..., :1] - sign * theta[..., 1:] @ origins[:, None], theta[..., 1:]], axis=-1
        )

    def _reported(self, theta: Any) -> Any:
        """`_from_zero` for a θ in the pure functions' shape."""
        if self._model.width is None:
            return self._from_zero(theta)
        return self._from_zero(theta.swapaxes(-1, -2)).swapaxes(-1, -2)

    @property
    def _theta(self) -> np.ndarray:
        coefficients = np.ravel(self.coef_)
        return np.append(self.intercept_, coefficients) if self._intercept else coefficients

    @property
    def _names(self) -> list[str]:
        """Each coefficient's name, with θ's columns end to end."""
        names, width = ["intercept"] * self._intercept + feature_names(self), self._model.width
        if width is None:
            return names
        outputs = self.classes_[1:] if hasattr(self, "classes_") else range(1, width + 1)
        return [f"{output}: {name}" for output in outputs for name in names]

    def _named(self, chosen: np.ndarray) -> str:
        names = [repr(name) for name, flag in zip(self._names, chosen.T.ravel(), strict=True) if flag]
        return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")

    def _margins(self, X: Any) -> np.ndarray:
        z = query_data(self, X) @ self.coef_.T + (self.intercept_ if self._level is None else self._level)
        return z[:, 0] if len(getattr(self, "classes_", ())) == 2 else z


class LikelihoodEstimator(LinearEstimator):
    """One that is fitted by maximum likelihood or MAP. Its statistics are worked out when first read."""

    prior: Any
    errors: str
    _fit: Any
    _had_offset = False
    lags: int | None
    _clusters: Any
    _lags: int | None

    def get_metadata_routing(self) -> Any:
        """As scikit-learn's, but `fit` asks for `groups` only if its errors are clustered."""
        routing = super().get_metadata_routing()
        if routing.fit.requests["groups"] is None:
            routing.fit.add_request(param="groups", alias=self.errors in CLUSTERED)
        return routing

    def _options(self) -> dict[str, Any]:
        return {"prior": self.prior, "intercept": self._constant}

    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any, **options: Any
    ) -> Rows:
        """The rows of a fit. HAC errors take them in the order of their dates."""
        given = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
        check_indexes(**given, groups=groups)
        rows = self._read(X, y, sample_weight, offset, ensure_all_finite=False, **options)
        self._had_offset = offset is not None and bool(rows.offset.any())
        if self.errors != "HAC":
            return rows
        finite("X", rows.X)  # The solver would name a row by its place after sorting.
        order = series_order(**given)
        if order is None:
            return rows
        return jax.tree.map(lambda array: array[order], rows)

    def _start(self, rows: Rows) -> np.ndarray | None:
        """The first θ, with its intercept at the encoder's origins."""
        n = rows.X.shape[1] + self._constant
        start = read_start(self._model, getattr(self, "start", None), n, rows.X.dtype)
        return None if start is None else self._from_zero(np.asarray(start).T, -1).T

    def _learn(self, rows: Rows, groups: Any) -> None:
        kind, groups = read_errors(self.errors, groups, self.lags, rows)
        result = run(
            fit, self._model, **rows._asdict(), **self._options(), start=self._start(rows), curvature="thin"
        )
        robust = self.errors != "classical" and self.prior is None
        spread = run(sandwich, self._model, result, rows, kind, groups) if robust else ()
        self._lags = kind.size if self.errors == "HAC" else None
        self._conclude(result, run(baseline, self._model, rows, self._constant), *spread)
        if self._clusters is not None and self.status_ in (Status.OK, Status.RANK_DEFICIENT):
            classical = np.linalg.norm(result.factor, axis=1) * self._inference.sigma
            if (lost := np.linalg.norm(self._root, axis=1) < 1e-6 * classical).any():
                warn(
                    f"the clustered standard errors of {self._named(lost)} are only rounding, since those "
                    "coefficients fit single groups exactly; do not read them"
                )

    def _conclude(self, result: Fit, base: Baseline, root: Any = None, clusters: Any = None) -> None:
        self._keep(result.theta.T, result.status)
        self.n_iter_ = int(result.steps)
        # Plain dictionaries, so that a pickle names none of the solvers' classes.
        self._fit, self._baseline, self._root = result._asdict(), base._asdict(), root
        self._penalised, self._clusters = self.prior is not None, clusters
        self.__dict__.pop("_inference", None)
        if self.status_ != Status.OK:
            warn_statuses(result.status, messages=self._causes())

    def _causes(self) -> dict[Status, str]:
        aliased, separating = self._fit["aliased"], self._fit["separating"] != 0
        separating[: int(self._intercept)] &= not separating[int(self._intercept) :].any()
        cause = (
            "separation of the classes by {} leaves" if self._classifies else "the rows marked by {} leave"
        )
        return self._remedies() | {
            Status.RANK_DEFICIENT: f"earlier columns explain {self._named(aliased)}, so those coefficients "
            "are set to 0; drop the columns"
            + (" or add rows" if self._firth else ", add rows or use a prior"),
            Status.SEPARATED: f"{cause.format(self._named(separating))} no finite "
            f"maximum, so the coefficients are arbitrary; {self._against_separation}",
        }

    def _remedies(self) -> dict[Status, str]:
        """The messages whose usual remedy an estimator does not offer."""
        return {
            Status.MAX_STEPS: "the solver did not converge; drop columns that others nearly explain",
            Status.SEPARATED: f"{self._unbounded}; {self._against_separation}",
        }

    @property
    def _classifies(self) -> bool:
        return hasattr(self, "classes_") or self._model.allows is binomial.allows

    @property
    def _unbounded(self) -> str:
        return "the classes are separated, so " * self._classifies + "no finite maximum exists"

    @property
    def _firth(self) -> bool:
        return bool(self._fitted_with.get("firth"))

    @property
    def _against_separation(self) -> str:
        if self._fitted_with["prior"] is not None:
            return "let the prior bear on every coefficient"
        return "use a prior" + " or firth=True" * ("firth" in self._fitted_with and bool(self._model.firth))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_inference"}

    @functools.cached_property
    def _inference(self) -> Any:
        return self._infer(self._reported)

    def _infer(self, move: Callable[[Any], Any]) -> likelihood.Inference:
        """The statistics of `move(θ)`, which must be linear."""
        check_is_fitted(self)
        if self._fit is None:
            raise Unavailable("standard errors and summaries are for one response; fit one column of y")
        root = np.full_like(self._fit["factor"], np.nan) if self._penalised else self._root

        def each_column(root: np.ndarray) -> np.ndarray:
            return move(self._model.shaped(root.T)).swapaxes(1, -1).reshape(root.T.shape).T

        root = None if root is None else each_column(root)
        result, base = Fit(**self._fit), Baseline(**self._baseline)
        result = result._replace(theta=move(result.theta), factor=each_column(result.factor))
        base = jax.tree.map(result.theta.dtype.type, base)
        return run(likelihood.conclude, self._model, result, base, self._intercept, root, self._clusters)

    @property
    def stderr_(self) -> np.ndarray:
        """Each coefficient's standard error, the intercept's first. NaN where it is undefined.

        With more than two classes, there is a row for each but the first.
        """
        return self._inference.stderr.T

    @property
    def covariance_(self) -> np.ndarray:
        """The covariance of the coefficients, the intercept first."""
        return self._inference.root @ self._inference.root.T

    def summary(self, level: float = 0.95) -> Summary:
        """A table of the coefficients and the fit. It is a string, whose `data` holds the same numbers."""
        check_level(level)
        inference, errors = self._inference, None if self._penalised else self._fitted_with["errors"]
        note = self._causes().get(self.status_, self.status_.message)
        bounds = run(inference.interval, level)
        facts = {"clusters": self._clusters and int(self._clusters), "lags": self._lags}
        facts = {name: value for name, value in facts.items() if value is not None and errors}
        if facts and self._model.dispersed:  # The classical F would assume what these errors do not.
            slopes = np.flatnonzero(~inference.aliased)[self._intercept :]
            f = (
                run(restricted, inference, np.eye(len(inference.theta))[slopes]).statistic
                if len(slopes)
                else np.nan
            )
            inference = inference._replace(f_statistic=f)
        summary = summarise(
            self._model, self._names, self._intercept, inference, bounds, level, errors, note, facts
        )
        return self._explained(summary)

    def path(
        self, X: Any, y: Any, strengths: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> paths.Path:
        """`jl.path` for this estimator's prior, or for ridge if it has none. θ has the intercept first."""
        other, rows = self._afresh(X, y, sample_weight, offset)
        options = {"prior": self.prior, "intercept": other._constant, "start": other._start(rows)}
        result = run(paths.path, other._model, strengths=strengths, **rows._asdict(), **options)
        weak = f"{other._unbounded}; use strengths above 0 on every column"
        warn_statuses(result.status, "fits", other._remedies() | {Status.SEPARATED: weak})
        return result._replace(theta=other._reported(result.theta))

    def bootstrap(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        replicates: int = 2000,
        level: float = 0.95,
        random_state: Any = 0,
        offset: Any = None,
    ) -> resampling.Spread:
        """The summary of `jl.bootstrap` with this estimator's settings, the intercept first.

        With a label for each row in `groups`, whole groups are drawn.
        """
        check_level(level)
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset, groups=groups)
        if groups is None and self.errors in ("cluster", "HAC"):
            raise ValueError(
                f"errors={self.errors!r} says that rows are correlated, so drawing them singly would "
                "understate the spread; pass groups=, which for a series may be runs of successive rows"
            )
        other, rows = self._afresh(X, y, sample_weight, offset)
        options = {
            "replicates": replicates,
            "start": other._start(rows),
            **rows._asdict(),
            **other._options(),
        }
        fits = run(resampling.bootstrap, key_of(random_state), other._model, groups=groups, **options)
        warn_statuses(fits.status, "replicates", other._remedies())
        return run(fits._replace(theta=other._reported(fits.theta)).summary, level)

    def _afresh(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Self, Rows]:
        """The rows as an unfitted copy reads them, and that copy."""
        other = clone(self)
        other._fitted_with = other.get_params(deep=False)
        self._require_offset(offset)
        return other, other._read(X, y, sample_weight, offset)

    def _shifted(self, X: Any, offset: Any) -> np.ndarray:
        """θᵀx plus the offset."""
        z = self._margins(X)
        offset = self._offsets(offset, X, z)
        if offset is not None and z.ndim > 1:
            raise ValueError("the model has several z for each row, so it takes no offset")
        return z if offset is None else z + offset

    def _offsets(self, offset: Any, X: Any, rows: np.ndarray) -> np.ndarray | None:
        """The offset of each row."""
        self._require_offset(offset)
        check_indexes(X=X, offset=offset)
        return row_values("offset", offset, rows)

    def _require_offset(self, offset: Any) -> None:
        if offset is None and self._had_offset:
            raise ValueError(
                "the model was fitted with an offset and this call has none; pass offset=, or offset=0 if "
                "none is meant. In scikit-learn's searches, write offset(...) in a formula, or enable "
                "metadata routing and leave scoring=None"
            )
