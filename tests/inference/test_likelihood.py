import json

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri

import jlinear as jl
from tests.problems import THETA, problem

FILES = [
    "lm_mtcars",
    "lm_trees_weights",
    "glm_infert_offset",
    "glm_menarche_proportions",
    "glm_mtcars",
    "glm_pima",
]


@pytest.mark.parametrize("name", FILES)
def test_against_r(name, reference, table):
    case = json.loads((reference / f"r/{name}.json").read_text())
    data, r, linear = table(f"r/{case['data']}"), case["outputs"], case["kind"] == "lm"
    given = {key: data[case["settings"][key]] for key in ("weights", "offset") if case["settings"].get(key)}

    def infer(errors="classical"):
        model = jl.linear if linear else jl.logistic
        return jl.infer(model, data[case["x"]], data[case["y"]], intercept=True, errors=errors, **given)

    fit = infer()
    ours = {"coef": fit.theta, "loglik": fit.log_likelihood, "aic": fit.aic, "bic": fit.bic}
    ours |= {key: infer(key[3:]).stderr for key in r if key.startswith("se_HC")}
    low, high = fit.predict_interval(case["query"])
    if linear:
        ours |= {"se": fit.stderr, "p_value": fit.p_value, "confint": np.transpose(fit.interval())}
        ours |= {"sigma": fit.sigma, "r2": fit.r_squared, "adj_r2": fit.adjusted_r_squared}
        ours |= {"fstat": fit.f_statistic, "df.residual": fit.df, "hat": fit.leverage}
        ours["confidence_interval"] = np.transpose([low, high])
        ours["prediction_interval"] = np.transpose(fit.predict_interval(case["query"], kind="prediction"))
    else:
        link = (low + high) / 2 + np.asarray(given.get("offset", 0.0 * data[case["y"]]))[
            r["query_rows_0based"]
        ]
        ours |= {"se_at_final_coef": fit.stderr, "deviance": fit.deviance, "null.deviance": fit.null_deviance}
        ours |= {"link": link, "prob": expit(link)}
    for key, value in ours.items():
        # R's robust errors for glm use the weights of the iteration before its last.
        assert_allclose(value, r[key], rtol=1e-6 if "HC" in key and not linear else 1e-8, err_msg=key)
    if not linear:  # So do these.
        assert_allclose(fit.covariance, r["vcov"], rtol=1e-6)
        assert_allclose(fit.p_value, r["p_value"], rtol=1e-6, atol=1e-12)
        assert_allclose((high - low) / 2 / ndtri(0.975), r["link_se"], rtol=1e-6)


@pytest.mark.parametrize("errors", ["classical", "HC0", "HC1", "HC2", "HC3"])
def test_linear_against_statsmodels(errors):
    X, y, w = problem("linear")
    peer = sm.WLS(y, X, w).fit(cov_type="nonrobust" if errors == "classical" else errors, use_t=True)
    fit = jl.infer(jl.linear, X, y, weights=w, errors=errors)
    assert_allclose(fit.covariance, peer.cov_params(), rtol=1e-10)
    assert_allclose(fit.p_value, peer.pvalues, rtol=1e-9)
    assert_allclose(np.transpose(fit.interval(0.9)), peer.conf_int(0.1))
    assert_allclose([fit.r_squared, fit.log_likelihood], [peer.rsquared, peer.llf])
    assert_allclose(fit.aic, peer.aic + 2)
    assert_allclose(jl.LinearRegression(errors=errors).fit(X[:, 1:], y, w).stderr_, peer.bse)


def test_logistic_hc3_allows_for_leverage_as_r_does_and_statsmodels_does_not():
    X, y, _ = problem("logistic")
    peer = sm.GLM(y, X, sm.families.Binomial()).fit(tol=1e-13)
    scores = peer.model.score_obs(peer.params) / (1 - peer.get_hat_matrix_diag())[:, None]
    expected = peer.cov_params() @ scores.T @ scores @ peer.cov_params()
    assert_allclose(jl.infer(jl.logistic, X, y, errors="HC3").covariance, expected, rtol=1e-6)
    theirs = peer.model.fit(tol=1e-13, cov_type="HC3").cov_params()
    assert_allclose(jl.infer(jl.logistic, X, y, errors="HC0").covariance, theirs, rtol=1e-6)


def test_logistic_weights_are_counts():
    X, y, _ = problem("logistic")
    counts = np.arange(60) % 3
    peer = sm.Logit(y.repeat(counts), X.repeat(counts, 0)).fit(disp=0, tol=1e-13)
    fit = jl.infer(jl.logistic, X, y, weights=counts, errors="classical")
    assert_allclose(fit.covariance, peer.cov_params(), rtol=1e-8)
    assert_allclose([fit.log_likelihood, fit.null_deviance, fit.aic], [peer.llf, -2 * peer.llnull, peer.aic])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "errors"), [("linear", "classical"), ("linear", "HC3"), ("logistic", "classical")]
)
def test_intervals_cover(name, errors):
    rng, X = np.random.default_rng(1), problem(name, rows=300)[0]
    noise = rng.normal(size=(3000, 300)) * (np.abs(X[:, 1]) if errors == "HC3" else 1)
    Y = X @ THETA + noise if name == "linear" else 1.0 * (rng.random(noise.shape) < expit(X @ THETA))
    low, high = np.array(jax.vmap(lambda y: jl.infer(getattr(jl, name), X, y, errors=errors).interval())(Y))
    assert_allclose(np.mean((low < THETA) & (high > THETA), axis=0), 0.95, atol=0.02)


def test_a_bad_level_or_kind_of_errors_is_named():
    X, y, w = problem("linear")
    with pytest.raises(ValueError, match="level must lie strictly between"):
        jl.infer(jl.linear, X, y, weights=w).interval(95)
    with pytest.raises(ValueError, match="errors must be one of"):
        jl.infer(jl.linear, X, y, errors="HC4")
    with pytest.raises(ValueError, match="infer needs a likelihood"):
        jl.infer(jl.perceptron, X, y)
