"""errors="auto": what it chooses, that all results follow the choice, and that an estimator defers it."""

import pickle

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jlinear as jl
from benchmarks.coverage import errors as simulations
from tests.problems import problem

RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 3))
NOISE = RNG.normal(size=240)
EVEN = X @ [1.0, 0.2, 0.0] + NOISE
UNEVEN = X @ [1.0, 0.2, 0.0] + X[:, 0] * NOISE
LABELS = 1.0 * (RNG.random(240) < expit(X[:, 0]))
COUNTS = 1.0 * RNG.poisson(np.exp(1 + X[:, 0] / 2))
OVERDISPERSED = 1.0 * RNG.poisson(np.exp(1 + X[:, 0] / 2) * RNG.exponential(size=240))
SURVEY = np.ceil(RNG.uniform(0, 5, 240))


def infer(model, y, design=X, **options):
    return jl.infer(model, design, y, intercept=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (jl.linear, EVEN, "classical"),
        (jl.linear, UNEVEN, "HC3"),
        (jl.poisson, COUNTS, "classical"),
        (jl.poisson, OVERDISPERSED, "HC3"),
        (jl.poisson, np.round(np.exp(2 + X[:, 0] / 2)), "HC3"),
        (jl.probit, LABELS, "classical"),
        (simulations.HUBER, EVEN, "HC3"),
    ],
    ids=["even", "uneven", "counts", "overdispersed", "underdispersed", "probit", "Huber"],
)
def test_the_choice_on_both_faces(model, y, expected):
    fit = infer(model, y)
    assert bool(fit.robust) == (expected == "HC3")
    assert_allclose(fit.covariance, infer(model, y, errors=expected).covariance, rtol=1e-9)
    estimator = jl.GeneralizedLinearRegression(model).fit(X, y)
    summary = estimator.summary()
    assert summary.data["errors"] == expected
    assert f"The standard errors are {expected}, since {summary.data['errors_reason']}." in summary
    assert_allclose([row["lower"] for row in summary.data["coefficients"]], fit.interval()[0], rtol=1e-9)


def test_the_degrees_of_freedom_are_bell_and_mccaffreys_for_noise_that_rises_with_leverage():
    design = sm.add_constant(X[:60])
    fit = infer(jl.linear, 5 * UNEVEN[:60] * abs(X[:60, 0]), X[:60])
    # Each row's SD is taken as its leverage to the power 1/4.
    spread = np.diag(design @ np.linalg.pinv(design)) ** 0.25
    scaled = design * spread[:, None]
    residual_maker = np.eye(60) - scaled @ np.linalg.pinv(scaled)
    for df, influence in zip(fit.coefficient_df, np.linalg.pinv(design), strict=True):
        form = residual_maker * (influence * spread / np.diag(residual_maker) ** 0.5)[None]
        values = np.linalg.eigvalsh(form.T @ form)
        assert_allclose(df, values.sum() ** 2 / np.sum(values**2), rtol=1e-8)


@pytest.mark.slow
def test_every_derived_result_uses_the_errors_in_force():
    model = jl.LinearRegression().fit(X, UNEVEN)
    data = model.summary().data
    row = data["coefficients"][1]
    half = stats.t.ppf(0.975, row["df"]) * row["stderr"]
    ends = [row["estimate"] - half, row["estimate"] + half]
    assert_allclose([row["lower"], row["upper"]], ends)
    assert_allclose(model.delta(lambda theta: theta[1])[-2:], ends)
    assert_allclose(model.marginal_effects(X).loc["x0", ["lower", "upper"]], ends)
    assert_allclose(model.joint_test("x0").p_value, row["p_value"])
    together = model.joint_test("x0", "x1", "x2")
    assert_allclose([data["f_statistic"], data["f_p_value"]], [together.statistic, together.p_value])
    # Many intervals at once take their critical values from a series.
    assert_allclose(model.predict_interval(X), model.delta(lambda theta: theta[0] + X @ theta[1:])[-2:])
    assert_allclose(np.array(model.predict_interval(X))[:, :5], model.predict_interval(X[:5]), rtol=1e-9)


@pytest.mark.parametrize("errors", ["HC1", "HC3"])
def test_f_is_walds_under_any_sandwich(errors):
    expected = sm.OLS(UNEVEN, sm.add_constant(X)).fit(cov_type=errors)
    data = jl.LinearRegression(errors=errors).fit(X, UNEVEN).summary().data
    assert_allclose([data["f_statistic"], data["f_p_value"]], [expected.fvalue, expected.f_pvalue])
    with_ones_last = np.c_[X, X[:, 0] - X[:, 1], np.ones(240)]
    assert_allclose(jl.infer(jl.linear, with_ones_last, UNEVEN, errors=errors).f_statistic, expected.fvalue)


def test_no_unit_origin_or_order_of_the_columns_matters():
    moved = (X * [1e4, 1e-3, 1] + [3e5, 1, -50])[:, ::-1]
    assert_allclose(
        infer(jl.linear, UNEVEN, moved).predict_interval(moved[:4]),
        infer(jl.linear, UNEVEN).predict_interval(X[:4]),
        rtol=1e-7,
    )


