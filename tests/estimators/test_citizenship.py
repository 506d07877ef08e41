"""scikit-learn's estimator checks."""

import pytest
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    check_sample_weight_equivalence_on_sparse_data,
    parametrize_with_checks,
)

import jlinear as jl

ESTIMATORS = [
    jl.LinearRegression(),
    jl.LogisticRegression(),
    jl.GeneralizedLinearRegression(),
    jl.Perceptron(),
    jl.BayesianLinearRegression(),
    jl.LocalRegression(),
    jl.LocalLogisticRegression(),
]
WEIGHTS_AS_COPIES = [
    check_sample_weight_equivalence_on_dense_data.__name__,
    check_sample_weight_equivalence_on_sparse_data.__name__,
]
NOT_COPIES = {
    jl.Perceptron: "a weight scales one step, and the rule depends on the order of the rows",
    jl.BayesianLinearRegression: "a weight is a precision, which adds no rows to the evidence",
    jl.LocalLogisticRegression: "leave-one-out removes a weighted row whole, but only one of its copies",
}


def cannot_apply(estimator):
    return (
        dict.fromkeys(WEIGHTS_AS_COPIES, NOT_COPIES[type(estimator)]) if type(estimator) in NOT_COPIES else {}
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jlinear.FitWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=cannot_apply)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jlinear.FitWarning")
def test_with_a_fixed_tau_local_logistic_weights_are_copies():
    check_sample_weight_equivalence_on_dense_data("LocalLogisticRegression", jl.LocalLogisticRegression(2.0))
