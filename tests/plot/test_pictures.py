"""Each picture is drawn on the axes given, and its marks lie where the numbers say."""

import io

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook

X, Y, _ = textbook.sample(100, 2)
LINE = X[:, :1]


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=30)


def test_a_smooth_and_its_band(ax):
    model = jl.LocalRegression(0.2).fit(LINE, Y)
    assert jl.plot.smooth(model, LINE, Y, level=0.8, ax=ax) is ax
    x, curve = ax.lines[1].get_data()
    assert_allclose(curve[::50], textbook.values(LINE, Y, x[::50], tau=0.2))
    band, ends = ax.collections[0].get_paths()[0].vertices[:, 1], model.predict_interval(x[:, None], 0.8)
    assert_allclose([band.min(), band.max()], [np.min(ends), np.max(ends)])


def test_names_stay_text_and_dates_label_the_axis(ax):
    frame, y = pd.DataFrame({r"$\bad$": np.arange(100.0)}), pd.Series(Y, name=r"_$\worse$")
    days = pd.date_range("2020-01-01", periods=100, name=r"$\bad$").to_series()
    jl.plot.smooth(jl.LocalRegression(9).fit(frame, y), frame, y, band=None, shown=days, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"$\bad$", r"_$\worse$")
    assert_allclose(ax.lines[1].get_xdata()[[0, -1]], dates.date2num(days.iloc[[0, -1]]))


def test_a_surface_has_the_fits_contours(ax):
    jl.plot.surface(jl.LinearRegression().fit(X, X @ [1, 3]), X, ax=ax)
    filled = ax.collections[0]
    heights = filled.get_paths()[4].vertices @ [1, 3]
    assert_allclose([heights.min(), heights.max()], filled.levels[3:5])


def test_the_bandwidth_curve_marks_its_least_score(ax):
    jl.plot.bandwidth_curve(jl.LocalRegression().fit(LINE, Y), ax=ax)
    tau, scores = ax.lines[0].get_data()
    assert ax.lines[1].get_xdata()[0] == pytest.approx(tau[np.argmin(scores)])
    with pytest.raises(ValueError, match="no bandwidth curve"):
        jl.plot.bandwidth_curve(jl.LocalRegression(0.2).fit(LINE, Y), ax=ax)


def test_the_boundary_lies_where_the_margin_is_zero(ax):
    labels = np.where(Y > 0.3, "_up", "down")
    model = jl.LogisticRegression().fit(X, labels)
    jl.plot.decision_boundary(model, X, labels, ax=ax)
    assert_allclose(model.decision_function(ax.collections[1].get_paths()[0].vertices), 0, atol=1e-3)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_up", "down"]


def test_residuals(ax):
    jl.plot.residuals(jl.LinearRegression().fit(LINE, Y), LINE, Y, ax=ax)
    fitted = np.polyval(np.polyfit(LINE[:, 0], Y, 1), LINE[:, 0])
    assert_allclose(ax.lines[1].get_data(), [fitted, Y - fitted])


@pytest.mark.slow
def test_training_curves_and_the_descent_path(ax):
    run = jl.train(jl.J_l, jnp.zeros(2), X, Y, optimizer=optax.sgd(0.01), epochs=9, record_path=True)
    assert_allclose(
        jl.plot.training_curves({"sgd": run}, floor=1, ax=ax).lines[0].get_ydata(), run.history - 1
    )
    ax.clear()
    assert_allclose(jl.plot.descent_path(jl.J_l, run, X, Y, ax=ax).lines[0].get_xydata(), run.path)
    with pytest.raises(ValueError, match="record_path=True"):
        jl.plot.descent_path(jl.J_l, run._replace(path=None), X, Y, ax=ax)


def test_counts_with_exposures_are_drawn_as_rates():
    rng = np.random.default_rng(0)
    years = rng.uniform(1, 10, 100)
    counts = rng.poisson(2 * years)
    model = jl.LocalRegression(tau=1.0, model=jl.poisson).fit(LINE, counts, offset=np.log(years))

    ax = jl.plot.smooth(model, LINE, counts, band=None, ax=Figure().subplots())
    assert_allclose(ax.lines[0].get_ydata(), counts / years)
    assert ax.get_ylabel() == "y per unit of exposure"
    ax = jl.plot.residuals(model, LINE, counts, ax=Figure().subplots())
    assert_allclose(ax.lines[1].get_ydata(), counts / years - model.predict(LINE, offset=0))
    with pytest.raises(ValueError, match="only the fitted rows have exposures"):
        jl.plot.smooth(model, LINE[::-1], counts[::-1])
