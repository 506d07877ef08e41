"""scikit-learn's estimator checks."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import jlinear as jl

ESTIMATORS = [
    jl.LinearRegression(),
    jl.LogisticRegression(),
    jl.Perceptron(),
    jl.BayesianLinearRegression(),
    jl.LocalRegression(),
    jl.LocalLogisticRegression(),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jlinear.FitWarning")
@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
