"""R's loess and lowess, from the outside answers."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jlinear as jl
from tests.local import textbook


def recorded(reference, kind):
    files = sorted((reference / "r").glob(f"{kind}_*.json"))
    assert files
    for file in files:
        case = json.loads(file.read_text())
        yield file.name, case, pd.read_csv(reference / "r" / case["data"])


@pytest.mark.slow
def test_loess(reference):
    for name, case, table in recorded(reference, "loess"):
        settings, expected = case["settings"], case["outputs"]
        X, queries = table[case["x"]].to_numpy(), np.array(case["query"])
        model = jl.LocalRegression(
            span=settings["span"],
            degree=settings["degree"],
            robust_passes=settings["iterations"] - 1,
            scale="trimmed" if settings["normalize"] else None,
        ).fit(X, table[case["y"]], table.get(settings["weights"]))
        at_queries = model.local_fit(queries, "constant")
        found = {
            "fit": at_queries.value,
            "se.fit": at_queries.stderr,
            "fitted": model.local_fit(X).value,
            "residual.scale": model.residual_scale_,
            "df": model.residual_df_,
            "trace.hat": model.effective_df_,
        }
        for key, value in found.items():
            assert_allclose(value, expected[key], rtol=1e-9, atol=1e-9, err_msg=f"{name}: {key}")
        half = np.array(expected["se.fit"]) * stats.t.ppf(0.95, expected["df"])
        assert_allclose(
            model.predict_interval(queries, 0.9, correct_bias=False, variance="constant")[1],
            expected["fit"] + half,
            rtol=1e-8,
        )


def test_the_default_scale_is_that_of_rs_normalize():
    X, y, queries = textbook.sample(80, 2)
    units = np.array([1, 1e5])
    spread = np.sort(X, axis=0)[8:-8].std(axis=0, ddof=1)
    model = jl.LocalRegression(span=0.5).fit(X * units, y)
    assert_allclose(
        model.predict(queries * units), textbook.values(X / spread, y, queries / spread, span=0.5)
    )


def test_lowess(reference):
    for name, case, table in recorded(reference, "lowess"):
        x, y = table[case["x"][0]].to_numpy(), table[case["y"]].to_numpy()
        options = {"frac": case["settings"]["f"], "iterations": case["settings"]["iter"]}
        expected = case["outputs"]["fit"]
        assert_allclose(jl.lowess(x, y, **options)[np.argsort(x)], expected, atol=1e-9, err_msg=name)
        assert_allclose(jl.lowess(x, y, np.sort(x), **options), expected, atol=1e-9, err_msg=name)


def test_motorcycle_bandwidth_and_bands(reference):
    table = pd.read_csv(reference / "r" / "mcycle.csv")
    model = jl.LocalRegression().fit(table[["times"]], table["accel"])
    assert round(model.tau_, 3) == 1.476

    quiet = pd.DataFrame({"times": [4.0, 6.0, 8.0, 10.0]})
    constant, robust = (model.local_fit(quiet, variance) for variance in ("constant", "robust"))
    assert np.all(robust.stderr < constant.stderr / 8)
    assert np.all((robust.noise > 0.5) & (robust.noise < 3))