def test_a_row_that_fits_itself_spoils_no_error():
    alone = np.c_[X, np.arange(240) == 0]
    fit = infer(jl.linear, UNEVEN, alone)
    assert_allclose(fit.stderr[:4], infer(jl.linear, UNEVEN[1:], X[1:]).stderr)
    assert fit.stderr[4] > 0.9 * fit.sigma


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["auto", "HC1", "HC3", "cluster", "CR1", "HAC"])
@pytest.mark.parametrize(
    ("model", "y"), [(jl.logistic, LABELS), (jl.poisson, COUNTS)], ids=["labels", "counts"]
)
def test_robust_errors_ignore_the_scale_of_survey_weights(model, y, errors):
    options = {"errors": errors}
    if errors in ("cluster", "CR1"):
        options["groups"] = np.arange(240) % 12
    expected = infer(model, y, weights=SURVEY, **options).interval()
    for scale in 2000, 2000.5, 1 / SURVEY.sum():
        assert_allclose(infer(model, y, weights=scale * SURVEY, **options).interval(), expected, rtol=1e-7)


def test_equal_survey_weights_are_as_none():
    model = jl.LogisticRegression(errors="HC1")
    expected = sm.Logit(LABELS, sm.add_constant(X)).fit(disp=0, cov_type="HC0").bse * (240 / 236) ** 0.5
    assert_allclose(model.fit(X, LABELS, np.full(240, 2000.5)).stderr_, expected)


@pytest.mark.slow
def test_a_frequency_table_has_the_errors_of_its_rows():
    table = simulations.frequency_table(np.random.default_rng(0))
    rows = np.repeat(np.arange(len(table["y"])), table["weights"].astype(int))
    expected = sm.Logit(table["y"][rows], sm.add_constant(table["X"][rows])).fit(disp=0)
    assert_allclose(
        jl.LogisticRegression().fit(table["X"], table["y"], table["weights"]).stderr_, expected.bse
    )
    survey = jl.LogisticRegression().fit(table["X"][rows], table["y"][rows], np.full(len(rows), 2000))
    assert_allclose(survey.stderr_, expected.bse, rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["auto", "cluster", "HAC"])
def test_under_jit_vmap_and_grad(errors):
    groups = np.arange(240) % 12 if errors == "cluster" else None

    def stderr(scale, y):
        return infer(jl.linear, y, X * (1 + scale * X**2), errors=errors, groups=groups).stderr[1]

    both = np.stack([EVEN, UNEVEN])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(stderr), (None, 0)))(0.1, both)
    assert_allclose(values, [stderr(0.1, y) for y in both])
    assert_allclose(slopes, [(stderr(0.1 + 1e-6, y) - stderr(0.1 - 1e-6, y)) / 2e-6 for y in both], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["auto", "cluster", "HAC"])
@pytest.mark.parametrize("name", ["linear", "softmax"])
def test_float32_agrees(name, errors):
    design, y, weights = problem(name, rows=240)
    groups = np.arange(240) % 12 if errors == "cluster" else None
    wide, narrow = (
        jl.infer(
            getattr(jl, name),
            design.astype(dtype),
            y.astype(dtype),
            weights=(weights**3).astype(dtype),
            errors=errors,
            groups=groups,
        )
        for dtype in (np.float64, np.float32)
    )
    assert narrow.robust
    assert narrow.stderr.dtype == np.float32
    assert_allclose(narrow.interval(), wide.interval(), atol=1e-4)


def test_small_data_may_change_after_fit_and_a_pickle_holds_the_errors():
    design, y = X.copy(), UNEVEN.copy()
    model = jl.LinearRegression().fit(design, y)
    design *= 2
    y[:] = 0
    assert_allclose(pickle.loads(pickle.dumps(model)).stderr_, infer(jl.linear, UNEVEN).stderr)


@pytest.mark.slow
@pytest.mark.parametrize("changed", [None, np.s_[:, 2], np.s_[1, 0]], ids=["nothing", "a column", "a cell"])
def test_large_data_are_not_copied_so_a_change_is_refused(changed):
    design, y = np.tile(X, (200, 1)), np.tile(UNEVEN, 200)
    model = jl.LinearRegression().fit(design, y)
    if changed is None:
        assert len(pickle.dumps(model)) < design.nbytes / 100
        return assert_allclose(model.stderr_, sm.OLS(y, sm.add_constant(design)).fit(cov_type="HC3").bse)
    design[changed] += 50
    for estimator in model, pickle.loads(pickle.dumps(model)):
        with pytest.raises(ValueError, match="changed in place after fit"):
            estimator.summary()
        assert_allclose(estimator.predict(X[:2]), estimator.intercept_ + X[:2] @ estimator.coef_)


CASES = {
    case.name: case for case in simulations.MODEL_HOLDS + simulations.MODEL_FAILS + simulations.CORRELATED
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "noise ∝ x, log-normal",
        "overdispersed counts, uneven exposures",
        "proportions with a row effect, 40 rows",
        "Huber, noise of SD 5",
        "6 clusters, logistic",
        "50 clusters of 1 to 300 rows",
        "HAC, AR(1) of 0.8",
        "HAC, AR(1) of 0.9",
    ],
)
def test_intervals_cover_where_the_conventional_ones_fail(name):
    found = simulations.simulate(CASES[name], 1000)
    assert found.coverage >= 0.91
    assert found.false_alarms < 0.08


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["least squares, 200 rows", "Poisson, uneven exposures", "proportions, 40 rows", "probit"]
)
def test_a_true_model_keeps_its_classical_errors(name):
    found = simulations.simulate(CASES[name], 1000)
    assert 0.93 <= found.coverage <= 0.97
    assert found.classical >= 0.9
