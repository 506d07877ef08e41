"""What the likelihood estimators derive from θ by the delta method."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from .._core.checks import check_choice
from .._core.labels import check_indexes
from .._core.status import warn
from ..frames.responses import row_weights
from ..inference import likelihood
from ..inference.delta import Estimate, JointTest
from ..inference.student import check_level
from ..models.linear import linear
from .aliases import Aliases
from .boundary import (
    encoding_of,
    feature_names,
    query_data,
    run,
    terms_of,
)
from .effects import Move, average_effect, formula_moves, mean_interval, plain_moves, restricted
from .linear_base import LikelihoodEstimator


class DerivingEstimator(LikelihoodEstimator):
    """One that gives any function of θ its uncertainty, under the errors of its fit."""

    def delta(self, function: Callable[[Any], Any], level: float = 0.95) -> Estimate:
        """The estimate of any `jax.numpy` function of θ, with its standard error by the delta method.

        θ is in the order of `summary`, the intercept first. With more than two classes it has a column for
        each but the first.
        """
        check_level(level)
        return run(self._uncertain(self._reported).delta, _traceable(function), level)

    def joint_test(self, *coefficients: Any) -> JointTest:
        """Wald's test that the named coefficients are all 0, or that a function of θ is, as for `delta`.

        A category's name stands for all of its levels, and so does a term of a formula.
        """
        inference = self._uncertain(self._reported)
        if len(coefficients) == 1 and callable(coefficients[0]):
            found = run(inference.joint_test, _traceable(coefficients[0]))
        else:
            chosen = self._chosen(coefficients) & ~inference.aliased.T.ravel()
            if not chosen.any():
                raise ValueError(f"name coefficients to test that are not aliased, from {self._names}")
            found = run(restricted, inference, np.eye(len(chosen))[chosen])
        if np.isnan(found.statistic) and not np.isnan(inference.root).any():
            warn(
                "the test is NaN, because some of its restrictions repeat others or have no variance, or "
                "there are no more clusters than restrictions; test fewer"
            )
        return JointTest(*(part.item() for part in found))

    def marginal_effects(
        self, X: Any, sample_weight: Any = None, *, level: float = 0.95, offset: Any = None
    ) -> pd.DataFrame:
        """How the prediction changes with each column, on average over these rows.

        For a number it is the slope, and for a category the change from its first level.
        """
        check_level(level)
        rows, inference, terms = query_data(self, X), self._uncertain(lambda theta: theta), terms_of(self)
        check_indexes(X=X, sample_weight=sample_weight, offset=offset)
        rows, weights = rows.astype(inference.theta.dtype), row_weights(sample_weight, rows)
        shared = (
            self._offsets(offset, X, rows),
            np.ones(len(rows), rows.dtype) if weights is None else weights.astype(rows.dtype),
            level,
        )
        moves = formula_moves(terms, terms.values(X)) if terms else plain_moves(encoding_of(self), rows)
        model = run(self._model.current)
        found = {}
        for name, move in moves:
            effect = np.array(run(average_effect, model, inference, move, *shared)).reshape(6, -1).T
            if self._undetermined(move)[shared[1] > 0].any():
                effect *= np.nan
            outputs = [""] if len(effect) == 1 else getattr(self, "classes_", range(len(effect)))
            for output, numbers in zip(outputs, effect, strict=True):
                found[f"{output}: " * (len(effect) > 1) + name] = numbers
        return pd.DataFrame.from_dict(found, orient="index", columns=["estimate", *Estimate._fields[1:]])

    def _mean_interval(self, X: Any, level: float, kind: str, offset: Any) -> tuple[np.ndarray, np.ndarray]:
        check_level(level)
        check_choice("kind", kind, ("confidence",))
        rows, inference = query_data(self, X), self._uncertain(lambda theta: theta)
        rows = rows.astype(inference.theta.dtype)
        if (offset := self._offsets(offset, X, rows)) is not None and self._model.width:
            raise ValueError("the model has several z for each row, so it takes no offset")
        lower, upper = run(mean_interval, run(self._model.current), inference, rows, offset, level)
        return self._where_determined(rows, lower), self._where_determined(rows, upper)

    def _undetermined(self, move: Move) -> np.ndarray:
        """For each row, whether the data leave open what this move does to its prediction."""
        if move.end is None:
            change = np.broadcast_to(move.direction, move.start.shape)
        else:
            change = move.end - move.start
        if self._aliases is None:
            return np.zeros(len(change), bool)
        aliases = Aliases(**self._aliases)
        if self._model is linear:  # Its effects are the same from any start.
            return aliases.undetermined_change(change)
        return aliases.undetermined_change(change) | aliases.undetermined(move.start)

    def _uncertain(self, move: Callable[[Any], Any]) -> likelihood.Inference:
        """`_infer`, for a result that is nothing without standard errors."""
        inference = self._infer(move)
        if self._penalised:
            raise ValueError("a fit with a prior has no standard errors; use bootstrap, or jl.posterior")
        if np.isnan(inference.root).any():
            warn("the fit's standard errors are undefined, so the result holds NaN; see summary()")
        return inference

    def _chosen(self, wanted: Sequence[Any]) -> np.ndarray:
        """Which entries of the flat θ have one of these names, or belong to a column or a term that has."""
        own, terms, encoding = feature_names(self), terms_of(self), encoding_of(self)
        owners = terms.owners if terms else [encoding.columns[j].name for j in encoding.sources]
        parts = [("intercept",)] * self._intercept + list(zip(own, owners, strict=True))
        known = [
            (whole, *names) for whole, names in zip(self._names, parts * self._model.outputs, strict=True)
        ]
        chosen = np.zeros(len(known), bool)
        for name in (str(name) for given in wanted for name in np.atleast_1d(np.array(given, object))):
            found = [name in names for names in known]
            found = (
                found if any(found) or not terms else [_bare(name) in map(_bare, names) for names in known]
            )
            if not any(found):
                raise ValueError(f"there is no coefficient {name!r}; they are {self._names}")
            chosen |= found
        return chosen


def _bare(name: str) -> str:
    """A formula's name for a term, without what the user may spell otherwise."""
    return re.sub(r"\bC\(([^,()]*)[^()]*\)", r"\1", re.sub(r"[\s`]|(?<=\[)T\.", "", name))


def _traceable(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def call(theta: Any) -> Any:
        try:
            return function(theta)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
            raise ValueError(
                "the function is differentiated, so write it with jax.numpy, not numpy or math"
            ) from None

    return call
