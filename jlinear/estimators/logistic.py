"""Logistic regression as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from scipy.special import expit

from .._core.blocks import Rows
from .._core.labels import check_indexes
from .._core.status import Status
from ..inference.bayes import check_noise, mean_probability
from ..inference.decisions import Decision, decide
from ..models.logistic import logistic
from ..models.priors import Prior
from .boundary import BinaryClassifier, binary_data, query_data, row_values, run
from .linear_base import LikelihoodEstimator

_OFFSET = {"offset": True}


class LogisticRegression(BinaryClassifier, LikelihoodEstimator):
    """Logistic regression for two classes, with the output of R's `glm`. Weights are counts.

    Unlike scikit-learn's, it has no penalty unless it is given a prior.

    Args:
        fit_intercept: Whether to add a constant term, on which no prior bears.
        firth: Apply Firth's correction, which keeps the fit finite when the classes are separated.
        prior: A `Prior` on the coefficients, for ridge, the lasso or the elastic net.
        errors: The standard errors: "classical", or the robust "HC0" to "HC3".
    """

    _model = logistic
    # An offset is part of the model, so wherever one is routed it is wanted.
    __metadata_request__fit = __metadata_request__score = __metadata_request__predict = _OFFSET
    __metadata_request__predict_proba = __metadata_request__decision_function = _OFFSET

    def __init__(
        self,
        fit_intercept: bool = True,
        firth: bool = False,
        *,
        prior: Prior | None = None,
        errors: str = "classical",
    ) -> None:
        self.fit_intercept, self.firth, self.prior, self.errors = fit_intercept, firth, prior, errors

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the log-odds of the second class. An offset is added to each row's."""
        rows = Rows(*self._data(X, y, sample_weight, ensure_all_finite=False))
        check_indexes(X=X, offset=offset)
        if not hasattr(X, "iloc"):
            check_indexes(y=y, offset=offset)
        offset = row_values("offset", offset, rows.X)
        self._had_offset = offset is not None and bool(offset.any())
        self._learn(rows._replace(offset=offset))
        return self

    def predict(self, X: Any, offset: Any = None, **options: Any) -> np.ndarray:
        """The second class where the log-odds are at least 0, as in the lectures."""
        return super().predict(X, offset=offset, **options)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of these rows whose class is predicted."""
        return self._accuracy(X, y, sample_weight, offset=offset)

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log-odds of the second class."""
        z = self._margins(X)
        offset = self._offsets(offset, X, z)
        return z if offset is None else z + offset

    def predict_proba(self, X: Any, offset: Any = None, *, posterior: bool = False) -> np.ndarray:
        """The probability of each class, in the order of `classes_`.

        With `posterior=True` it is averaged over Laplace's approximation to the posterior of θ.
        """
        z = self.decision_function(X, offset)
        if not posterior:
            return np.column_stack([expit(-z), expit(z)])
        check_noise(logistic, self.prior, None)
        if self.status_ != Status.OK:
            raise ValueError(f"the fit is {self.status_.name}, so the posterior is improper; use a prior")
        X = query_data(self, X)
        design = np.hstack([np.ones((len(X), int(self._intercept)), X.dtype), X])
        sd = np.linalg.norm(design @ self._fit["factor"], axis=1)
        return np.column_stack([run(mean_probability, sign * z, sd) for sign in (-1, 1)])

    def decide(self, X: Any, loss: Any = None, *, reject: Any = None, **options: Any) -> Decision:
        """`jl.decide` on `predict_proba(X, **options)`. The loss matrix's rows follow `classes_`."""
        return run(decide, self.predict_proba(X, **options), loss, reject=reject)

    def _data(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Any:
        return binary_data(self, X, y, sample_weight, **options)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"firth": self.firth}
